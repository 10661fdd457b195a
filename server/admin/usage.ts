import type { UsageQuery, UsageReport } from '../../proto/typescript/messages';
import { groupBy } from '../common/group-by';
import type { Limiter } from '../limiter/limiter';
import type { Fields, Rule } from '../rules/types';
import { StoreUnavailableError } from '../store/tables/command';
import { getApplicability } from './applicability';
import { findBlocks } from './blocks';
import { parseQueryFields, requireFields } from './query';
import { defineHandler } from './request';
import { getLookupKey, listNamedSubjects, scanMatchingSubjects } from './subject-search';
import { formatUsage, runLookups, type UsageReading } from './usage-reader';

const MAX_SCANNED_SUBJECTS = 1000;

/** The stored subjects that have usage, an override or a grant, except those with `knownKeys`. */
async function findStoredUsage(limiter: Limiter, fields: Fields, knownKeys: ReadonlySet<string>) {
  const readings = new Map<string, UsageReading>();
  let incomplete = false;
  try {
    for await (const lookups of scanMatchingSubjects(limiter, limiter.rules.rules, fields)) {
      for (const reading of await runLookups(limiter.store, 'dry_run', lookups)) {
        const key = getLookupKey(reading);
        if (knownKeys.has(key) || !(reading.result.used || reading.result.runtimeLimit)) continue;
        if (readings.size === 2 * MAX_SCANNED_SUBJECTS) return { readings, incomplete: true };
        // Past the bound, only the subjects that explain a refusal are added.
        const canAddReading = readings.size < MAX_SCANNED_SUBJECTS || !formatUsage(reading).allowed;
        if (reading.fields && canAddReading) readings.set(key, reading);
        else incomplete ||= !canAddReading || Boolean(reading.result.used);
      }
    }
  } catch (error) {
    // The named subjects are still of use, for example under an ACL without SCAN.
    if (!(error instanceof StoreUnavailableError) || !limiter.store.isAvailable) throw error;
    return { readings, incomplete: true };
  }
  return { readings, incomplete };
}

export const getUsage = defineHandler(async (limiter: Limiter, query: UsageQuery): Promise<UsageReport> => {
  const { rules } = limiter.rules;
  const fields = requireFields(parseQueryFields(limiter.rules, query));
  const named = await runLookups(limiter.store, 'dry_run', listNamedSubjects(limiter, rules, fields));
  if (named.some(({ result }) => result.used === undefined))
    throw new StoreUnavailableError('a key is unreadable');
  const { readings, incomplete } = await findStoredUsage(limiter, fields, new Set(named.map(getLookupKey)));

  const scanned = [...readings.values()].sort((a, b) => (a.check.subject < b.check.subject ? -1 : 1));
  const readingsByRule = groupBy([...named, ...scanned], ({ check }) => check.rule);
  // A rule that counts per `args` has no subject to report until it has usage.
  const isSkipped = (rule: Rule) =>
    !readingsByRule.has(rule) && !(rule.argumentUse?.isOptional && rule.per.some((name) => fields[name]));
  const isUnenforced = (rule: Rule) => rule.isShadow || getApplicability(rule, fields) === 'never';
  return {
    usages: rules.flatMap((rule) => readingsByRule.get(rule) ?? []).map(formatUsage),
    skippedRules: rules.filter(isSkipped).map(({ name }) => name),
    incomplete,
    blocks: findBlocks(limiter, limiter.rules.getSubjectFields(fields), []),
    unenforcedRules: rules
      .filter((rule) => readingsByRule.has(rule) && isUnenforced(rule))
      .map(({ name }) => name),
  };
});
