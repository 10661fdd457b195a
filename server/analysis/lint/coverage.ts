// Lint checks for rules that match too many calls or too few.
import { formatCount, formatList, quoteString } from '../../common/format';
import { getToolPatterns, MATCH_ALL } from '../../rules/matching/conditions';
import type { Fields, Quota, Rule, RuleSet } from '../../rules/types';
import { formatRuleRate } from '../format-quota';
import { createFinding, type Finding, type LintContext } from './context';
import { isRateLimit, isWriteRule } from './predicates';
import { buildSampleValue, WILDCARD_PLACEHOLDER } from '../../rules/matching/samples';

const READ_TOOL_NAME_PATTERN = /^(get|list|read|search|fetch|find)(?![a-z])/;

const buildSampleCall = (pattern: string) => ({
  caller: WILDCARD_PLACEHOLDER,
  tool: buildSampleValue(pattern),
});
const computeRate = ({ limit, window }: Quota) => limit / window.ms;

/** Whether the first rule allows at least as much as the second, in both `limit` and long-term rate. */
const isAtLeastAsPermissive = ({ quota: a }: Rule, { quota: b }: Rule) =>
  a.limit >= b.limit && computeRate(a) >= computeRate(b);

/** Rules with equal keys count the same unit for the same callers, so their limits are comparable. */
function getComparisonKey({ match, per, counts }: Rule): string {
  const callerConditions = (match?.alternatives ?? MATCH_ALL).map((fields) =>
    JSON.stringify({ ...fields, tool: undefined }),
  );
  const unit = counts === 'calls' ? 'cost' : counts;
  return JSON.stringify([unit, per.filter((field) => field !== 'tool'), [...new Set(callerConditions)]]);
}

/** Returns, for each comparison key, the write rules that no other exceeds in both limit and rate. */
function findMostPermissiveWrites(rules: readonly Rule[]): Map<string, Rule[]> {
  const rulesByKey = new Map<string, Rule[]>();
  for (const writeRule of rules.filter(isWriteRule).sort((a, b) => b.quota.limit - a.quota.limit)) {
    const key = getComparisonKey(writeRule);
    const frontier = rulesByKey.get(key) ?? [];
    if (frontier.length === 0 || computeRate(writeRule.quota) > computeRate(frontier.at(-1)!.quota))
      frontier.push(writeRule);
    rulesByKey.set(key, frontier);
  }
  return rulesByKey;
}

export function* checkTightReads({
  enforcedRules,
  getSamples,
  findEnforcedMatches,
}: LintContext): Iterable<Finding> {
  const writeRulesByKey = findMostPermissiveWrites(enforcedRules);
  for (const readRule of enforcedRules.filter((rule) => rule.kind === 'read' && isRateLimit(rule))) {
    const isStricterWrite = (rule: Rule) =>
      isWriteRule(rule) && rule.counts === readRule.counts && isAtLeastAsPermissive(readRule, rule);
    const stricterWrite = getSamples(readRule).calls.flatMap(findEnforcedMatches).find(isStricterWrite);
    const comparableWrite = writeRulesByKey
      .get(getComparisonKey(readRule))
      ?.find((writeRule) => isAtLeastAsPermissive(writeRule, readRule));
    // A read rule without a tool pattern is a catch-all, and overlaps the write rules intentionally.
    if (stricterWrite && readRule.match?.alternatives.every(({ tool }) => tool)) {
      yield createFinding(
        readRule,
        `allows ${formatRuleRate(readRule)}, but its calls also match the write rule ` +
          `${quoteString(stricterWrite.name)}, at ${formatRuleRate(stricterWrite)}. ` +
          'Exclude the reads from that rule with "unless".',
      );
    } else if (comparableWrite) {
      yield createFinding(
        readRule,
        `limits reads to ${formatRuleRate(readRule)}, as strictly as ${quoteString(comparableWrite.name)} ` +
          `limits writes, at ${formatRuleRate(comparableWrite)}. ` +
          'Agents read far more than they write: start at ten times the write limit.',
      );
    }
  }
}

export function* checkUnmatchedTools({ rules, findEnforcedMatches }: LintContext): Iterable<Finding> {
  if (rules.unmatched === 'refuse' || rules.hasOnlyDescriptorRules) return;
  const hasNoRule = (pattern: string) => findEnforcedMatches(buildSampleCall(pattern)).length === 0;
  const excludedTools = rules.rules.flatMap(({ unless }) => getToolPatterns(unless));
  const unmatchedTools = [...new Set([...rules.namedTools, ...excludedTools])]
    .filter(hasNoRule)
    .map(quoteString);
  const tools = hasNoRule('*') ? ['a tool that no rule names', ...unmatchedTools] : unmatchedTools;
  if (tools.length === 0) return;
  yield {
    line: 1,
    message:
      `A call to ${formatList(tools, 'or')} can be unlimited, because no enforced rule matches it. ` +
      'Add a rule that covers it, or set "unmatched: refuse".',
  };
}

export function* checkCostsOverCapacity({ rules, findEnforcedMatches }: LintContext): Iterable<Finding> {
  for (const { pattern } of rules.costs) {
    const call = buildSampleCall(pattern);
    const cost = rules.getToolCost(call.tool);
    for (const rule of findEnforcedMatches(call)) {
      const { capacity } = rule.quota;
      if (rule.counts !== 'cost' || rule.isPostpaid || capacity === 0 || cost <= capacity) continue;
      yield createFinding(
        rule,
        `has a capacity of ${formatCount(capacity)}, but a call to ${quoteString(pattern)} costs ` +
          `${formatCount(cost)}, so it is always refused. Raise the capacity or lower the cost.`,
      );
    }
  }
}

/** Whether every proxy route that the sample call can have is an LLM API, which has no reads. */
function isLlmRequest({ proxy }: RuleSet, { protocol, route }: Fields): boolean {
  const routes = (proxy?.routes ?? []).filter(
    (candidate) => matchesSample(candidate.protocol, protocol) && matchesSample(candidate.path, route),
  );
  return routes.length > 0 && routes.every((candidate) => candidate.protocol !== 'mcp');
}

const matchesSample = (value: string, sample: string | undefined): boolean =>
  sample === undefined || sample.includes(WILDCARD_PLACEHOLDER) || sample === value;

export function* checkReadsRefusedInOutage({
  rules,
  enforcedRules,
  getSamples,
  findEnforcedMatches,
}: LintContext): Iterable<Finding> {
  const overlappingReadRules = new Map<Rule, Rule>();
  for (const readRule of rules.rules.filter(({ kind }) => kind === 'read' || kind === 'cheap')) {
    const calls = getSamples(readRule).calls.filter(({ tool }) => tool !== WILDCARD_PLACEHOLDER);
    for (const rule of calls.flatMap(findEnforcedMatches))
      if (!overlappingReadRules.has(rule)) overlappingReadRules.set(rule, readRule);
  }

  function describeAffectedReads(rule: Rule): string | undefined {
    const readRule = overlappingReadRules.get(rule);
    if (readRule) return `the calls of ${quoteString(readRule.name)}`;
    if (rule.kind) return undefined;
    const calls = getSamples(rule).calls.filter((call) => !isLlmRequest(rules, call));
    const tools = calls.map(({ tool }) => tool!);
    if (tools.includes(WILDCARD_PLACEHOLDER) && getToolPatterns(rule.unless).length === 0) return 'reads too';
    const tool = tools.find((name) => READ_TOOL_NAME_PATTERN.test(name));
    return tool && `${quoteString(tool.replaceAll(WILDCARD_PLACEHOLDER, '*'))}, which looks like a read`;
  }

  for (const rule of enforcedRules) {
    const isRefusingByDefault = rule.hasDefaultFailurePolicy && rule.onStoreFailure === 'refuse';
    const affectedReads = isRefusingByDefault && rule.quota.limit > 0 && describeAffectedReads(rule);
    if (!affectedReads) continue;
    yield createFinding(
      rule,
      `refuses by default while Redis is unavailable, which would stop ${affectedReads}. ` +
        'Set "on_store_failure: local", or "refuse" if that is intended.',
    );
  }
}
