// A call group is allowed or refused as a whole, as the descriptors of an Envoy request are.
import { MAX_AMOUNT, type Decision, type Result } from '../../proto/typescript/messages';
import type { Fields, Rule, RuleSet } from '../rules/types';
import type { CheckResult, Operation, OperationResult } from '../store/types';
import { validateRuleAmount } from './amounts';
import { formatMissingFieldError, getShard, type PlannedCheck } from './check';
import { combineCheckResults, FAIL_OPEN_RESULT } from './decision';
import { isLimitRule } from './descriptor-limit';
import { buildMemberChecks, countCombinations, deduplicateChecks, getAllowanceKey } from './group-member';
import { listCombinations, validateMember, type GroupMember } from './group-member';
import type { DecisionPlan } from './plan';
import { createInvalidResult } from './result';

export const MAX_GROUP_MEMBERS = 100;
/** Bounds the Cartesian products of the members that have `extraValues`, in total. */
const MAX_COMBINATIONS = 256;

export interface GroupDecision {
  decision: Decision;
  /** For each member, the decision of the rules that it matches. */
  memberDecisions: Decision[];
}

interface PlannedMember {
  /** The member's fields, once for each combination of its repeated values. */
  readonly combinations: readonly Fields[];
  readonly checks: PlannedCheck[];
  readonly isRefund: boolean;
  /** From the member's own limit. */
  readonly remoteAddress: string | undefined;
}

export interface GroupPlan {
  readonly plan: DecisionPlan;
  readonly refund: (Operation & { readonly checks: readonly PlannedCheck[] }) | undefined;
  readonly members: readonly PlannedMember[];
}

export function planGroup(rules: RuleSet, members: readonly GroupMember[], nowMs: number): Result<GroupPlan> {
  if (members.length > MAX_GROUP_MEMBERS) {
    return createInvalidResult(`a request has more than ${MAX_GROUP_MEMBERS} descriptors`);
  }
  const plannedMembers: PlannedMember[] = [];
  const rulesWithMissingField = new Map<Rule, Fields>();
  const context = { rules, nowMs, rulesWithMissingField };
  let combinationCount = 0;
  for (const member of members) {
    const error = validateMember(member);
    if (error) return createInvalidResult(error);
    if (
      member.extraValues &&
      (combinationCount += countCombinations(member.extraValues)) > MAX_COMBINATIONS
    ) {
      return createInvalidResult(
        `the repeated keys of a request have more than ${MAX_COMBINATIONS} combinations of values`,
      );
    }
    const combinations = listCombinations(rules, member);
    const checks = buildMemberChecks(context, member, combinations);
    for (const { rule, amount } of checks) {
      const amountError =
        amount === 0 && member.action === 'charge' && validateRuleAmount(rules, rule, member);
      if (amountError) return createInvalidResult(amountError);
    }
    const isRefund = member.action === 'refund';
    plannedMembers.push({ combinations, checks, isRefund, remoteAddress: member.limit?.remoteAddress });
  }
  const { response: shard, error } = selectShard(rules, plannedMembers);
  if (error) return { error };

  const checks = mergeMemberChecks(rules, plannedMembers, false);
  const refundChecks = mergeMemberChecks(rules, plannedMembers, true);
  for (const [rule, fields] of rulesWithMissingField) {
    const isChecked = checks.some((check) => check.rule === rule);
    if (!isChecked) return createInvalidResult(formatMissingFieldError(rule, fields));
  }
  const hasOnlyAction = (expected: GroupMember['action']) =>
    members.length > 0 && members.every(({ action }) => action === expected);
  const plan: DecisionPlan = {
    call: undefined,
    fields: {},
    checks,
    shard,
    isDryRun: hasOnlyAction('check'),
    shouldAllowUnmatched: rules.unmatched === 'allow' || hasOnlyAction('refund'),
    receiptReason: undefined,
    receipt: '',
    isDegraded: false,
  };
  const refund =
    refundChecks.length > 0 ? { kind: 'credit' as const, shard, checks: refundChecks } : undefined;
  return { response: { plan, refund, members: plannedMembers } };
}

const NO_SHARD: Result<undefined> = { response: undefined };

/** A group is one atomic operation, so all of its allowances must be on one shard. */
function selectShard(rules: RuleSet, members: readonly PlannedMember[]): Result<number | undefined> {
  const { shardBy } = rules;
  if (shardBy === undefined) return NO_SHARD;
  const allFields = members.flatMap(({ combinations }) => combinations).filter((fields) => fields[shardBy]);
  if (!allFields[0]) return NO_SHARD;
  if (new Set(allFields.map((fields) => rules.getSubjectFields(fields)[shardBy])).size > 1) {
    return createInvalidResult(`${shardBy} has two values in one request, but it is the shard_by field`);
  }
  // Only a descriptor's own limit has a check without the field. Its allowance is on the default shard.
  if (members.some(({ combinations, checks }) => checks.length > 0 && !combinations[0]![shardBy])) {
    return createInvalidResult(
      `a descriptor with its own limit requires ${shardBy}, the shard_by field, if another descriptor has it`,
    );
  }
  return { response: getShard(rules, allFields[0]) };
}

function mergeMemberChecks(rules: RuleSet, members: PlannedMember[], isRefund: boolean): PlannedCheck[] {
  const selectedMembers = members.filter((member) => member.isRefund === isRefund);
  if (selectedMembers.length <= 1) return selectedMembers[0]?.checks ?? [];
  return deduplicateChecks(
    rules,
    selectedMembers.flatMap(({ checks }) => checks),
    rules.descriptorTree ? mergeDescriptorChecks : mergeChecks,
  );
}

/** The larger amount and the smaller capacity. The mode is `reported` if either reports an amount above 0. */
function mergeChecks(first: PlannedCheck, second: PlannedCheck): PlannedCheck {
  const usesSecondMode = (second.chargeMode === 'reported' && second.amount > 0) || first.amount === 0;
  return {
    ...(second.quota.capacity < first.quota.capacity ? second : first),
    amount: Math.max(first.amount, second.amount),
    chargeMode: (usesSecondMode ? second : first).chargeMode,
  };
}

/** Envoy's service charges a counter once for each descriptor that has it. */
function mergeDescriptorChecks(first: PlannedCheck, second: PlannedCheck): PlannedCheck {
  const check = mergeChecks(first, second);
  const isSummed = check.rule.entryFields !== undefined || isLimitRule(check.rule);
  return isSummed ? { ...check, amount: Math.min(first.amount + second.amount, MAX_AMOUNT) } : check;
}

const indexResults = (checks: readonly PlannedCheck[], results: readonly CheckResult[]) =>
  new Map(
    checks.map((check, i) => [getAllowanceKey(check), [check, results[i] ?? FAIL_OPEN_RESULT] as const]),
  );

export function buildMemberDecisions(
  { plan, refund, members }: GroupPlan,
  groupDecision: Decision,
  result: OperationResult,
  refundResult: OperationResult | undefined,
): Decision[] {
  if (members.length === 1 && !members[0]!.isRefund) return [groupDecision];
  if (groupDecision.reason === 'REASON_BLOCKED') return members.map(() => groupDecision);
  // A storage limit, which is reported as one more rule, refuses every member that has a charge.
  const isOverStorageLimit = groupDecision.rules.length > plan.checks.length;
  const charges = indexResults(plan.checks, result.checkResults);
  // A refund is never refused.
  const refundResults = refundResult?.checkResults.map((entry) => ({ ...entry, retryAfterMs: 0 }));
  const refunds = indexResults(refund?.checks ?? [], refundResults ?? []);
  const allowUnmatched = groupDecision.allowed || groupDecision.reason !== 'REASON_NO_RULE';

  return members.map(({ checks, isRefund }) => {
    if (isOverStorageLimit && !isRefund && checks.length > 0) return groupDecision;
    const entries = checks.map((check) => (isRefund ? refunds : charges).get(getAllowanceKey(check))!);
    const decision = combineCheckResults(
      entries.map(([check]) => check),
      entries.map(([, checkResult]) => checkResult),
      isRefund || allowUnmatched,
    );
    decision.degraded = !isRefund && groupDecision.degraded;
    decision.costRecorded = !isRefund && groupDecision.costRecorded;
    return decision;
  });
}

/** The fields of the first member that matches the deciding rule. */
export const getDecidingFields = ({ members }: GroupPlan, { rule }: Decision): Fields =>
  (members.find(({ checks }) => checks.some((check) => check.rule.name === rule)) ?? members[0])
    ?.combinations[0] ?? {};
