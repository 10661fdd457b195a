import { Option, type Command } from 'commander';
import type { UsageQuery } from '../../../proto/typescript/messages';
import { adminService } from '../../../proto/typescript/services';
import { addAdminOptions, callAdmin, createCountOption, printList, printResponse } from '../admin-command';
import { formatExpiry, formatSubject } from '../format-output';
import { addSubjectArguments, buildSubjectQuery } from '../options/call-options';
import { createExpiryOption, createNoteOption, type ChangeFlags } from '../options/change-options';
import { assertDollarRule, loadUnitFormatter, parseQuantity, type Quantity } from '../rule-units';

type GrantFlags = ChangeFlags & {
  rule?: string;
  amount?: Quantity;
  requestId?: string;
  list?: boolean;
  revoke?: string;
};

async function printGrants(flags: GrantFlags) {
  const formatUnits = await loadUnitFormatter(flags);
  await printList(
    flags,
    adminService.ListGrants,
    { rule: flags.rule },
    {
      name: 'grants',
      headings: ['RULE', 'SUBJECT', 'AMOUNT', 'REMAINING', 'EXPIRES', 'ID', 'NOTE'],
      buildRow: ({ id, rule, subject, amount, remaining, expiresAt, note }) => [
        rule,
        formatSubject(subject),
        formatUnits(rule, amount),
        formatUnits(rule, remaining),
        expiresAt,
        id,
        note,
      ],
    },
  );
}

async function revokeGrant(query: UsageQuery, flags: GrantFlags) {
  const { rule, revoke: id, note } = flags;
  if (rule === undefined) throw new Error('--rule is required');
  const response = await callAdmin(flags, adminService.RevokeGrant, { ...query, rule, id, note });
  printResponse(
    flags,
    response,
    response.revoked ? 'Revoked the grant.' : 'The subject has no grant with that id.',
  );
}

async function runGrant(caller: string | undefined, tool: string | undefined, flags: GrantFlags) {
  const { rule, amount, requestId, expiresAt, note, list } = flags;
  if (list && caller !== undefined) throw new Error('--list takes no caller');
  if (list) return printGrants(flags);
  if (flags.revoke !== undefined) return revokeGrant(buildSubjectQuery(caller, tool, flags), flags);
  if (rule === undefined || amount === undefined) throw new Error('--rule and --amount are required');
  const query = buildSubjectQuery(caller, tool, flags);
  await assertDollarRule(flags, rule, { '--amount': amount });
  const formatUnits = await loadUnitFormatter(flags);
  const request = { ...query, rule, amount: amount.units, requestId, expiresAt, note };
  const response = await callAdmin(flags, adminService.Grant, request);
  const { grant, replayed } = response;
  const details = `${formatUnits(rule, grant.amount)} under ${grant.rule} to ${formatSubject(grant.subject)}, ${formatExpiry(grant.expiresAt)}`;
  printResponse(flags, response, `${replayed ? 'Already granted' : 'Granted'} ${details}.`);
}

export function defineCommand(command: Command): void {
  const changeOptions = ['amount', 'requestId', 'expiresAt', 'note', 'tool', 'attr'];
  addSubjectArguments(command)
    .description("Give one subject extra units, which are spent only when the rule's own quota is exhausted")
    .option('--rule <name>', 'the rule')
    .option('--amount <units>', 'the number of extra units, or dollars', parseQuantity)
    .option('--request-id <id>', 'an idempotency key: a repeat with the same id grants nothing')
    .addOption(createExpiryOption('the end of a fixed window, or else one window from now'))
    .addOption(createNoteOption())
    .addOption(
      new Option('--revoke <id>', "end the subject's grant with an id from --list").conflicts([
        'amount',
        'requestId',
        'expiresAt',
      ]),
    )
    .addOption(new Option('--list', 'list the grants in force').conflicts([...changeOptions, 'revoke']))
    .addOption(createCountOption().implies({ list: true }));
  addAdminOptions(command, [
    'grant alice --rule daily-writes --amount 50 --request-id ticket-481',
    "grant alice --rule monthly-spend --amount '$10'",
    'grant --list',
  ]).action(runGrant);
}
