// Builds the check of one rule for one call: its subject, quota and amount.
import { mergeObjects } from '../../proto/typescript/merge-objects';
import { ALL_ARGUMENTS, MAX_AMOUNT, type Call, type ReceivedCall } from '../../proto/typescript/messages';
import { isArgumentName } from '../rules/argument-fields';
import type { Fields, Quota, Rule, RuleSet } from '../rules/types';
import { toMinorUnits } from '../rules/units';
import { computeShard, DIGEST_LENGTH, encodeSubject, encodeUnhashedSubject } from '../store/keys';
import { isHashedSubject } from '../store/subject-scan';
import type { ChargeMode, Check } from '../store/types';

/** Bounds the size of the outbox. */
const MAX_EVENT_SUBJECT_BYTES = 1200;

/** V8 turns an object into a hash table if more properties are added by computed name. */
const MAX_ADDED_PROPERTY_COUNT = 12;

export interface PlannedCheck extends Check {
  readonly rule: Rule;
  /** The fields from which `subject` was built. */
  readonly fields: Fields;
  /** Caps the store's retry delay, which ignores that an override expires into a higher limit. */
  readonly maxRetryAfterMs: number | undefined;
}

export type CostFields = Pick<Call, 'cost' | 'amounts' | 'reserve' | 'requireAmounts'>;

/** Normalizes the values. Drops empty ones, and attributes that `rules` does not declare. */
export function extractFields(
  rules: RuleSet,
  caller = '',
  tool = '',
  attributes?: ReceivedCall['attributes'],
): Fields {
  const hasManyAttributes = attributes instanceof Map && attributes.size > MAX_ADDED_PROPERTY_COUNT;
  const fields: Record<string, string | undefined> = hasManyAttributes ? { ...rules.emptyFields } : {};
  fields.caller = caller || undefined;
  fields.tool = tool || undefined;
  if (attributes) {
    // Declaration order gives the fields of every call the same V8 hidden class.
    for (const name of rules.attributes) {
      const value = attributes instanceof Map ? attributes.get(name) : attributes[name];
      if (value) fields[name] = value;
    }
  }
  rules.normalizeFields?.(fields);
  return fields;
}

export function getShard({ shardBy, getSubjectFields }: RuleSet, fields: Fields): number | undefined {
  const value = shardBy === undefined ? undefined : getSubjectFields(fields)[shardBy];
  return value === undefined ? undefined : computeShard(value);
}

/** The quantity that `counts` names, if the request specifies it. */
export function getExplicitAmount(counts: string, { cost, amounts }: CostFields): number | undefined {
  if (counts === 'cost') return cost;
  return counts !== 'calls' && amounts && Object.hasOwn(amounts, counts) ? amounts[counts] : undefined;
}

/** The actual amount in minor units, if the settlement specifies it. */
export function getSettledAmount(
  rule: Pick<Rule, 'counts' | 'decimals'>,
  costs: CostFields,
): number | undefined {
  const amount = getExplicitAmount(rule.counts, costs);
  if (amount !== undefined) return Math.min(toMinorUnits(rule, amount), MAX_AMOUNT);
  return costs.amounts?.[ALL_ARGUMENTS] === 0 && isArgumentName(rule.counts) ? 0 : undefined;
}

export const getDefaultAmount = ({ counts, defaultAmount }: Rule, defaultCost: number): number =>
  counts === 'cost' ? defaultCost : counts === 'calls' ? 1 : (defaultAmount ?? 0);

export const getRequiredCapacity = (amount: number, chargeMode: ChargeMode): number =>
  chargeMode === 'prepaid' ? Math.max(amount, 1) : 1;

/** Undefined if `fields` lacks a field of the rule's `per`. */
export function buildCheck(
  rule: Rule,
  fields: Fields,
  costFields: CostFields,
  defaultCost: number,
  nowMs: number,
): PlannedCheck | undefined {
  const subject = encodeSubject(rule.per, rule.getSubjectFields(fields));
  if (subject === undefined) return undefined;
  const { counts } = rule;
  const explicitAmount = getExplicitAmount(counts, costFields);
  const amount = explicitAmount ?? getDefaultAmount(rule, defaultCost);
  const isFinalAmount = explicitAmount !== undefined && !costFields.reserve;
  const chargeMode = !rule.isPostpaid ? 'prepaid' : isFinalAmount ? 'reported' : 'postpaid';
  const check: PlannedCheck = {
    rule,
    fields,
    quota: rule.resolveQuota(fields, nowMs),
    subject,
    amount,
    isShadow: rule.isShadow,
    chargeMode,
    maxRetryAfterMs: rule.getMsUntilLimitIncrease(fields, nowMs, getRequiredCapacity(amount, chargeMode)),
  };
  return check.quota.alert ? addUnhashedSubject(check, fields) : check;
}

function addUnhashedSubject(check: PlannedCheck, fields: Fields): PlannedCheck {
  const { rule, subject } = check;
  if (subject.length !== DIGEST_LENGTH || !isHashedSubject(subject)) return check;
  const unhashedSubject = encodeUnhashedSubject(rule.per, rule.getSubjectFields(fields))!;
  return Buffer.byteLength(unhashedSubject) > MAX_EVENT_SUBJECT_BYTES
    ? check
    : mergeObjects(check, { unhashedSubject });
}

export function formatMissingFieldError(rule: Rule, fields: Fields): string {
  const field = rule.per.find((name) => fields[name] === undefined)!;
  const fieldPath = field === 'caller' || field === 'tool' ? field : `attributes[${JSON.stringify(field)}]`;
  return `${fieldPath} is required: rule ${JSON.stringify(rule.name)} counts per ${field}`;
}

export const isEnforced = (check: Check): boolean => !check.isShadow;
export const isConcurrencyQuota = ({ algorithm }: Quota): boolean => algorithm === 'concurrency';
export const isSmallerQuota = (a: Quota, b: Quota): boolean =>
  (a.limit - b.limit || a.capacity - b.capacity) < 0;
