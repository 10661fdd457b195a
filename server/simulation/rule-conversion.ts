import { getQuotaWithoutAlert } from '../limiter/alert-settings';
import type { Algorithm, Fields, Quota, Rule, RuleSet, Window } from '../rules/types';
import { getCalendarUnit } from '../rules/window';

export const COMPARED_ALGORITHMS = ['token_bucket', 'sliding_log', 'sliding_window', 'fixed_window'] as const;

function convertWindow(algorithm: Algorithm, { ms }: Window): Window {
  const unit = algorithm === 'fixed_window' && getCalendarUnit(ms);
  return unit ? { align: 'calendar', ms, unit, timezone: 'UTC' } : { align: 'clock', ms };
}

function convertRule(algorithm: Algorithm, rule: Rule): Rule {
  if (rule.quota.algorithm === algorithm || rule.quota.algorithm === 'concurrency') return rule;
  const window = convertWindow(algorithm, rule.quota.window);
  return mapQuotas(rule, (quota) => ({ ...quota, algorithm, window, capacity: quota.limit }));
}

function mapQuotas(rule: Rule, convert: (quota: Quota) => Quota): Rule {
  const convertedQuotas = new Map<Quota, Quota>();
  for (const { quota } of [rule, ...rule.overrides]) {
    convertedQuotas.set(quota, convert(quota));
  }
  return {
    ...rule,
    quota: convertedQuotas.get(rule.quota)!,
    overrides: rule.overrides.map((override) => ({
      ...override,
      quota: convertedQuotas.get(override.quota)!,
    })),
    resolveQuota: (fields, nowMs) => convertedQuotas.get(rule.resolveQuota(fields, nowMs))!,
  };
}

function mapRules(rules: RuleSet, convert: (rule: Rule) => Rule): RuleSet {
  const convertedRules = new Map(rules.rules.map((rule) => [rule, convert(rule)]));
  return {
    ...rules,
    rules: [...convertedRules.values()],
    findMatchingRules: (fields) => rules.findMatchingRules(fields).map((rule) => convertedRules.get(rule)!),
    findCandidateRules: (fields) => rules.findCandidateRules(fields).map((rule) => convertedRules.get(rule)!),
  };
}

/** Returns `rules` with every omitted amount counted as 0 instead of invalid. */
export function makeAmountsOptional(rules: RuleSet): RuleSet {
  if (!rules.rules.some(({ requiresAmount }) => requiresAmount)) return rules;
  return mapRules(rules, (rule) => ({ ...rule, requiresAmount: false }));
}

/**
 * Returns `rules` with every rule converted to `algorithm`, keeping its limits and window. Concurrency rules
 * are not converted.
 */
export function convertRuleSet(algorithm: Algorithm, rules: RuleSet): RuleSet {
  return mapRules(rules, (rule) => convertRule(algorithm, rule));
}

/** Returns `rules` with each rule limited to the calls that none of its overrides matches after `nowMs`. */
export function excludeOverriddenCalls(rules: RuleSet, nowMs: number): RuleSet {
  const selectRules = (findRules: RuleSet['findMatchingRules']) => (fields: Fields) =>
    findRules(fields).filter((rule) => rule.resolveQuota(fields, nowMs) === rule.quota);
  return {
    ...rules,
    findMatchingRules: selectRules((fields) => rules.findMatchingRules(fields)),
    findCandidateRules: selectRules((fields) => rules.findCandidateRules(fields)),
  };
}

/** A simulation has no reader of threshold events, so they would only use memory. */
export function removeAlerts(rules: RuleSet): RuleSet {
  if (!rules.rules.some(({ quota }) => quota.alert)) return rules;
  return mapRules(rules, (rule) => mapQuotas(rule, getQuotaWithoutAlert));
}
