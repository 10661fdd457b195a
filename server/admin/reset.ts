import type { Attributes, ResetQuery, ResetReport } from '../../proto/typescript/messages';
import { formatList } from '../common/format';
import { groupBy } from '../common/group-by';
import { buildCheck, formatMissingFieldError, getShard } from '../limiter/check';
import type { Limiter } from '../limiter/limiter';
import { formatStorageRuleName } from '../limiter/storage-checks';
import { STORAGE_LIMIT_NAMES } from '../rules/types';
import type { Fields, Rule, RuleSet, StorageLimitName } from '../rules/types';
import { buildCommand, StoreUnavailableError } from '../store/tables/command';
import type { AuditDescription } from '../store/tables/store-table';
import type { Check, Command } from '../store/types';
import {
  assertNoEmptyField,
  listPresentFields,
  getSubjectFields,
  parseQueryFields,
  pickFields,
} from './query';
import { defineHandler, findRule, InvalidRequestError, parseBoolean, parseString } from './request';
import { getLookupKey, listNamedSubjects, scanMatchingSubjects } from './subject-search';
import { runLookups, scanRuleUsage, scanSubjects, type UsageLookup } from './usage-reader';

/** Sets usage to 0: of one subject, or with `allSubjects` of every subject that has the query's fields. */
export const resetUsage = defineHandler(async (limiter: Limiter, query: ResetQuery): Promise<ResetReport> => {
  const fields = parseQueryFields(limiter.rules, query);
  const note = parseString('note', query.note) || undefined;
  const isAllSubjects = parseBoolean('all_subjects', query.allSubjects);
  const limitName = STORAGE_LIMIT_NAMES.find((name) => formatStorageRuleName(name) === query.rule);
  if (limitName) return resetStorageCounters(limiter, limitName, fields, note);
  const rule = parseString('rule', query.rule) === '' ? undefined : findRule(limiter.rules, query.rule);
  const names = listPresentFields(fields).sort();
  if (!rule && names.length === 0)
    throw new InvalidRequestError('caller, tool, attributes or rule is required');

  if (isAllSubjects) {
    assertNoEmptyField(query, fields);
    if (rule && names.length === 0) return resetRule(limiter, rule, note);
    return resetMatchingSubjects(limiter, selectRulesWithFields(limiter.rules, rule, names), fields, note);
  }
  const nowMs = limiter.store.getTimeMs();
  const checks = (rule ? [rule] : selectRulesByFields(limiter.rules, names)).map((selectedRule) => {
    const check = buildCheck(selectedRule, fields, {}, 0, nowMs);
    if (!check) throw new InvalidRequestError(formatMissingFieldError(selectedRule, fields));
    return check;
  });
  const subject = getSubjectFields(checks[0]!.rule, fields);
  await resetSubject(limiter, getShard(limiter.rules, fields), checks, subject, note);
  return { rules: checks.map((check) => check.rule.name), subjectCount: 1 };
});

const buildResetCommand = (events: AuditDescription[]): Command => ({
  fields: {
    name: 'reset_usage',
    ...Object.fromEntries(events.map((event, index) => [`description${index + 1}`, JSON.stringify(event)])),
  },
});

async function resetSubject(
  limiter: Limiter,
  shard: number | undefined,
  checks: readonly (Check & { rule: { name: string } })[],
  subject: Attributes,
  note: string | undefined,
): Promise<void> {
  // A storage limit has a second check, for the caller's total, which gets no event of its own.
  const rules = [...new Set(checks.map(({ rule }) => rule.name))];
  const command = buildResetCommand(rules.map((rule) => ({ action: 'reset', rule, subject, note })));
  const isConfirmed = await limiter.runReset(buildCommand(command, shard, checks), { subject, rules });
  if (!isConfirmed) throw new StoreUnavailableError('the store did not confirm the reset');
}

/** It takes many script calls, so its one audit event precedes them. */
async function resetRule(limiter: Limiter, rule: Rule, note: string | undefined): Promise<ResetReport> {
  // A reset that cannot scan must not be audited.
  const pages = scanSubjects(limiter.store);
  await pages.next();
  await pages.return(undefined);
  const target = { subject: {}, rules: [rule.name] };
  const command = buildResetCommand([{ action: 'reset_all', rule: rule.name, subject: {}, note }]);
  if (!(await limiter.runReset(buildCommand(command), target))) {
    throw new StoreUnavailableError('the store did not confirm the reset');
  }
  let subjectCount = 0;
  for await (const readings of scanRuleUsage(limiter, rule)) {
    const lookups = readings.filter(({ result }) => result.used);
    await runLookups(limiter.store, 'reset', lookups);
    if (limiter.fallback && rule.onStoreFailure === 'local')
      await runLookups(limiter.fallback, 'reset', lookups);
    subjectCount += lookups.length;
  }
  return { rules: target.rules, subjectCount };
}

async function resetMatchingSubjects(
  limiter: Limiter,
  rules: readonly Rule[],
  fields: Fields,
  note: string | undefined,
): Promise<ResetReport> {
  const resetRules = new Set<Rule>();
  const resetSubjects = new Set<string>();
  const resetLookups = async (lookups: readonly UsageLookup[]) => {
    const distinctLookups = [...new Map(lookups.map((lookup) => [getLookupKey(lookup), lookup])).values()];
    const readings = await runLookups(limiter.store, 'dry_run', distinctLookups);
    // An unreadable record is reset too, which repairs it.
    const groups = groupBy(
      readings.filter(({ result }) => result.used !== 0),
      ({ check }) => check.subject,
    );
    await Promise.all(
      Array.from(groups, ([subject, group]) => {
        const checks = group.map(({ check }) => check);
        for (const { rule } of checks) resetRules.add(rule);
        resetSubjects.add(subject);
        return resetSubject(
          limiter,
          group[0]!.shard,
          checks,
          getSubjectFields(checks[0]!.rule, group[0]!.fields!),
          note,
        );
      }),
    );
  };
  await resetLookups(listNamedSubjects(limiter, rules, fields));
  for await (const lookups of scanMatchingSubjects(limiter, rules, fields))
    await resetLookups(lookups.filter((lookup) => lookup.fields));
  return {
    rules: rules.filter((rule) => resetRules.has(rule)).map(({ name }) => name),
    subjectCount: resetSubjects.size,
  };
}

async function resetStorageCounters(
  limiter: Limiter,
  limitName: StorageLimitName,
  fields: Fields,
  note: string | undefined,
): Promise<ResetReport> {
  const ruleName = formatStorageRuleName(limitName);
  const checks = limiter.storageLimiter.buildResetChecks(limiter.rules, limitName, fields);
  if (checks.length === 0) throw new InvalidRequestError(`caller is required to reset ${ruleName}`);
  const { shardBy } = limiter.rules;
  if (shardBy !== undefined && fields[shardBy] === undefined) {
    throw new InvalidRequestError(`${shardBy}, the shard_by field, is required to reset ${ruleName}`);
  }
  await resetSubject(
    limiter,
    getShard(limiter.rules, fields),
    checks,
    pickFields(limiter.rules.getSubjectFields(fields)),
    note,
  );
  return { rules: [ruleName], subjectCount: 1 };
}

function selectRulesByFields({ rules }: RuleSet, names: string[]): Rule[] {
  const matchingRules = rules.filter(
    ({ per }) => per.length === names.length && per.every((field) => names.includes(field)),
  );
  if (matchingRules.length > 0) return matchingRules;
  throw new InvalidRequestError(
    `no rule counts per exactly ${formatList(names, 'and')}; specify the fields of a rule's "per", or a rule name`,
  );
}

/** A rule whose `per` lacks one of `names` is excluded, because other callers share its subjects. */
function selectRulesWithFields({ rules }: RuleSet, rule: Rule | undefined, names: string[]): Rule[] {
  const matchingRules = (rule ? [rule] : rules).filter(({ per }) =>
    names.every((name) => per.includes(name)),
  );
  if (matchingRules.length > 0) return matchingRules;
  const prefix = rule ? `rule ${JSON.stringify(rule.name)} does not count` : 'no rule counts';
  throw new InvalidRequestError(`${prefix} per ${formatList(names, 'and')}`);
}
