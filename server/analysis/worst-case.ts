// Computes the maximum that one subject can spend under a single rule, with the store available and no
// refunds.
import { ALL_ARGUMENTS } from '../../proto/typescript/messages';
import { formatList, formatQuantity } from '../common/format';
import type { Quota, Rule, Window } from '../rules/types';
import { toWholeUnits } from '../rules/units';
import { formatAmount, formatMinorUnits, formatWindowDuration } from './format-quota';

const SECOND_MS = 1000;

/** `units` is the exact maximum that can be allowed in any interval of `withinMs` milliseconds. */
interface Peak {
  readonly units: number;
  readonly withinMs: number;
}

interface WorstCase {
  readonly sentence: string;
  /** The numbers in `sentence`, shortest interval first. Empty if the rule bounds no interval. */
  readonly peaks: readonly Peak[];
}

function computeBucketPeak({ limit, capacity, window }: Quota): number {
  const [refill, burst, windowMs] = [BigInt(limit), BigInt(capacity), BigInt(window.ms)];
  const excess = refill - (burst - 1n) * windowMs;
  if (excess <= 0n) return Number(burst + (refill * (windowMs - 1n)) / windowMs);
  // The bucket overflows between consecutive milliseconds, so its last unit is available once per `periodMs`.
  const periodMs = (windowMs + excess - 1n) / excess;
  return Number(burst + (burst - 1n) * (windowMs - 1n) + (windowMs - 1n) / periodMs);
}

export function computePeaks(quota: Quota): Peak[] {
  const { limit, capacity, window } = quota;
  const instantPeak = { units: capacity, withinMs: 1 };
  if (limit === 0 || window.ms === 1) return [instantPeak];
  switch (quota.algorithm) {
    case 'concurrency':
      return [instantPeak];
    case 'token_bucket':
      return [instantPeak, { units: computeBucketPeak(quota), withinMs: window.ms }];
    case 'sliding_log':
      return [instantPeak, { units: limit, withinMs: window.ms }];
    case 'sliding_window':
      // Spend `limit` in a window's last millisecond. At the end of the interval, that window still has a
      // weight of 2 ms / `window.ms`.
      return [instantPeak, { units: 2 * limit - Math.ceil((2 * limit) / window.ms), withinMs: window.ms }];
    case 'fixed_window': {
      // With `first_call`, the call that starts the window spends one unit before the interval.
      const units = window.align === 'first_call' ? 2 * limit - 1 : 2 * limit;
      return [{ units, withinMs: Math.min(window.ms, SECOND_MS) }];
    }
  }
}

function formatWindowBoundary(window: Window): string {
  if (window.align === 'calendar') {
    const boundaryNames = {
      day: 'midnight',
      week: 'the start of Monday',
      month: 'the start of a month',
      year: 'the start of a year',
    };
    return `${boundaryNames[window.unit]} (${window.timezone})`;
  }
  const duration = formatWindowDuration(window);
  const hasNamedBoundary = window.align === 'clock' && (duration === 'hour' || duration === 'minute');
  return hasNamedBoundary ? `the top of the ${duration}` : 'the end of a window';
}

/** Returns a phrase such as `one caller can make 120 calls per tool`. */
function formatSpending(rule: Rule, units: number): string {
  const { counts } = rule;
  const per = rule.per.map((field) =>
    field === ALL_ARGUMENTS && rule.argumentUse?.per.includes(field) ? 'set of arguments' : field,
  );
  const primaryField = per.includes('caller')
    ? 'caller'
    : rule.per.find((field) => field !== 'tool' && !rule.argumentUse?.per.includes(field));
  const otherFields = per.filter((field) => field !== primaryField);
  const callsPhrase = `make ${formatQuantity(units, 'call')}`;
  const phrasesByCounts = new Map([
    ['calls', callsPhrase],
    ['cost', `${callsPhrase} of cost 1`],
  ]);
  return [
    primaryField ? `one ${primaryField} can` : 'all callers together can',
    phrasesByCounts.get(counts) ?? `spend ${formatAmount(toWholeUnits(rule, units), counts)}`,
    ...(otherFields.length > 0 ? [`per ${formatList(otherFields, 'and')}`] : []),
  ].join(' ');
}

const isUnbounded = (rule: Rule, quota: Quota) =>
  rule.isPostpaid && rule.counts !== 'calls' && quota.limit > 0;

export function formatWorstCaseClause(rule: Rule, quota: Quota): string {
  if (quota.limit === 0) return 'every call is refused';
  const [firstPeak, windowPeak] = computePeaks(quota);
  const spendingText = formatSpending(rule, firstPeak!.units);
  const duration = formatWindowDuration(quota.window);
  if (isUnbounded(rule, quota)) {
    const reportedAmount = formatAmount(
      toWholeUnits(rule, quota.capacity),
      rule.counts === 'cost' ? 'units' : rule.counts,
    );
    return `there is no bound: any number of calls, of any size, can start until ${reportedAmount} are reported`;
  }
  if (quota.algorithm === 'concurrency') {
    const leaseDuration = /^\d/.test(duration) ? duration : `one ${duration}`;
    return `${spendingText} at once, and more as soon as those are settled, or after ${leaseDuration} if they are not`;
  }
  if (windowPeak) {
    const windowTotal =
      windowPeak.units > firstPeak!.units ? formatMinorUnits(rule, windowPeak.units) : 'no more';
    return `${spendingText} at once, and ${windowTotal} in any ${duration}`;
  }
  if (firstPeak!.withinMs === 1) return `${spendingText} in each millisecond`;
  const interval = firstPeak!.withinMs === SECOND_MS ? 'a second' : duration;
  return `${spendingText} within ${interval}, across ${formatWindowBoundary(quota.window)}`;
}

/** `quota` is the rule's own quota or that of one of its overrides. */
export function computeWorstCase(rule: Rule, quota: Quota = rule.quota): WorstCase {
  const text = [
    ...(rule.isShadow ? ['if it were enforced'] : []),
    ...(quota === rule.quota && rule.overrides.length > 0 ? ['without an override'] : []),
    formatWorstCaseClause(rule, quota),
  ].join(', ');
  return {
    sentence: `${text.charAt(0).toUpperCase()}${text.slice(1)}.`,
    peaks:
      isUnbounded(rule, quota) || quota.algorithm === 'concurrency'
        ? []
        : computePeaks(quota).map((peak) => ({ ...peak, units: toWholeUnits(rule, peak.units) })),
  };
}
