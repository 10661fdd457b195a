// Explains which rules a call matches, and why it does not match the others. Does not access the store.
import type { Amounts, Attributes, Call } from '../../proto/typescript/messages';
import { formatList, quoteString } from '../common/format';
import { validateRuleAmount } from '../limiter/amounts';
import { matchWithArguments } from '../limiter/arguments/match-rules';
import { ArgumentResolver, parseArguments, type ResolvedRule } from '../limiter/arguments/resolve-arguments';
import { extractFields, getDefaultAmount, getExplicitAmount } from '../limiter/check';
import type { Alternative } from '../rules/matching/condition-index';
import type { Fields, Rule, RuleSet } from '../rules/types';
import { toWholeUnits } from '../rules/units';
import { formatWindow } from '../rules/window';
import { formatUnits } from './format-quota';

export interface MatchedRule {
  name: string;
  line: number;
  shadow: boolean;
  algorithm: string;
  limit: number;
  capacity: number;
  window: string;
  counts: string;
  subject: Attributes;
  /** The `per` fields that the call lacks. */
  missing: string[];
  /** The line of the override that sets the quota, if any. */
  overrideLine?: number;
  /** The lines of the expired overrides that would otherwise apply. */
  endedOverrideLines: number[];
  /** What `counts: args.PATH` counts. */
  amount?: string;
  /** Set if an array gives the call several subjects. `subject` is the first. */
  subjectCount?: number;
  /** Why the rule cannot count the call's arguments. */
  argumentProblem?: string;
}

/** The output of `toolcap explain --json`. Its field names and those of MatchedRule are public. */
export interface Explanation {
  /** With `invalid` or `blocked`, the call fails regardless of usage. With `limited`, usage decides. */
  outcome: 'limited' | 'blocked' | 'invalid' | 'unlimited';
  summary: string;
  cost: number;
  ignoredAttributes: string[];
  met: MatchedRule[];
  notMet: { name: string; line: number; why: string }[];
}

function formatMismatch(
  alternative: Alternative,
  fields: Fields,
  { conditions, reader }: ArgumentResolver,
): string {
  const failures = Object.entries(alternative)
    .filter(([field, patterns]) => !conditions.matchesField(field, patterns, 'some'))
    .map(([field, patterns]) => {
      const value = conditions.isArgument(field)
        ? reader.readValues(field).find((item) => typeof item === 'string')
        : fields[field];
      if (value === undefined) return `the call has no ${field}`;
      return `${field} ${quoteString(value)} does not match ${formatList(patterns.map(quoteString), 'or')}`;
    });
  return failures.join(', and ');
}

function formatMismatchReason(rule: Rule, fields: Fields, resolver: ArgumentResolver): string {
  const { match, unless } = rule;
  const { conditions } = resolver;
  if (rule.entryFields && !match!.matches(fields)) return 'it applies only to its Envoy descriptor';
  if (conditions.matchesRule(rule)) return 'it counts per args, and the call does not send its arguments';
  if (match && !conditions.matchesCondition(match, 'some')) {
    const mismatches = match.alternatives.map((alternative) => formatMismatch(alternative, fields, resolver));
    return [...new Set(mismatches)].join('; ');
  }
  const exclusion = unless!.alternatives.find((alternative) =>
    conditions.matchesCondition({ alternatives: [alternative] }, 'every'),
  )!;
  const reasons = Object.entries(exclusion).map(([field, patterns]) => {
    const pattern = patterns.find((candidate) => conditions.matchesField(field, [candidate], 'some'))!;
    return `${field} matches ${quoteString(pattern)}`;
  });
  return `"unless" excludes the call: ${formatList(reasons, 'and')}`;
}

function buildMatchedRule(
  rule: Rule,
  callFields: Fields,
  resolved: ResolvedRule | undefined,
  nowMs: number,
): MatchedRule {
  const { subjects = [], override, amount, problem } = resolved ?? {};
  const fields = { ...callFields, ...subjects[0] };
  const quota =
    override === undefined ? rule.resolveQuota(fields, nowMs) : (rule.overrides[override] ?? rule).quota;
  const overrideIndex = rule.overrides.findIndex((override) => override.quota === quota);
  const skippedOverrides = overrideIndex < 0 ? rule.overrides : rule.overrides.slice(0, overrideIndex);
  const subjectFields = rule.getSubjectFields(fields);
  return {
    name: rule.name,
    line: rule.line,
    shadow: rule.isShadow,
    algorithm: quota.algorithm,
    limit: toWholeUnits(rule, quota.limit),
    capacity: toWholeUnits(rule, quota.capacity),
    window: formatWindow(quota.window),
    counts: rule.counts,
    subject: Object.fromEntries(
      rule.per.flatMap((field) => (subjectFields[field] ? [[field, subjectFields[field]]] : [])),
    ),
    missing: rule.per.filter((field) => !fields[field] && !rule.argumentUse?.per.includes(field)),
    amount,
    subjectCount: subjects.length > 1 ? subjects.length : undefined,
    argumentProblem: problem,
    overrideLine: rule.overrides[overrideIndex]?.line,
    endedOverrideLines: skippedOverrides
      .filter(({ untilMs, match }) => untilMs <= nowMs && match.matches(fields))
      .map(({ line }) => line),
  };
}

function computeOutcome(
  rules: RuleSet,
  enforcedRules: readonly (readonly [Rule, MatchedRule])[],
  cost: number,
  amounts: Amounts | undefined,
): Pick<Explanation, 'outcome' | 'summary'> {
  for (const [{ name }, { missing }] of enforcedRules) {
    if (missing.length === 0) continue;
    const summary = `The call is invalid: ${quoteString(name)} requires ${formatList(missing, 'and')}.`;
    return { outcome: 'invalid', summary };
  }
  for (const [{ name }, { argumentProblem }] of enforcedRules) {
    if (!argumentProblem) continue;
    const summary = `The call is always refused by ${quoteString(name)}: the argument ${argumentProblem}.`;
    return { outcome: 'blocked', summary };
  }
  for (const [rule, { amount }] of enforcedRules) {
    const error = !amount && validateRuleAmount(rules, rule, { amounts });
    if (error) return { outcome: 'invalid', summary: `The call is invalid: ${error}` };
  }
  for (const [rule, { capacity, amount: amountText }] of enforcedRules) {
    const { name } = rule;
    const amount = amountText
      ? Number(amountText)
      : (getExplicitAmount(rule.counts, { amounts }) ?? getDefaultAmount(rule, cost));
    if (capacity >= (rule.isPostpaid ? 1 : Math.max(amount, 1))) continue;
    const reason =
      capacity === 0
        ? 'has a limit of 0'
        : `has a capacity of ${formatUnits(capacity, rule.counts)}, but the call costs ${formatUnits(amount, rule.counts)}`;
    return { outcome: 'blocked', summary: `The call is always refused: ${quoteString(name)} ${reason}.` };
  }
  if (enforcedRules.length > 0) {
    const names = enforcedRules.map(([{ name }]) => quoteString(name));
    const verb = names.length > 1 ? 'have' : 'has';
    const summary = `The call is allowed if ${formatList(names, 'and')} ${verb} enough remaining capacity.`;
    return { outcome: 'limited', summary };
  }
  return rules.unmatched === 'allow'
    ? { outcome: 'unlimited', summary: 'The call is always allowed: no enforced rule matches.' }
    : { outcome: 'blocked', summary: 'The call is always refused: no enforced rule matches.' };
}

export function explainCall(
  rules: RuleSet,
  {
    caller,
    tool,
    attributes,
    amounts,
    arguments: toolArguments,
  }: Pick<Call, 'caller' | 'tool' | 'amounts' | 'arguments'> & { attributes: Attributes },
  nowMs: number,
): Explanation {
  const fields = extractFields(rules, caller, tool, attributes);
  const { response: root, error } = parseArguments(toolArguments);
  if (error) throw new Error(error.message);
  const resolver = new ArgumentResolver(rules, fields, root);
  const match = matchWithArguments(rules, fields, { arguments: toolArguments }, nowMs).response!;
  const matchedRules = new Map(
    match.rules.map((rule) => [rule, buildMatchedRule(rule, fields, match.resolvedRules.get(rule), nowMs)]),
  );
  const enforcedRules = [...matchedRules].filter(([rule]) => !rule.isShadow);
  const cost = rules.getToolCost(fields.tool);
  return {
    ...computeOutcome(rules, enforcedRules, cost, amounts),
    cost,
    ignoredAttributes: Object.keys(attributes).filter((name) => !rules.attributes.has(name)),
    met: [...matchedRules.values()],
    notMet: rules.rules
      .filter((rule) => !matchedRules.has(rule))
      .map((rule) => ({
        name: rule.name,
        line: rule.line,
        why: formatMismatchReason(rule, fields, resolver),
      })),
  };
}
