// Maps the rule ids of checks to the records that hold their usage.
import { MAX_AMOUNT } from '../../../proto/typescript/messages';
import type { Steps } from '../../common/steps';
import { indexByStorageId, listAncestry } from '../../rules/history/rule-version';
import type { RuleVersion, StoredOverride } from '../../rules/history/rule-version';
import type { HistoryUpdate } from '../../rules/history/update-history';
import { ConditionIndex } from '../../rules/matching/condition-index';
import type { Quota, Rule } from '../../rules/types';
import { decodeSubject } from '../subject-scan';
import type { Check, Operation } from '../types';

type Mapping = Pick<Check, 'quota' | 'versions'>;
type Limits = Pick<Quota, 'limit' | 'capacity'>;

interface Lineage {
  readonly rule: Rule;
  /** The limits that the rules file gives `rule`. */
  readonly limits: ReadonlySet<number>;
  readonly ancestry: readonly RuleVersion[];
  /** By index in `ancestry`. Undefined if no ancestor has stored overrides. */
  readonly overrideIndexes: readonly (ConditionIndex<StoredOverride> | undefined)[] | undefined;
}

interface Entry {
  readonly storageId: number;
  readonly lineageId: number;
  readonly lineage: Lineage | undefined;
}

export class VersionTable {
  /** By rule id. */
  readonly currentVersions = new Map<number, RuleVersion>();
  /** The versions whose usage a current rule imports, by `storageId`. */
  readonly ancestors = new Map<number, { version: RuleVersion; rule: Rule }>();
  /** By rule id. A rule that has one version, stored under its own id, has no entry. */
  private readonly entries = new Map<number, Entry>();
  /** A batch sends one limit config per Quota object, so each is mapped once per combination of overrides. */
  private readonly mappings = new WeakMap<Quota, Map<string, Mapping>>();

  private constructor(private readonly getTimeMs: () => number) {}

  /** `lineageIds` is from `LineageRegistry`. */
  static *buildInSteps(
    { history, rules }: HistoryUpdate,
    lineageIds: ReadonlyMap<number, number>,
    getTimeMs: () => number,
  ): Steps<VersionTable> {
    const table = new VersionTable(getTimeMs);
    const nowMs = getTimeMs();
    const versionsByStorageId = yield* indexByStorageId(history);
    const lineages = new Map<number, Lineage>();
    for (const [rule, { version }] of rules) {
      yield;
      table.currentVersions.set(version.ruleId, version);
      const ancestry = listAncestry(version, versionsByStorageId, nowMs);
      if (ancestry.length <= 1) continue;
      for (const ancestor of ancestry.slice(0, -1))
        table.ancestors.set(ancestor.storageId, { version: ancestor, rule });
      const lineage = yield* buildLineage(rule, ancestry);
      for (const { storageId } of ancestry) lineages.set(storageId, lineage);
    }
    // After a rollback, the settlement of a later version's receipt must reach the current version.
    const currentRules = new Map(Array.from(rules, ([rule, { version }]) => [version.storageId, rule]));
    for (const [storageId, version] of versionsByStorageId) {
      yield;
      if (version.parentId === undefined || lineages.has(storageId)) continue;
      const ancestry = listAncestry(version, versionsByStorageId, nowMs);
      const rule = ancestry
        .slice(0, -1)
        .map((ancestor) => currentRules.get(ancestor.storageId))
        .find(Boolean);
      if (rule) lineages.set(storageId, yield* buildLineage(rule, ancestry));
    }
    // Earlier versions are mapped too, because their receipts can still be settled.
    for (const { ruleId, storageId, lineageId: historyId } of [
      ...history.toSorted((a, b) => a.loadedMs - b.loadedMs),
      ...Array.from(rules.values(), ({ version }) => version),
    ]) {
      const lineage = lineages.get(storageId);
      const lineageId = lineageIds.get(historyId) ?? historyId;
      if (storageId !== ruleId || lineageId !== ruleId || lineage)
        table.entries.set(ruleId, { storageId, lineageId, lineage });
      else table.entries.delete(ruleId);
      yield;
    }
    return table;
  }

  getLineageId(ruleId: number): number {
    return this.entries.get(ruleId)?.lineageId ?? ruleId;
  }

  mapOperations(operations: readonly Operation[]): readonly Operation[] {
    if (this.entries.size === 0) return operations;
    return operations.map((operation) => ({
      ...operation,
      checks: operation.checks.map((check) => this.mapCheck(check)),
    }));
  }

  private mapCheck(check: Check): Check {
    const entry = this.entries.get(check.quota.ruleId);
    if (!entry) return check;
    const { subject, amount, isShadow, chargeMode } = check;
    const { lineage } = entry;
    const subjectLimits = lineage?.overrideIndexes && this.resolveLimits(lineage, subject);
    const key = subjectLimits?.map((limits) => `${limits?.limit}/${limits?.capacity}`).join() ?? '';
    let mappings = this.mappings.get(check.quota);
    if (!mappings) this.mappings.set(check.quota, (mappings = new Map<string, Mapping>()));
    let mapping = mappings.get(key);
    if (!mapping) mappings.set(key, (mapping = buildMapping(check.quota, entry, subjectLimits)));
    const { quota, versions } = mapping;
    return { quota, subject, unhashedSubject: check.unhashedSubject, amount, isShadow, chargeMode, versions };
  }

  /** The limits of `subject` under each ancestor that has stored overrides. Undefined if `subject` is hashed. */
  private resolveLimits({ rule, ancestry, overrideIndexes }: Lineage, subject: string) {
    const fields = decodeSubject(rule.per, subject);
    const nowMs = this.getTimeMs();
    const isCurrent = ({ untilMs = Infinity }: StoredOverride) => nowMs < untilMs;
    return (
      fields &&
      overrideIndexes!.map(
        (index, i): Limits | undefined => index && (index.findMatches(fields).find(isCurrent) ?? ancestry[i]),
      )
    );
  }
}

function* buildLineage(rule: Rule, ancestry: readonly RuleVersion[]): Steps<Lineage> {
  const indexes = [];
  for (const { overrides } of ancestry.slice(0, -1)) {
    indexes.push(
      overrides?.length ? yield* ConditionIndex.buildInSteps(overrides, ({ match }) => match) : undefined,
    );
  }
  const limits = new Set([rule, ...rule.overrides].map(({ quota }) => quota.limit));
  return { rule, limits, ancestry, overrideIndexes: indexes.some(Boolean) ? indexes : undefined };
}

function buildMapping(
  original: Quota,
  { storageId, lineageId, lineage }: Entry,
  subjectLimits: readonly (Limits | undefined)[] = [],
): Mapping {
  const quota = { ...original, ruleId: storageId, lineageId };
  // A limit of 0 counts nothing.
  if (!lineage || quota.capacity === 0) return { quota };
  const baseLimit = lineage.ancestry.find((version) => version.storageId === storageId)!.limit;
  const scaleAmount = (amount: number) => Math.min(MAX_AMOUNT, Math.ceil((amount * quota.limit) / baseLimit));
  const getLimits = (version: RuleVersion, index: number): Limits => {
    const storedLimits = version.overrides?.length === 0 ? version : subjectLimits[index];
    if (storedLimits?.limit && lineage.limits.has(quota.limit)) return storedLimits;
    // An override that the history lacks is assumed to multiply the limit of every version equally.
    if (version.limit === 0 || baseLimit === 0) return quota;
    return { limit: scaleAmount(version.limit), capacity: scaleAmount(version.capacity) };
  };
  const versions = lineage.ancestry.map((version, index) => {
    const { limit, capacity } = getLimits(version, index);
    const { algorithm, window, createdMs } = version;
    const versionQuota = { ruleId: version.storageId, lineageId, algorithm, window, limit, capacity };
    return { quota: version.storageId === storageId ? quota : versionQuota, createdMs };
  });
  return { quota, versions };
}
