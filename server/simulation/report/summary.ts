// Formats the plain-text summary that `toolcap simulate` prints.
import { formatUnits } from '../../analysis/format-quota';
import {
  escapeControlCharacters,
  formatCount,
  formatList,
  formatQuantity,
  quoteString,
} from '../../common/format';
import type { Rule } from '../../rules/types';
import type { Comparison, RuleResult, Simulation } from '../types';
import {
  formatRuleLimit,
  formatRuleOutcome,
  formatTimeRange,
  formatRefusalCount,
  formatPercentage,
  formatPeakUsage,
  formatPeakWindow,
} from './format';

const MAX_LISTED_CALLERS = 5;

function formatComparisonTable(comparisons: Comparison[], rule?: Rule): string[] {
  if (comparisons.length === 0) return [];
  const headings = ['allowed', 'refused', ...(rule ? [`peak allowed ${formatPeakWindow(rule)}`] : [])];
  const formatRow = (name: string, cells: string[]) =>
    `  ${name.padEnd(16)}${headings.map((heading, i) => cells[i]!.padStart(heading.length + 4)).join('')}`;
  return [
    formatRow('Algorithm', headings),
    ...comparisons.map(({ algorithm, counters, peakAllowedUsage = 0 }) =>
      formatRow(`  ${algorithm}`, [
        formatCount(counters.allowedCount),
        formatCount(counters.refusedCount),
        ...(rule ? [formatUnits(peakAllowedUsage, rule.counts)] : []),
      ]),
    ),
  ];
}

function formatRuleResult(result: RuleResult): string {
  const { rule, counters, comparisons } = result;
  const callers = counters.refusalsByCaller
    .getTopEntries(MAX_LISTED_CALLERS)
    .map((entry) => `${quoteString(entry.key)} ${formatRefusalCount(entry)}`);
  return [
    escapeControlCharacters(`${rule.name}: ${formatRuleLimit(rule)}`),
    `  ${formatRuleOutcome(result)}`,
    `  ${formatPeakUsage(result)}`,
    ...(callers.length > 0 ? [`  Top refused callers: ${callers.join(', ')}`] : []),
    ...formatComparisonTable(comparisons, rule),
  ].join('\n');
}

export function formatSummary(simulation: Simulation): string {
  const { total, rules, comparisons, warnings } = simulation;
  const { callCount, allowedCount, refusedCount } = total;
  const matchedRules = rules.filter(({ counters }) => counters.callCount > 0);
  const unmatchedRuleNames = rules
    .filter(({ counters }) => counters.callCount === 0)
    .map(({ rule }) => quoteString(rule.name));
  const outcome = `${formatCount(allowedCount)} allowed, ${formatCount(refusedCount)} refused (${formatPercentage(refusedCount, callCount)})`;
  return [
    [
      `${formatQuantity(callCount, 'call')} from ${formatTimeRange(simulation)}: ${outcome}`,
      ...(matchedRules.length > 1 ? formatComparisonTable(comparisons) : []),
    ].join('\n'),
    ...matchedRules.map(formatRuleResult),
    [
      ...(unmatchedRuleNames.length > 0 ? [`No call matched ${formatList(unmatchedRuleNames, 'or')}.`] : []),
      ...warnings,
    ].join('\n'),
  ]
    .filter(Boolean)
    .join('\n\n');
}
