// The limit that an Envoy descriptor carries. As in Envoy's own rate limit service, it is a fixed window that is
// aligned to the epoch, with one allowance per unit and list of entries.
import { LRUCache } from 'lru-cache';
import { createQuotaResolver } from '../rules/quota-resolver';
import { computeRuleId } from '../rules/rule-id';
import type { FailurePolicy, Fields, Quota, Rule } from '../rules/types';
import { DAY_MS } from '../rules/window';
import { computeDigest } from '../store/keys';

export const LIMIT_UNITS = ['second', 'minute', 'hour', 'day', 'week', 'month', 'year'] as const;
export type LimitUnit = (typeof LIMIT_UNITS)[number];

export const WINDOW_MS_BY_UNIT: Record<LimitUnit, number> = {
  second: 1000,
  minute: 60_000,
  hour: 3_600_000,
  day: DAY_MS,
  week: 7 * DAY_MS,
  month: 30 * DAY_MS,
  year: 365 * DAY_MS,
};

export interface DescriptorLimit {
  requestsPerUnit: number;
  unit: LimitUnit;
  /** From `computeDescriptorDigest`. */
  digest: string;
  /** The normalized `remote_address` entry, for the storage limits of a request without a caller. */
  remoteAddress?: string;
}

/** The only `per` field. No attribute can have this name. */
const DIGEST_FIELD = ':descriptor';
const PER_FIELDS = [DIGEST_FIELD];
const POLICIES_BY_STRICTNESS: readonly FailurePolicy[] = ['refuse', 'local', 'allow'];

/** The name omits the number, so that descriptors cannot create metric series. */
export const formatLimitRuleName = (unit: LimitUnit): string => `descriptor-limit/${unit}`;

export const computeDescriptorDigest = (domain: string, entries: readonly (readonly string[])[]): string =>
  computeDigest(JSON.stringify([domain, entries]));

export const buildLimitFields = ({ digest }: DescriptorLimit): Fields => ({ [DIGEST_FIELD]: digest });

export const isLimitRule = ({ per }: Rule): boolean => per === PER_FIELDS;

/** Envoy's service has one counter for a descriptor and unit, whether the limit is its own or from the config. */
export const hasSameCounter = (
  { entryFields, per, counts, quota, isShadow }: Rule,
  { unit }: DescriptorLimit,
): boolean =>
  entryFields?.every((field) => per.includes(field)) === true &&
  !isShadow &&
  counts === 'cost' &&
  quota.algorithm === 'fixed_window' &&
  quota.window.ms === WINDOW_MS_BY_UNIT[unit];

function createRule(
  { requestsPerUnit: limit, unit }: DescriptorLimit,
  isPostpaid: boolean,
  onStoreFailure: FailurePolicy,
): Rule {
  const ms = WINDOW_MS_BY_UNIT[unit];
  const algorithm = 'fixed_window';
  const identity = { name: formatLimitRuleName(unit), per: PER_FIELDS, counts: 'cost' };
  const ruleId = computeRuleId({ ...identity, algorithm, length: ms });
  const quota: Quota = { ruleId, algorithm, window: { align: 'clock', ms }, limit, capacity: limit };
  return {
    ...identity,
    line: 0,
    renamedFrom: undefined,
    kind: undefined,
    match: undefined,
    unless: undefined,
    defaultAmount: undefined,
    requiresAmount: false,
    quota,
    overrides: [],
    isShadow: false,
    isPostpaid,
    onStoreFailure,
    hasDefaultFailurePolicy: true,
    getSubjectFields: (fields) => fields,
    ...createQuotaResolver(quota, []),
  };
}

/** Equal limits share one Quota object, so that a batch sends their limit config once. */
const ruleCache = new LRUCache<string, Rule>({ max: 1000 });

/**
 * Returns the rule that enforces `limit`. A descriptor cannot specify `postpaid` or `on_store_failure`, so they
 * come from the enforced rules among `replacedRules`.
 */
export function getLimitRule(limit: DescriptorLimit, replacedRules: readonly Rule[]): Rule {
  const enforcedRules = replacedRules.filter(({ isShadow }) => !isShadow);
  const isPostpaid = enforcedRules.some((rule) => rule.isPostpaid && rule.counts === 'cost');
  const onStoreFailure =
    POLICIES_BY_STRICTNESS.find((policy) => enforcedRules.some((rule) => rule.onStoreFailure === policy)) ??
    'refuse';
  const cacheKey = `${limit.requestsPerUnit} ${limit.unit} ${isPostpaid} ${onStoreFailure}`;
  let rule = ruleCache.get(cacheKey);
  if (!rule) ruleCache.set(cacheKey, (rule = createRule(limit, isPostpaid, onStoreFailure)));
  return rule;
}
