// Formatting shared by the terminal summary and the HTML report.
import type { Rule } from '../../rules/types';
import {
  formatAmount,
  formatMinorUnits,
  formatUnits,
  formatWindowDuration,
} from '../../analysis/format-quota';
import { formatCount, formatList, formatQuantity } from '../../common/format';
import type { TopKEntry } from '../../common/top-k-counter';
import type { Comparison, RuleResult, Simulation } from '../types';
import { toWholeUnits } from '../../rules/units';

/** Returns, for example, `12.5%`. Never rounds to `0%` or `100%`. */
export function formatPercentage(count: number, total: number): string {
  if (count === 0 || count === total) return count === 0 ? '0%' : '100%';
  const percent = (100 * count) / total;
  if (percent < 0.1) return '<0.1%';
  return percent > 99.9 ? '>99.9%' : `${Number(percent.toFixed(1))}%`;
}

export const formatTime = (timeMs: number): string =>
  new Date(timeMs)
    .toISOString()
    .replace('T', ' ')
    .replace(/(\.000)?Z/, '');

export const formatTimeRange = ({ firstCallMs, lastCallMs }: Simulation): string =>
  `${formatTime(firstCallMs)} to ${formatTime(lastCallMs)} UTC`;

const formatSubjectFields = ({ per }: Rule): string =>
  per.length === 0 ? 'shared by all callers' : `per ${formatList(per, 'and')}`;

/** Returns, for example, `20 per hour, per caller and tool, sliding_log`. */
export function formatRuleLimit(rule: Rule): string {
  const { algorithm, limit, capacity, window } = rule.quota;
  const amount = formatAmount(toWholeUnits(rule, limit), rule.counts);
  return [
    algorithm === 'concurrency' ? `${amount} at once` : `${amount} per ${formatWindowDuration(window)}`,
    ...(capacity === limit ? [] : [`burst ${formatMinorUnits(rule, capacity)}`]),
    formatSubjectFields(rule),
    algorithm,
    ...(rule.overrides.length > 0 ? [formatQuantity(rule.overrides.length, 'override')] : []),
    ...(rule.isShadow ? ['shadow'] : []),
  ].join(', ');
}

export const formatPeakWindow = ({ quota }: Rule): string =>
  quota.algorithm === 'concurrency' ? 'at once' : `in any ${formatWindowDuration(quota.window)}`;

export function formatPeakUsage({ rule, peakUsage }: RuleResult): string {
  const peaks = (['p50', 'p99', 'max'] as const).map(
    (name) => `${name} ${formatUnits(peakUsage[name], rule.counts)}`,
  );
  return `Peak usage ${formatPeakWindow(rule)}, over ${formatQuantity(peakUsage.subjectCount, 'subject')}: ${peaks.join(', ')}`;
}

export const formatRefusalCount = ({ count, isExact }: TopKEntry): string =>
  formatCount(count) + (isExact ? '' : '+');

export function formatRuleOutcome({
  rule,
  counters: { callCount, allowedCount, refusedCount },
}: RuleResult): string {
  const otherRefusalCount = callCount - allowedCount - refusedCount;
  return [
    `${formatQuantity(callCount, 'call')}: ${formatCount(allowedCount)} allowed`,
    `${formatCount(refusedCount)} ${rule.isShadow ? 'would be refused' : 'refused'} (${formatPercentage(refusedCount, callCount)})`,
    ...(otherRefusalCount > 0 ? [`${formatCount(otherRefusalCount)} refused by other rules`] : []),
  ].join(', ');
}

export function formatComparison({ counters, peakAllowedUsage }: Comparison, rule?: Rule): string[] {
  const outcome = `${formatCount(counters.allowedCount)} allowed, ${formatCount(counters.refusedCount)} refused`;
  return rule
    ? [outcome, `peak allowed ${formatPeakWindow(rule)}: ${formatUnits(peakAllowedUsage ?? 0, rule.counts)}`]
    : [outcome];
}
