// Adds the rules of a file to the rule history. It is deterministic, so replicas that have the same history agree.
import { groupInSteps, mapInSteps, type Steps } from '../../common/steps';
import { RulesError } from '../parsing/errors';
import { computeRuleId } from '../rule-id';
import { RULE_ID_BITS, type Rule, type RuleSet } from '../types';
import { getWindowLength } from '../window';
import { findPredecessors, type Ambiguity } from './predecessors';
import { ACTIVITY_GRACE_MS, getUsageTtlMs } from './rule-version';
import { describeRule, getShape, indexByStorageId, listAncestry } from './rule-version';
import type { RuleDescription, RuleVersion } from './rule-version';

export interface HistoryUpdate {
  readonly history: RuleVersion[];
  /** For each rule of the file: its version, and the latest version of the rule that it continues, if any. */
  readonly rules: Map<Rule, { version: RuleVersion; predecessor: RuleVersion | undefined }>;
  readonly ambiguities: Ambiguity[];
}

/** A refresh does not hash the rules again. */
const descriptionCache = new WeakMap<RuleSet, Map<Rule, RuleDescription>>();

/** `isRefresh` is true if `ruleSet` is already in use, and only its versions' activity is extended. */
export function* updateHistory(
  previousHistory: readonly RuleVersion[],
  ruleSet: RuleSet,
  nowMs: number,
  isRefresh = false,
): Steps<HistoryUpdate> {
  const unexpiredVersions = previousHistory.filter(({ expiresMs }) => expiresMs > nowMs);
  const history = yield* mapInSteps(unexpiredVersions, (version) => ({ ...version }));
  history.sort((a, b) => b.loadedMs - a.loadedMs);
  const activeVersions = history.filter(({ activeUntilMs }) => activeUntilMs > nowMs);
  const descriptions =
    descriptionCache.get(ruleSet) ??
    new Map(yield* mapInSteps(ruleSet.rules, (rule) => [rule, describeRule(rule)] as const));
  descriptionCache.set(ruleSet, descriptions);
  const { predecessors, ambiguities } = yield* findPredecessors(descriptions, activeVersions);
  const versionsByStorageId = yield* indexByStorageId(history);
  const versionsByLineage = yield* groupInSteps(activeVersions, ({ lineageId }) => lineageId);
  const isAncestor = (ancestor: RuleVersion, descendant: RuleVersion) =>
    listAncestry(descendant, versionsByStorageId, nowMs).some(
      ({ storageId }) => storageId === ancestor.storageId,
    );
  // Orders loads even if the clock has moved back.
  const loadedMs = Math.max(nowMs, (history[0]?.loadedMs ?? 0) + 1);
  const fileId = [...predecessors.values()].find((version) => version.fileId)?.fileId ?? loadedMs;

  const rules: HistoryUpdate['rules'] = new Map();
  for (const [rule, description] of descriptions) {
    const predecessor = predecessors.get(rule);
    // The records of another version are reusable only if they receive the latest version's usage.
    const isReusable = (version: RuleVersion | undefined) =>
      version &&
      (isRefresh ||
        version === predecessor ||
        isAncestor(version, predecessor!) ||
        isAncestor(predecessor!, version));
    const relatives = predecessor ? versionsByLineage.get(predecessor.lineageId)! : [];
    const sameVersion = relatives.find(({ ruleId }) => ruleId === description.ruleId);
    const sameShape =
      sameVersion ?? relatives.find((relative) => getShape(relative) === getShape(description));

    let version: RuleVersion;
    if (sameVersion && isReusable(sameVersion)) {
      version = Object.assign(sameVersion, description, isRefresh ? {} : { loadedMs });
    } else if (sameShape && isReusable(sameShape)) {
      history.push((version = { ...sameShape, ...description, loadedMs }));
    } else {
      let storageId = predecessor ? description.ruleId : getInitialStorageId(rule);
      while (versionsByStorageId.has(storageId)) storageId = (storageId + 1) % 2 ** RULE_ID_BITS;
      // A restarted old replica makes an ancestor the latest version. Its descendants have its usage too, and the
      // one that keeps usage longest has the most.
      const parent = relatives
        .filter((relative) => isAncestor(predecessor!, relative))
        .toSorted((a, b) => getUsageTtlMs(b) - getUsageTtlMs(a))[0];
      const { storageId: parentId, lineageId = storageId } = parent ?? {};
      const times = { createdMs: nowMs, loadedMs, activeUntilMs: 0, expiresMs: 0 };
      history.push((version = { ...description, storageId, parentId, lineageId, ...times }));
      versionsByStorageId.set(storageId, version);
    }
    const ttlMs = rule.overrides.reduce(
      (max, { quota }) => Math.max(max, getUsageTtlMs(quota)),
      getUsageTtlMs(rule.quota),
    );
    version.fileId = fileId;
    version.reportedMs = nowMs;
    version.activeUntilMs = Math.max(version.activeUntilMs, nowMs + ACTIVITY_GRACE_MS + ttlMs);
    for (const ancestor of listAncestry(version, versionsByStorageId, nowMs)) {
      const expiresMs = nowMs + ACTIVITY_GRACE_MS + getUsageTtlMs(ancestor);
      ancestor.expiresMs = Math.max(ancestor.expiresMs, ancestor.activeUntilMs, expiresMs);
    }
    rules.set(rule, { version, predecessor });
    yield;
  }
  return { history, rules, ambiguities };
}

/** Throws a RulesError that names `fileName` if it is ambiguous which earlier rule a rule continues. */
export function rejectAmbiguities({ ambiguities }: HistoryUpdate, fileName: string): void {
  if (ambiguities.length === 0) return;
  throw new RulesError(ambiguities.map((ambiguity) => ({ file: fileName, ...ambiguity })));
}

/** If the history lacks the `renamed_from` rule, assumes that only the name changed. */
function getInitialStorageId({ renamedFrom, per, counts, quota }: Rule): number {
  if (!renamedFrom) return quota.ruleId;
  const { algorithm, window } = quota;
  return computeRuleId({ name: renamedFrom, per, counts, algorithm, length: getWindowLength(window) });
}
