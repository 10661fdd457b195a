// The lint check for rules, overrides and costs that can never take effect.
import { quoteString } from '../../common/format';
import { ConditionIndex } from '../../rules/matching/condition-index';
import {
  buildCostIndex,
  createPatternMatcher,
  getToolPatterns,
  MATCH_ALL,
} from '../../rules/matching/conditions';
import { parseCidr } from '../../../proto/typescript/ip-address';
import type { Condition, Override, Quota, Rule } from '../../rules/types';
import { DAY_MS } from '../../rules/window';
import { formatRuleRate } from '../format-quota';
import { createFinding, type Finding, type LintContext } from './context';
import { isRateLimit, isSubset } from './predicates';
import { buildSamples, buildSampleValue } from '../../rules/matching/samples';
import { formatUnitName } from '../../rules/units';

/** Wildcard patterns and ranges are compared pairwise, so longer pattern lists are skipped. */
const MAX_PAIRED_PATTERNS = 64;

/**
 * Returns an upper bound on the units that a quota allows in any `intervalMs`. A calendar window can be
 * shorter than `window.ms`, for example because of daylight saving time.
 */
function computeUpperBound({ algorithm, limit, capacity, window }: Quota, intervalMs: number): number {
  if (algorithm === 'token_bucket') return capacity + Math.ceil((limit * intervalMs) / window.ms);
  const windowCount = Math.ceil(intervalMs / (window.align === 'calendar' ? window.ms * 0.9 : window.ms));
  return limit * (algorithm === 'sliding_log' ? windowCount : windowCount + 1);
}

function isAlwaysExhaustedFirst(quota: Quota, otherQuota: Quota): boolean {
  const { algorithm, window } = otherQuota;
  const hasSameWindowAndAlgorithm =
    quota.algorithm === algorithm && JSON.stringify(quota.window) === JSON.stringify(window);
  if (hasSameWindowAndAlgorithm && window.align !== 'first_call') {
    return quota.limit <= otherQuota.limit && quota.capacity <= otherQuota.capacity;
  }
  const retentionMs =
    (algorithm === 'sliding_window' ? 2 * window.ms : window.ms) + (window.align === 'calendar' ? DAY_MS : 0);
  return computeUpperBound(quota, retentionMs) <= Math.min(otherQuota.limit, otherQuota.capacity);
}

/** Whether `otherRule` refuses whenever `rule` would, assuming that it matches every call of `rule`. */
function isAlwaysStricter(otherRule: Rule, rule: Rule): boolean {
  if (otherRule === rule || otherRule.overrides.length > 0) return false;
  if (otherRule.quota.limit === 0) return true;
  return (
    [otherRule, rule].every(
      (candidate) => isRateLimit(candidate) && !candidate.isPostpaid && candidate.overrides.length === 0,
    ) &&
    formatUnitName(otherRule) === formatUnitName(rule) &&
    isSubset(otherRule.per, rule.per) &&
    isAlwaysExhaustedFirst(otherRule.quota, rule.quota)
  );
}

function findUnusedRuleReason(
  rule: Rule,
  { getSamples, findEnforcedMatches }: LintContext,
  unusedRules: Set<Rule>,
): string | undefined {
  const { calls, isComplete } = getSamples(rule);
  if (!isComplete) return undefined;
  if (!calls[0]) return 'its "unless" excludes every call that it matches';
  const serializeExclusions = ({ unless }: Rule) => JSON.stringify(unless?.alternatives);
  const stricterRule = findEnforcedMatches(calls[0]).find(
    (candidate) =>
      !unusedRules.has(candidate) &&
      isAlwaysStricter(candidate, rule) &&
      (!candidate.unless || serializeExclusions(candidate) === serializeExclusions(rule)) &&
      calls.every((call) => findEnforcedMatches(call).includes(candidate)),
  );
  return (
    stricterRule &&
    `${quoteString(stricterRule.name)}, at ${formatRuleRate(stricterRule)}, always refuses first`
  );
}

const isLiteral = (pattern: string): boolean => !pattern.includes('*') && !parseCidr(pattern);

/** `pattern` has a `*` or is a CIDR range. */
function canPatternsOverlap(pattern: string, otherPattern: string): boolean {
  const isContained = (inner: string, outer: string) => createPatternMatcher([outer])(inner);
  if (isLiteral(otherPattern)) return isContained(otherPattern, pattern);
  const rangeCount = [pattern, otherPattern].filter(parseCidr).length;
  if (rangeCount === 2) return isContained(otherPattern, pattern) || isContained(pattern, otherPattern);
  // A range cannot be compared with a wildcard pattern.
  if (rangeCount === 1) return true;
  // A `*` in either pattern can match the middle of the other, so only prefixes and suffixes can conflict.
  const segmentsA = pattern.normalize().split('*');
  const segmentsB = otherPattern.normalize().split('*');
  const [prefixA, suffixA] = [segmentsA[0]!, segmentsA.at(-1)!];
  const [prefixB, suffixB] = [segmentsB[0]!, segmentsB.at(-1)!];
  return (
    (prefixA.startsWith(prefixB) || prefixB.startsWith(prefixA)) &&
    (suffixA.endsWith(suffixB) || suffixB.endsWith(suffixA))
  );
}

/** Returns a predicate that is true if `match` accepts no value of `field` that `pattern` matches. */
function createExclusionTest(match: Condition | undefined) {
  const alternatives = match?.alternatives ?? MATCH_ALL;
  const requiredFields = Object.keys(alternatives[0]!).filter((field) =>
    alternatives.every((alternative) => alternative[field]),
  );
  const constraints = new Map(
    requiredFields.map((field) => {
      const patterns = alternatives.flatMap((alternative) => alternative[field]!);
      return [field, { patterns, matches: createPatternMatcher(patterns) }];
    }),
  );
  return (field: string, pattern: string): boolean => {
    const constraint = constraints.get(field);
    if (!constraint) return false;
    if (isLiteral(pattern)) return !constraint.matches(pattern);
    return (
      constraint.patterns.length <= MAX_PAIRED_PATTERNS &&
      !constraint.patterns.some((candidate) => canPatternsOverlap(pattern, candidate))
    );
  };
}

function* checkUnusedOverrides(rule: Rule, nowMs: number): Iterable<Finding> {
  const isExcluded = createExclusionTest(rule.match);
  const index = new ConditionIndex(rule.overrides, ({ match }) => match.alternatives);

  function findUnusedReason(override: Override): string | undefined {
    if (override.untilMs <= nowMs) return `it expired at ${new Date(override.untilMs).toISOString()}`;
    const alternatives = override.match.alternatives.filter(
      (alternative) =>
        !Object.entries(alternative).some(([field, patterns]) =>
          patterns.every((pattern) => isExcluded(field, pattern)),
        ),
    );
    const { calls, isComplete } = buildSamples(rule, alternatives);
    if (!isComplete) return undefined;
    const appliedOverrides = calls.map((call) =>
      index.findMatches(call).find(({ untilMs }) => untilMs >= override.untilMs)!,
    );
    if (!appliedOverrides[0]) return 'the rule applies to none of its calls';
    return appliedOverrides.includes(override)
      ? undefined
      : `the override on line ${appliedOverrides[0].line} matches first`;
  }

  for (const override of rule.overrides) {
    const reason = findUnusedReason(override);
    if (reason)
      yield {
        ...createFinding(rule, `has an override that can never take effect: ${reason}.`),
        line: override.line,
      };
  }
}

function* checkUnbracketedLists(rule: Rule): Iterable<Finding> {
  for (const pattern of getToolPatterns(rule.match)) {
    if (!pattern.includes(',')) continue;
    yield createFinding(
      rule,
      `matches one tool named ${quoteString(pattern)}. Write a list of tools in brackets.`,
    );
  }
}

function* checkUnusedCosts({ rules: { costs } }: LintContext): Iterable<Finding> {
  const index = buildCostIndex(costs);
  const findFirstCost = (pattern: string) => index.findMatches({ tool: buildSampleValue(pattern) })[0]!;
  const usedKeys = new Set(
    costs.filter((cost) => findFirstCost(cost.pattern) === cost).map(({ key }) => key),
  );
  for (const { key, pattern, line } of costs) {
    if (usedKeys.has(key)) continue;
    usedKeys.add(key);
    const reason = `${quoteString(findFirstCost(pattern).key)} matches first`;
    yield { line, message: `The cost of ${quoteString(key)} can never take effect: ${reason}.` };
  }
}

export function* checkNoEffect(context: LintContext): Iterable<Finding> {
  // Iterate in reverse, so that only the later of two equal rules is reported.
  const unusedRules = new Set<Rule>();
  for (const rule of context.rules.rules.toReversed()) {
    const reason = findUnusedRuleReason(rule, context, unusedRules);
    if (reason) {
      unusedRules.add(rule);
      yield createFinding(rule, `can never take effect: ${reason}.`);
    }
    yield* checkUnusedOverrides(rule, context.nowMs);
    yield* checkUnbracketedLists(rule);
  }
  yield* checkUnusedCosts(context);
}
