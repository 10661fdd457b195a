// Lint checks for a rule's choice of algorithm, and for missing second caps.
import { formatBytes, formatCount } from '../../common/format';
import type { Algorithm, Quota, Rule } from '../../rules/types';
import { isNamedAmount } from '../../rules/units';
import { DAY_MS } from '../../rules/window';
import { formatMinorUnits, formatWindowDuration } from '../format-quota';
import { estimateMemory } from '../memory-estimate';
import { computePeaks, formatWorstCaseClause } from '../worst-case';
import { createFinding, type Finding, type LintContext } from './context';
import { isRateLimit, isSubset, isWriteRule } from './predicates';

const LARGE_LOG_THRESHOLD = 500;

const computeMaxUnits = (quota: Quota) => computePeaks(quota).at(-1)!.units;
const listQuotas = (rule: Rule) => [rule.quota, ...rule.overrides.map(({ quota }) => quota)];

/** Whether `cap` has a longer window than `rule`, or combines subjects that `rule` counts separately. */
const isCoarser = (cap: Rule, rule: Rule) =>
  isRateLimit(cap) &&
  // An agent bypasses such a cap by changing an argument.
  isSubset(cap.argumentUse?.per ?? [], rule.per) &&
  (cap.quota.window.ms > rule.quota.window.ms ||
    (cap.per.length < rule.per.length && isSubset(cap.per, rule.per)));

/** Returns the rules that act as a second, coarser cap on calls that match one of `rules`. */
function findSecondCaps(rules: readonly Rule[], { getSamples, findEnforcedMatches }: LintContext): Set<Rule> {
  const findCaps = (rule: Rule) =>
    getSamples(rule).calls.flatMap((call) => findEnforcedMatches(call).filter((cap) => isCoarser(cap, rule)));
  return new Set(rules.flatMap(findCaps));
}

export function* checkWriteOvershoot(context: LintContext): Iterable<Finding> {
  const logRules = context.enforcedRules.filter(
    (rule) => isWriteRule(rule) && rule.quota.algorithm === 'sliding_log',
  );
  // A second cap may be approximate, because the sliding log that it supplements is exact.
  const secondCaps = findSecondCaps(logRules, context);
  for (const rule of context.rules.rules) {
    if (!isWriteRule(rule) || rule.isPostpaid || secondCaps.has(rule)) continue;
    const quota = listQuotas(rule).find((candidate) => computeMaxUnits(candidate) > candidate.limit);
    if (!quota) continue;
    yield createFinding(
      rule,
      `is a write rule with a limit of ${formatMinorUnits(rule, quota.limit)}, but under ${quota.algorithm} ` +
        `${formatWorstCaseClause(rule, quota)}. A sliding_log never exceeds its limit.`,
    );
  }
}

export function* checkLargeLogs({ rules }: LintContext): Iterable<Finding> {
  for (const rule of rules.rules) {
    // Each call spends thousands of an amount such as tokens, so `limit` does not predict the entry count.
    if (rule.quota.algorithm !== 'sliding_log' || isNamedAmount(rule.counts)) continue;
    const largestQuota = listQuotas(rule).reduce((a, b) => (b.limit > a.limit ? b : a));
    if (largestQuota.limit <= LARGE_LOG_THRESHOLD) continue;
    const formatMemory = (quota: Quota) => formatBytes(estimateMemory(rule, quota).bytesPerSubject);
    const formatAlternative = (algorithm: Algorithm) => {
      const quota = { ...largestQuota, algorithm };
      return `${algorithm} uses ${formatMemory(quota)} and can allow ${formatCount(computeMaxUnits(quota))}`;
    };
    yield createFinding(
      rule,
      `keeps a log of up to ${formatCount(largestQuota.limit)} calls, ` +
        `which uses ${formatMemory(largestQuota)} per subject. ` +
        `If the limit need not be exact in every ${formatWindowDuration(largestQuota.window)}: ` +
        `${formatAlternative('sliding_window')}; ${formatAlternative('token_bucket')}, ` +
        'or fewer with a smaller burst.',
    );
  }
}

export function* checkSecondCaps(context: LintContext): Iterable<Finding> {
  const writeRules = context.enforcedRules.filter(isWriteRule);
  const secondCaps = findSecondCaps(writeRules, context);
  for (const rule of writeRules) {
    const { limit, window } = rule.quota;
    const isPerTool = rule.per.includes('tool');
    if (secondCaps.has(rule) || (window.ms >= DAY_MS && !isPerTool)) continue;
    const isCapped = context
      .getSamples(rule)
      .calls.every((call) => context.findEnforcedMatches(call).some((cap) => isCoarser(cap, rule)));
    if (isCapped) continue;
    const dailyTotal = formatMinorUnits(rule, Math.max(limit, Math.floor((limit * DAY_MS) / window.ms)));
    yield createFinding(
      rule,
      `is a write rule with no second, coarser cap: an agent in a loop can spend ${dailyTotal} in a day` +
        `${isPerTool ? ' on each tool' : ''}. Add a rule with a longer window across all writes.`,
    );
  }
}
