// Formats quotas, windows and amounts for human-readable output.
import type { RuleSummary } from '../../proto/typescript/messages';
import { formatDollars, USD_AMOUNT } from '../../proto/typescript/dollars';
import { formatCount, formatQuantity } from '../common/format';
import type { Rule, Window } from '../rules/types';
import { toWholeUnits } from '../rules/units';
import { findLargestUnit, formatWindow, getCalendarUnit, getWindowLength } from '../rules/window';

/** Formats the length of `window` in words: `hour` or `90 seconds`. */
export function formatWindowDuration(window: Window): string {
  const length = getWindowLength(window);
  if (typeof length === 'string') return getCalendarUnit(length)!;
  const unit = findLargestUnit(length);
  return length === unit.ms ? unit.name : formatQuantity(length / unit.ms, unit.name);
}

/** Formats whole `units` of a rule's `counts` without a noun: `60,000` or `$50.00`. */
export const formatUnits = (units: number, counts: string): string =>
  counts === USD_AMOUNT ? formatDollars(units) : formatCount(units);

/** As `formatUnits`, for units as the store counts them. */
export const formatMinorUnits = (rule: Rule, minorUnits: number): string =>
  formatUnits(toWholeUnits(rule, minorUnits), rule.counts);

/** Formats `units` of a rule's `counts`: `20`, `20 calls`, `60,000 tokens` or `$50.00`. */
export function formatAmount(units: number, counts: string): string {
  if (counts === 'calls') return formatQuantity(units, 'call');
  return formatUnits(units, counts) + (counts === 'cost' || counts === USD_AMOUNT ? '' : ` ${counts}`);
}

/** Formats a rule's own limit and window as `200 per 1h`. */
export const formatRuleRate = (rule: Rule): string =>
  `${formatMinorUnits(rule, rule.quota.limit)} per ${formatWindow(rule.quota.window)}`;

type QuotaSummary = Pick<RuleSummary, 'algorithm' | 'limit' | 'capacity' | 'window' | 'counts'>;

/** Formats a quota as `200 per 1h, burst 50`. */
export function formatQuota({ algorithm, limit, capacity, window, counts }: QuotaSummary): string {
  const amount = formatAmount(limit, counts);
  if (algorithm === 'concurrency') return `${amount} at once, lease ${window}`;
  return `${amount} per ${window}${capacity === limit ? '' : `, burst ${formatUnits(capacity, counts)}`}`;
}

/** Formats a quota as `token_bucket, 200 per 1h, burst 50`. */
export const formatQuotaWithAlgorithm = (quota: QuotaSummary & { shadow: boolean }): string =>
  `${quota.algorithm}, ${formatQuota(quota)}${quota.shadow ? ', shadow' : ''}`;
