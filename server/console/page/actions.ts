// The changes to a subject: reset, override, grant and block.
import type { Block, Grant, Override } from '../../../proto/typescript/admin-messages.js';
import type { Attributes, ResetReport, Usage } from '../../../proto/typescript/messages.js';
import { callAdmin } from './api-client.js';
import {
  createExpiryField,
  createInputField,
  createNoteField,
  readExpiry,
  showFormDialog,
} from './dialog.js';
import { formatAmount, formatQuantity, isDollarRule } from './format.js';
import { MICROS_PER_DOLLAR } from '../../../proto/typescript/dollars.js';
import { getRule } from './session.js';
import { buildQuery, formatSubject, listFieldNames } from './subjects.js';

type Allowance = Pick<Usage, 'rule' | 'subject'>;

export const formatAllowance = ({ rule, subject }: Allowance): string =>
  `${rule} for ${formatSubject(subject)}`;

function createAmountField(rule: string, label: string, properties: Partial<HTMLInputElement>): Node {
  const isDollars = isDollarRule(rule);
  return createInputField(isDollars ? `${label}, in dollars` : label, {
    type: 'number',
    min: '0',
    step: isDollars ? 'any' : '1',
    ...properties,
  });
}

const parseAmount = (rule: string, text: string | undefined): number | undefined =>
  text ? Math.round(Number(text) * (isDollarRule(rule) ? MICROS_PER_DOLLAR : 1)) : undefined;

/** Confirms and sends a request whose only input is a note. */
export function confirmChange(
  title: string,
  description: string,
  method: string,
  request: object,
  successMessage: string,
): void {
  showFormDialog({
    title,
    description,
    fields: createNoteField(),
    submitLabel: title,
    isDestructive: true,
    onSubmit: ({ note }) => callAdmin(method, { ...request, note }).then(() => successMessage),
  });
}

export function confirmReset(allowance: Allowance): void {
  const target = formatAllowance(allowance);
  const request = { rule: allowance.rule, ...buildQuery(allowance.subject) };
  confirmChange(
    'Reset usage',
    `Sets the usage of ${target} to 0. This cannot be undone.`,
    'reset',
    request,
    `Reset ${target}.`,
  );
}

export function confirmResetAll(fields: Attributes): void {
  showFormDialog({
    title: 'Reset all usage',
    description: `Sets all usage of ${formatSubject(fields)} to 0, under every rule that counts per ${Object.keys(fields).join(' and ')}. Blocks, overrides and grants are kept. This cannot be undone.`,
    fields: createNoteField(),
    submitLabel: 'Reset all usage',
    isDestructive: true,
    async onSubmit({ note }) {
      const { rules } = await callAdmin<ResetReport>('reset', {
        ...buildQuery(fields),
        allSubjects: true,
        note,
      });
      return `Reset ${formatSubject(fields)} under ${formatQuantity(rules.length, 'rule')}.`;
    },
  });
}

export function editOverride(allowance: Allowance): void {
  const { rule, subject } = allowance;
  const { algorithm, window, limit } = getRule(rule)!;
  const limitLabel = algorithm === 'concurrency' ? 'Concurrent calls' : `Limit per ${window}`;
  showFormDialog({
    title: 'Override the limit',
    description: `Replaces the limit of ${formatAllowance(allowance)}. The rule's own limit is ${formatAmount(rule, limit)}. Usage is kept.`,
    fields: [
      createAmountField(rule, limitLabel, { name: 'limit', required: true }),
      algorithm === 'token_bucket' &&
        createAmountField(rule, 'Burst', { name: 'burst', placeholder: 'Same as the limit' }),
      createExpiryField('Never'),
      createNoteField(),
    ],
    submitLabel: 'Set override',
    async onSubmit(values) {
      await callAdmin('set-override', {
        rule,
        ...buildQuery(subject),
        limit: parseAmount(rule, values.limit),
        burst: parseAmount(rule, values.burst),
        expiresAt: readExpiry(values),
        note: values.note,
      });
      return `Set an override of ${formatAllowance(allowance)}.`;
    },
  });
}

export function confirmOverrideRemoval(override: Pick<Override, 'rule' | 'subject'>): void {
  const target = formatAllowance(override);
  const request = { rule: override.rule, ...buildQuery(override.subject) };
  confirmChange(
    'Remove override',
    `The limit in the rules file applies again to ${target}.`,
    'delete-override',
    request,
    `Removed the override of ${target}.`,
  );
}

export function editGrant(allowance: Allowance): void {
  const { rule, subject } = allowance;
  // One id for the dialog, so that submitting again after a timeout grants nothing twice.
  const requestId = `console-${crypto.getRandomValues(new BigUint64Array(1)).join()}`;
  showFormDialog({
    title: 'Grant extra units',
    description: `Adds one-off units to ${formatAllowance(allowance)}. They are spent after the rule's own quota.`,
    fields: [
      createAmountField(rule, 'Amount', { name: 'amount', required: true }),
      createExpiryField(
        getRule(rule)!.algorithm === 'fixed_window' ? 'At the end of this window' : 'After one window',
      ),
      createNoteField(),
    ],
    submitLabel: 'Grant',
    async onSubmit(values) {
      const amount = parseAmount(rule, values.amount)!;
      await callAdmin('grant', {
        rule,
        ...buildQuery(subject),
        amount,
        requestId,
        expiresAt: readExpiry(values),
        note: values.note,
      });
      return `Granted ${formatAmount(rule, amount)} under ${formatAllowance(allowance)}.`;
    },
  });
}

export function confirmGrantRevocation(grant: Grant): void {
  const target = formatAllowance(grant);
  confirmChange(
    'Revoke grant',
    `Removes the unspent ${formatAmount(grant.rule, grant.remaining)} of this grant from ${target}.`,
    'revoke-grant',
    { rule: grant.rule, ...buildQuery(grant.subject), id: grant.id },
    `Revoked a grant of ${target}.`,
  );
}

/** Without `subject`, the dialog asks for the fields. */
export function editBlock(subject?: Attributes): void {
  const names = subject ? [] : listFieldNames();
  showFormDialog({
    title: 'Block calls',
    description: `Every replica refuses all calls with ${subject ? formatSubject(subject) : 'every field that you fill in'}, under any rule.`,
    fields: [
      names.map((name) => createInputField(name, { name: `field.${name}` })),
      createExpiryField('Never'),
      createNoteField(),
    ],
    submitLabel: 'Block',
    isDestructive: true,
    async onSubmit(values) {
      const fields = subject ?? readFieldValues(names, values);
      await callAdmin('block', { ...buildQuery(fields), expiresAt: readExpiry(values), note: values.note });
      return `Blocked ${formatSubject(fields)}.`;
    },
  });
}

/** Trims the values of the inputs named `field.NAME`, and omits the empty ones. */
export const readFieldValues = (names: string[], values: Record<string, string | undefined>): Attributes =>
  Object.fromEntries(
    names.map((name) => [name, values[`field.${name}`]!.trim()] as const).filter(([, value]) => value),
  );

export function confirmUnblock({ subject }: Block): void {
  const target = formatSubject(subject);
  confirmChange(
    'Remove block',
    `The rules decide calls with ${target} again.`,
    'unblock',
    buildQuery(subject),
    `Unblocked ${target}.`,
  );
}
