// Finds the columns that rules depend on. Each use is a clause for a message: `rule "r" counts per tenant`.
import { quoteString } from '../../common/format';
import type { Condition, Rule } from '../../rules/types';
import { isNamedAmount } from '../../rules/units';

export type ColumnUse = readonly [name: string, description: string];

/** Omits a `caller` or `tool` with the pattern `*`, which every call matches. */
const getConditionFields = (condition: Condition | undefined): string[] =>
  (condition?.alternatives ?? [])
    .flatMap((alternative) => Object.entries(alternative))
    .filter(([name, patterns]) => !((name === 'caller' || name === 'tool') && patterns.includes('*')))
    .map(([name]) => name);

function buildUses(rule: Rule, verb: string, names: readonly string[]): ColumnUse[] {
  return [...new Set(names)].map((name) => [name, `rule ${quoteString(rule.name)} ${verb} ${name}`]);
}

/** The fields that decide whether `rule` applies to a call. */
export const getMatchUses = (rule: Rule): ColumnUse[] =>
  buildUses(rule, 'matches on', [rule.match, rule.unless].flatMap(getConditionFields));

/** The fields that select the quota of a call that `rule` applies to. */
export const getOverrideUses = (rule: Rule): ColumnUse[] =>
  buildUses(
    rule,
    'has an override on',
    rule.overrides.flatMap(({ match }) => getConditionFields(match)),
  );

/** The fields and the amount without which `rule` cannot count a call. */
export const getCountingUses = (rule: Rule): ColumnUse[] => [
  ...buildUses(rule, 'counts per', rule.per),
  ...buildUses(rule, 'counts', [rule.counts].filter(isNamedAmount)),
];

/** Keeps the first use of each name. */
export function deduplicateUses(uses: readonly ColumnUse[]): ColumnUse[] {
  const usesByName = new Map<string, ColumnUse>();
  for (const use of uses) if (!usesByName.has(use[0])) usesByName.set(use[0], use);
  return [...usesByName.values()];
}
