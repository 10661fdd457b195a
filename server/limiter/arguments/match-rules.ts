// Finds the rules that match a call, if any rule may use its arguments.
import { mergeObjects } from '../../../proto/typescript/merge-objects';
import { countMinorUnits, parseDecimal } from '../../../proto/typescript/arguments/decimal';
import type { Result } from '../../../proto/typescript/messages';
import type { Fields, Rule, RuleSet } from '../../rules/types';
import { MAX_WINDOW_MS } from '../../rules/window';
import { buildCheck, isSmallerQuota, type CostFields, type PlannedCheck } from '../check';
import {
  ArgumentResolver,
  parseArguments,
  type ReplayableCall,
  type ResolvedRule,
} from './resolve-arguments';

export interface ArgumentMatch {
  /** Every matching rule, in file order. */
  readonly rules: readonly Rule[];
  /** For each of those that uses arguments. */
  readonly resolvedRules: ReadonlyMap<Rule, ResolvedRule>;
  /** Undefined if no rule read the arguments. */
  readonly resolver: ArgumentResolver | undefined;
}

/** A logged entry fits a rule of the same name only if it has everything that the rule counts. */
const findLoggedEntry = (entries: readonly ResolvedRule[], { name, argumentUse }: Rule) =>
  entries.find(
    ({ rule, subjects = [{}], amount, problem }) =>
      rule === name &&
      (problem !== undefined ||
        ((amount !== undefined || !argumentUse!.isCounted) &&
          Object.keys(subjects[0]!).join() === argumentUse!.per.join())),
  );

export function matchWithArguments(
  ruleSet: RuleSet,
  fields: Fields,
  call: Pick<ReplayableCall, 'arguments' | 'resolvedRules'>,
  nowMs: number,
): Result<ArgumentMatch> {
  const rules: Rule[] = [];
  const resolvedRules = new Map<Rule, ResolvedRule>();
  let resolver: ArgumentResolver | undefined;
  for (const rule of ruleSet.findCandidateRules(fields)) {
    if (rule.argumentUse) {
      if (!resolver && !call.resolvedRules) {
        const { response: root, error } = parseArguments(call.arguments);
        if (error && rule.isShadow) continue;
        if (error) return { error };
        resolver = new ArgumentResolver(ruleSet, fields, root);
      }
      const resolved = resolver
        ? resolver.resolveRule(rule, nowMs)
        : findLoggedEntry(call.resolvedRules!, rule);
      if (!resolved) continue;
      resolvedRules.set(rule, resolved);
    }
    rules.push(rule);
  }
  return { response: { rules, resolvedRules, resolver } };
}

/** In minor units. */
const getResolvedAmount = (rule: Rule, { amount }: ResolvedRule): number | undefined =>
  amount === undefined ? undefined : countMinorUnits(parseDecimal(amount)!, rule.decimals ?? 0);

/** Returns one check per subject, or none if `fields` lacks a field of `per` that is not an argument. */
export function buildArgumentChecks(
  rule: Rule,
  resolved: ResolvedRule,
  fields: Fields,
  call: CostFields,
  defaultCost: number,
  nowMs: number,
): PlannedCheck[] {
  const { subjects = [{}], override } = resolved;
  const costFields = rule.argumentUse!.isCounted
    ? { amounts: { [rule.counts]: getResolvedAmount(rule, resolved)! } }
    : call;
  return subjects.flatMap((subject) => {
    const check = buildCheck(rule, mergeObjects(fields, subject), costFields, defaultCost, nowMs);
    if (!check || override === undefined) return check ?? [];
    const { quota = rule.quota, untilMs = Infinity } = rule.overrides[override] ?? {};
    // Another quota applies when the override expires, and it may be higher.
    const isExpiring =
      untilMs > nowMs && untilMs - nowMs <= MAX_WINDOW_MS && isSmallerQuota(quota, rule.quota);
    const hasCapacityLater = isExpiring && check.amount <= rule.quota.capacity;
    return { ...check, quota, maxRetryAfterMs: hasCapacityLater ? untilMs - nowMs : undefined };
  });
}
