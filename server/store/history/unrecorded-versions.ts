// Release 0.1.0 stored no rule history. Its versions are identified by the ids of their records.
import { mapInSteps, runStepsInSlices, type Steps } from '../../common/steps';
import { ACTIVITY_GRACE_MS, describeRule, getUsageTtlMs } from '../../rules/history/rule-version';
import type { RuleVersion } from '../../rules/history/rule-version';
import { computeRuleId } from '../../rules/rule-id';
import type { Algorithm, Quota, Rule, RuleSet, Window } from '../../rules/types';
import { CALENDAR_MS, DAY_MS, getWindowLength, type WindowLength } from '../../rules/window';
import type { Store } from '../types';
import { scanRecords, type StoredRecord } from './record-scan';

/** Both bound the delay of a start to about a second. */
const MAX_SCAN_MS = 1000;
const MAX_CANDIDATE_COUNT = 500_000;

/** The latest record of each `storageId`. */
type RecordSample = Map<number, StoredRecord>;

/** Release 0.1.0 had no calendar year. */
type ReleasedLength = Exclude<WindowLength, '1y'>;

/** The most common first. */
function listWindowLengths(): ReleasedLength[] {
  const listMultiples = (unitMs: number, count: number) =>
    Array.from({ length: count }, (_, index) => (index + 1) * unitMs);
  return [
    ...([60_000, 3_600_000, DAY_MS, 1000, '1mo', CALENDAR_MS.week] as const),
    ...listMultiples(60_000, 120),
    ...listMultiples(3_600_000, 72),
    ...listMultiples(1000, 120),
    ...listMultiples(DAY_MS, 366),
    ...listMultiples(50, 20),
  ];
}

async function sampleRecords(store: Store): Promise<RecordSample> {
  const sample: RecordSample = new Map();
  const endMs = performance.now() + MAX_SCAN_MS;
  for await (const records of scanRecords(store)) {
    for (const record of records) {
      if (record.writtenMs > (sample.get(record.storageId)?.writtenMs ?? -1))
        sample.set(record.storageId, record);
    }
    if (performance.now() > endMs) break;
  }
  return sample;
}

const listNames = ({ name, renamedFrom }: Rule): string[] => (renamedFrom ? [name, renamedFrom] : [name]);

const computeId = ({ per, counts }: Rule, name: string, algorithm: Algorithm, length: WindowLength): number =>
  computeRuleId({ name, per, counts, algorithm, length });

function createVersion(rule: Rule, name: string, quota: Quota, nowMs: number): RuleVersion {
  const activeUntilMs = nowMs + ACTIVITY_GRACE_MS + getUsageTtlMs(quota);
  const times = { createdMs: nowMs, loadedMs: 0, reportedMs: nowMs, activeUntilMs, expiresMs: activeUntilMs };
  const ids = { storageId: quota.ruleId, lineageId: quota.ruleId };
  return { ...describeRule(rule), ...quota, name, overrides: undefined, ...ids, ...times };
}

/** A record has no limit, but a token bucket's expires when it has refilled. */
function inferQuota({ quota }: Rule, record: StoredRecord, length: ReleasedLength): Quota {
  const { storageId: ruleId, algorithm, used, ttlMs } = record;
  const window: Window =
    length === '1mo'
      ? { align: 'calendar', ms: CALENDAR_MS.month, unit: 'month', timezone: 'UTC' }
      : { align: 'clock', ms: length };
  const limit =
    algorithm === 'token_bucket' ? Math.max(1, Math.round((used * window.ms) / ttlMs)) : quota.limit;
  return { ruleId, algorithm, window, limit, capacity: Math.max(limit, used) };
}

/** For each rule without records of its own, tries the other algorithms and windows on the unknown ids. */
function* findChangedVersions(rules: readonly Rule[], sample: RecordSample, nowMs: number) {
  const unknownRecords = new Map(sample);
  const unmatchedRules = new Set<Rule>();
  for (const rule of rules) {
    const { algorithm, window } = rule.quota;
    const ids = listNames(rule).map((name) => computeId(rule, name, algorithm, getWindowLength(window)));
    if (!ids.some((id) => unknownRecords.delete(id))) unmatchedRules.add(rule);
    yield;
  }
  const records = [...unknownRecords.values()];
  const algorithms = new Set(records.map(({ algorithm }) => algorithm));
  // The TTL of a log is its window.
  const logs = records.filter(({ algorithm }) => algorithm === 'sliding_log' || algorithm === 'concurrency');
  const matches = new Map<Rule, { name: string; record: StoredRecord; length: ReleasedLength }>();
  let candidateCount = 0;
  for (const length of new Set([...logs.map(({ ttlMs }) => ttlMs), ...listWindowLengths()])) {
    if (unknownRecords.size === 0 || candidateCount > MAX_CANDIDATE_COUNT) break;
    for (const rule of unmatchedRules) {
      for (const name of listNames(rule)) {
        for (const algorithm of algorithms) {
          candidateCount++;
          const record = unknownRecords.get(computeId(rule, name, algorithm, length));
          if (!record) continue;
          unknownRecords.delete(record.storageId);
          // An edit under release 0.1.0 leaves the records of more than one version.
          if (record.writtenMs > (matches.get(rule)?.record.writtenMs ?? -1))
            matches.set(rule, { name, record, length });
        }
      }
      yield;
    }
  }
  const versions = new Map<Rule, RuleVersion>();
  for (const [rule, { name, record, length }] of matches) {
    versions.set(rule, createVersion(rule, name, inferQuota(rule, record, length), nowMs));
    yield;
  }
  return versions;
}

function* inferVersions(
  { rules }: RuleSet,
  history: readonly RuleVersion[],
  sample: RecordSample,
  nowMs: number,
): Steps<RuleVersion[]> {
  const knownIds = new Set(history.map(({ storageId }) => storageId));
  for (const storageId of knownIds) sample.delete(storageId);
  const versions = yield* findChangedVersions(rules, sample, nowMs);
  if (history.length === 0) return [...versions.values()];

  // A file whose own records were written while the history's file was in use is not an edit of that file.
  const firstMs = history.reduce((min, { createdMs }) => Math.min(min, createdMs), nowMs);
  const hasOwnRecords = (rule: Rule) =>
    (sample.get((versions.get(rule) ?? rule.quota).ruleId)?.writtenMs ?? -Infinity) >
    firstMs - ACTIVITY_GRACE_MS;
  if (!rules.some(hasOwnRecords)) return [];
  return yield* mapInSteps(
    rules.filter((rule) => versions.has(rule) || (!rule.renamedFrom && !knownIds.has(rule.quota.ruleId))),
    (rule) => versions.get(rule) ?? createVersion(rule, rule.name, rule.quota, nowMs),
  );
}

/** The versions to add to `history` before `ruleSet` is. Empty if the history has any of its names. */
export async function findUnrecordedVersions(
  store: Store,
  ruleSet: RuleSet,
  history: readonly RuleVersion[],
): Promise<RuleVersion[]> {
  const knownNames = new Set(history.map(({ name }) => name));
  if (ruleSet.rules.some((rule) => listNames(rule).some((name) => knownNames.has(name)))) return [];
  const sample = await sampleRecords(store);
  return runStepsInSlices(inferVersions(ruleSet, history, sample, store.getTimeMs()));
}
