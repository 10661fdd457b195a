// Determines which earlier rule each rule of a file continues.
import { formatList, quoteString } from '../../common/format';
import { groupInSteps, mapInSteps, type Steps } from '../../common/steps';
import { ConditionIndex } from '../matching/condition-index';
import { buildSamples } from '../matching/samples';
import type { Rule } from '../types';
import { ACTIVITY_GRACE_MS, getShape, type RuleDescription, type RuleVersion } from './rule-version';

export interface Ambiguity {
  readonly line: number;
  readonly message: string;
}

type Description = RuleDescription | RuleVersion;
type KeyFunction = (rule: Description) => string;

const getNameKey: KeyFunction = ({ scope, name }) => scope + name;
const getConditionKey: KeyFunction = ({ scope, conditionDigest }) => scope + conditionDigest;

/** Evidence that two rules with different names are the same rule, strongest first. */
const SIMILARITY_KEYS: KeyFunction[] = [
  (rule) => `${getConditionKey(rule)} ${getShape(rule)} ${rule.limit}`,
  (rule) => `${getConditionKey(rule)} ${getShape(rule)}`,
  (rule) => `${getConditionKey(rule)} ${rule.limit}`,
  getConditionKey,
];

/**
 * Pairs each rule with the latest version of at most one earlier rule that has the same scope: by name, then by
 * `renamed_from`, then by similarity. `activeVersions` is sorted by `loadedMs`, latest first.
 */
export function* findPredecessors(
  descriptions: ReadonlyMap<Rule, RuleDescription>,
  activeVersions: readonly RuleVersion[],
): Steps<{ predecessors: Map<Rule, RuleVersion>; ambiguities: Ambiguity[] }> {
  const predecessors = new Map<Rule, RuleVersion>();
  const unpairedRules = new Map(descriptions);
  const unpairedVersions = new Map(
    yield* mapInSteps(activeVersions.toReversed(), (version) => [version.lineageId, version] as const),
  );
  const pairRule = (rule: Rule | undefined, { lineageId }: RuleVersion): void => {
    const latestVersion = unpairedVersions.get(lineageId);
    if (!rule || !latestVersion || !unpairedRules.delete(rule)) return;
    predecessors.set(rule, latestVersion);
    unpairedVersions.delete(lineageId);
  };
  function* pairByKey(
    getVersionKey: KeyFunction,
    getRuleKey: (rule: Rule, description: Description) => string,
  ): Steps {
    if (unpairedRules.size === 0) return;
    const rules = yield* groupInSteps(unpairedRules.keys(), (rule) =>
      getRuleKey(rule, descriptions.get(rule)!),
    );
    for (const version of activeVersions) {
      pairRule(rules.get(getVersionKey(version))?.at(-1), version);
      yield;
    }
  }

  const getIdentityKey: KeyFunction = (rule) => getConditionKey(rule) + rule.name;
  yield* pairByKey(getIdentityKey, (_, description) => getIdentityKey(description));
  const swappedKeys = yield* findSwappedNames([...unpairedRules.values()], [...unpairedVersions.values()]);
  yield* pairByKey(getNameKey, (_, description) =>
    swappedKeys.has(getNameKey(description)) ? '' : getNameKey(description),
  );
  yield* pairByKey(getNameKey, ({ renamedFrom }, { scope }) => (renamedFrom ? scope + renamedFrom : ''));
  for (const rule of unpairedRules.keys()) if (rule.renamedFrom !== undefined) unpairedRules.delete(rule);
  if (unpairedRules.size === 0) return { predecessors, ambiguities: [] };

  // The rules that kept their names identify the file, unless they come from several.
  const ownFiles = yield* groupInSteps(predecessors.values(), ({ fileId }) => fileId);
  const ownVersion = ownFiles.size === 1 ? [...predecessors.values()][0] : undefined;
  const isCandidate = (version: RuleVersion) => !ownVersion || !isUnrelated(version, ownVersion);
  for (const version of unpairedVersions.values()) {
    if (!isCandidate(version)) unpairedVersions.delete(version.lineageId);
    yield;
  }

  for (const getKey of SIMILARITY_KEYS) {
    const rulesByKey = yield* groupInSteps(unpairedRules.keys(), (rule) => getKey(descriptions.get(rule)!));
    for (const [key, versions] of yield* groupInSteps(unpairedVersions.values(), getKey)) {
      const rules = rulesByKey.get(key);
      // A rule that an earlier edit removed has lower priority than one that this edit removes.
      const latestMs = versions.reduce((max, { loadedMs }) => Math.max(max, loadedMs), 0);
      const latestVersions = versions.filter(({ loadedMs }) => loadedMs === latestMs);
      if (rules?.length === 1 && latestVersions.length === 1) pairRule(rules[0], latestVersions[0]!);
      yield;
    }
  }

  // Weaker evidence counts only for the rules of the previous file.
  const previousLoadedMs = activeVersions.find(isCandidate)?.loadedMs;
  const removedVersions = [...unpairedVersions.values()].filter(
    ({ loadedMs }) => loadedMs === previousLoadedMs,
  );
  const candidates = yield* findOverlaps(unpairedRules, removedVersions);
  const candidatesByVersion = yield* groupInSteps(candidates, ({ version }) => version);
  const ambiguities: Ambiguity[] = [];
  for (const [rule, pairs] of yield* groupInSteps(candidates, (candidate) => candidate.rule)) {
    yield;
    const { version } = pairs[0]!;
    // The first candidate is paired in any case, so that a caller that cannot report the ambiguity loses less usage.
    pairRule(rule, version);
    if (pairs.length === 1 && candidatesByVersion.get(version)!.length === 1) continue;
    const names = pairs.map((pair) => quoteString(pair.version.name));
    ambiguities.push({
      line: rule.line,
      message:
        `rule ${quoteString(rule.name)} may continue the removed rule ${formatList(names, 'or')}; ` +
        'set "renamed_from: NAME" to keep that usage, or "renamed_from: false" to start from 0, ' +
        'or give an unrelated rules file its own --namespace',
    });
  }
  return { predecessors, ambiguities };
}

/** The name keys of rules that have exchanged their names, which their conditions identify instead. */
function* findSwappedNames(
  rules: readonly Description[],
  versions: readonly Description[],
): Steps<Set<string>> {
  const versionsByName = yield* groupInSteps(versions, getNameKey);
  const pairs: { rule: Description; version: Description }[] = [];
  for (const rule of rules) {
    const version = versionsByName.get(getNameKey(rule))?.at(-1);
    if (version && getConditionKey(version) !== getConditionKey(rule)) pairs.push({ rule, version });
    yield;
  }
  const newConditions = yield* groupInSteps(pairs, ({ rule }) => getConditionKey(rule));
  const oldConditions = yield* groupInSteps(pairs, ({ version }) => getConditionKey(version));
  const swappedKeys = new Set<string>();
  for (const { rule, version } of pairs) {
    if (oldConditions.has(getConditionKey(rule)) && newConditions.has(getConditionKey(version)))
      swappedKeys.add(getNameKey(rule));
    yield;
  }
  return swappedKeys;
}

/**
 * True if `version` belongs to another rules file than `ownVersion`, and both files stayed in use for longer than a
 * deploy after the later one appeared.
 */
function isUnrelated(version: RuleVersion, ownVersion: RuleVersion): boolean {
  const [{ fileId, reportedMs = 0 }, { fileId: ownFileId, reportedMs: ownReportedMs = 0 }] = [
    version,
    ownVersion,
  ];
  if (!fileId || !ownFileId || fileId === ownFileId) return false;
  return Math.min(reportedMs, ownReportedMs) > Math.max(fileId, ownFileId) + ACTIVITY_GRACE_MS;
}

/** The pairs that match some of the same calls, and also have equal conditions, shapes or limits. */
function* findOverlaps(rules: ReadonlyMap<Rule, RuleDescription>, versions: readonly RuleVersion[]) {
  const pairs: { rule: Rule; version: RuleVersion }[] = [];
  if (versions.length === 0) return pairs;
  const listSamples = ({ match }: Description) => buildSamples({ per: [], unless: undefined }, match).calls;
  const ruleIndex = yield* ConditionIndex.buildInSteps([...rules.keys()], (rule) => rules.get(rule)!.match);
  const versionIndex = yield* ConditionIndex.buildInSteps(versions, ({ match }) => match);
  const versionsByRule = new Map<Rule, Set<RuleVersion>>();
  for (const [rule, description] of rules) {
    versionsByRule.set(
      rule,
      new Set(listSamples(description).flatMap((sample) => versionIndex.findMatches(sample))),
    );
    yield;
  }
  for (const version of versions) {
    for (const sample of listSamples(version)) {
      for (const rule of ruleIndex.findMatches(sample)) versionsByRule.get(rule)!.add(version);
    }
    yield;
  }
  for (const [rule, overlappingVersions] of versionsByRule) {
    const description = rules.get(rule)!;
    const isSimilar = (version: RuleVersion) =>
      version.scope === description.scope &&
      (version.conditionDigest === description.conditionDigest ||
        getShape(version) === getShape(description) ||
        version.limit === description.limit);
    for (const version of overlappingVersions) if (isSimilar(version)) pairs.push({ rule, version });
    yield;
  }
  return pairs;
}
