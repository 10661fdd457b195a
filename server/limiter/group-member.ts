// Validates one member of a call group, and builds its checks.
import { mergeObjects } from '../../proto/typescript/merge-objects';
import { MAX_MAP_ENTRIES } from '../../proto/typescript/messages';
import {
  quoteFieldName,
  validateAmount,
  validateString,
  type ValidationError,
} from '../../proto/typescript/validation';
import { addEnvoyPathField } from '../rules/normalization/envoy-path';
import type { Fields, Rule, RuleSet } from '../rules/types';
import type { Check } from '../store/types';
import { buildCheck, extractFields, isSmallerQuota, type PlannedCheck } from './check';
import { buildLimitFields, getLimitRule, hasSameCounter, type DescriptorLimit } from './descriptor-limit';

/** The attributes, plus `caller`, `tool` and `domain`. A `descriptor` of the maximum length also fits. */
const MAX_FIELDS = MAX_MAP_ENTRIES + 3;

export interface GroupMember {
  /** `caller` and `tool` are optional. Aliases are already resolved. */
  fields: Record<string, string>;
  /** For each attribute that has several values, those after the one in `fields`. */
  extraValues?: Record<string, string[]>;
  /**
   * `charge` charges `cost`, by default the tool's. `check` requires 1 remaining and charges nothing.
   * `refund` subtracts `cost` from the usage of postpaid rules only.
   */
  action: 'charge' | 'check' | 'refund';
  cost?: number;
  /** Replaces the rules that the member matches. */
  limit?: DescriptorLimit;
}

/** Shared by the members of one group. */
export interface GroupContext {
  readonly rules: RuleSet;
  readonly nowMs: number;
  /** Receives each enforced rule that a member matches without having all its `per` fields. */
  readonly rulesWithMissingField: Map<Rule, Fields>;
}

export function validateMember({ fields, extraValues, cost, limit }: GroupMember): ValidationError {
  let fieldCount = 0;
  for (const name in fields) {
    if (++fieldCount > MAX_FIELDS) return `a descriptor has more than ${MAX_MAP_ENTRIES} attributes`;
    const error = validateString(fields[name]) ?? extraValues?.[name]?.map(validateString).find(Boolean);
    if (error) return `${quoteFieldName(name)} ${error}`;
  }
  const limitError = limit && validateAmount(limit.requestsPerUnit);
  if (limitError) return `limit.requests_per_unit ${limitError}`;
  const error = cost === undefined ? undefined : validateAmount(cost);
  return error && `cost ${error}`;
}

export const countCombinations = (extraValues: Record<string, string[]>): number =>
  Object.values(extraValues).reduce((product, values) => product * (values.length + 1), 1);

const extractMemberFields = (rules: RuleSet, fields: GroupMember['fields']): Fields =>
  addEnvoyPathField(extractFields(rules, fields.caller, fields.tool, fields), rules.untypedPathAttribute);

/** Returns the member's fields once for each combination of its attributes' values. */
export function listCombinations(rules: RuleSet, { fields, extraValues }: GroupMember): Fields[] {
  if (!extraValues) return [extractMemberFields(rules, fields)];
  let combinations = [fields];
  for (const [name, values] of Object.entries(extraValues)) {
    combinations = combinations.flatMap((base) => [
      base,
      ...values.map((value) => ({ ...base, [name]: value })),
    ]);
  }
  return combinations.map((combination) => extractMemberFields(rules, combination));
}

export const getAllowanceKey = ({ quota, subject }: Check): string => `${quota.ruleId} ${subject}`;

/** Returns one check per rule and subject, in the order of the rules file. */
export function deduplicateChecks(
  { rules }: RuleSet,
  checks: readonly PlannedCheck[],
  mergeChecks: (first: PlannedCheck, second: PlannedCheck) => PlannedCheck,
): PlannedCheck[] {
  const checksByKey = new Map<string, PlannedCheck>();
  for (const check of checks) {
    const duplicate = checksByKey.get(getAllowanceKey(check));
    checksByKey.set(getAllowanceKey(check), duplicate ? mergeChecks(duplicate, check) : check);
  }
  return [...checksByKey.values()].sort(
    (a, b) => a.rule.line - b.rule.line || rules.indexOf(a.rule) - rules.indexOf(b.rule),
  );
}

function buildRuleChecks(
  { rules, nowMs, rulesWithMissingField }: GroupContext,
  member: GroupMember,
  fields: Fields,
  matchingRules: readonly Rule[],
): PlannedCheck[] {
  const isRefund = member.action === 'refund';
  const defaultCost = member.cost ?? rules.getToolCost(fields.tool);
  const checks: PlannedCheck[] = [];
  for (const rule of matchingRules) {
    if (isRefund && !(rule.isPostpaid && rule.counts === 'cost')) continue;
    const check = buildCheck(rule, fields, member, defaultCost, nowMs);
    if (check) checks.push(member.action === 'check' ? { ...check, amount: 0 } : check);
    else if (!rule.isShadow && !isRefund) rulesWithMissingField.set(rule, fields);
  }
  return checks;
}

/** One of the values of a repeated key may come from the client, so it must not raise the quota. */
const selectSmallerQuota = (first: PlannedCheck, second: PlannedCheck): PlannedCheck =>
  isSmallerQuota(second.quota, first.quota) ? second : first;

/** `combinations` comes from `listCombinations`. */
export function buildMemberChecks(
  context: GroupContext,
  member: GroupMember,
  combinations: readonly Fields[],
): PlannedCheck[] {
  const { rules } = context;
  const firstFields = combinations[0]!;
  const { limit } = member;
  if (combinations.length === 1 && !limit) {
    return buildRuleChecks(context, member, firstFields, rules.findMatchingRules(firstFields));
  }

  const rulesByCombination = combinations.map((fields) => rules.findMatchingRules(fields));
  const matchingRules = [...new Set(rulesByCombination.flat())];
  if (limit) {
    const counterRule = matchingRules.find((rule) => hasSameCounter(rule, limit));
    if (counterRule) {
      const quota = { ...counterRule.quota, limit: limit.requestsPerUnit, capacity: limit.requestsPerUnit };
      return buildRuleChecks(context, member, firstFields, [counterRule]).map((check) => ({
        ...check,
        quota,
      }));
    }
    const fields = mergeObjects(firstFields, buildLimitFields(limit));
    return buildRuleChecks(context, member, fields, [getLimitRule(limit, matchingRules)]);
  }
  const matchedKeys = new Set(
    combinations
      .flatMap((fields, i) => buildRuleChecks(context, member, fields, rulesByCombination[i]!))
      .map(getAllowanceKey),
  );
  // One value can match a rule, and another value one of that rule's overrides.
  const checks = combinations
    .flatMap((fields) => buildRuleChecks(context, member, fields, matchingRules))
    .filter((check) => matchedKeys.has(getAllowanceKey(check)));
  return deduplicateChecks(rules, checks, selectSmallerQuota);
}
