// Step 1 of a decision: Call -> DecisionPlan.
import type { ReceivedCall, Result } from '../../proto/typescript/messages';
import { validateCall } from '../../proto/typescript/validation';
import type { Fields, Rule, RuleSet } from '../rules/types';
import type { Operation } from '../store/types';
import { validateRuleAmount } from './amounts';
import { buildArgumentChecks, matchWithArguments, type ArgumentMatch } from './arguments/match-rules';
import type { ReplayableCall } from './arguments/resolve-arguments';
import { buildCheck, extractFields, formatMissingFieldError, getShard } from './check';
import { isConcurrencyQuota, isEnforced, type PlannedCheck } from './check';
import { MAX_RECEIPT_RULES } from './receipt';
import { createInvalidResult } from './result';
import type { StorageCheck } from './storage-checks';

export interface DecisionPlan {
  /** Undefined for a call group, which has no request id. */
  readonly call: ReceivedCall | undefined;
  readonly fields: Fields;
  /** In the order of the rules file. */
  readonly checks: readonly PlannedCheck[];
  readonly shard: number | undefined;
  readonly isDryRun: boolean;
  readonly shouldAllowUnmatched: boolean;
  /** With `shadow_slot`, the receipt is issued only if a shadow rule has a free slot. */
  readonly receiptReason: 'reserve' | 'slot' | 'shadow_slot' | undefined;
  /** The receipt to issue if the call is allowed, or an empty string. Set by `StorageLimiter`. */
  receipt: string;
  /** True once the failure policy decides in place of the store. */
  readonly isDegraded: boolean;
  /** Set by `StorageLimiter`. Their results follow those of `checks`. */
  storageChecks?: readonly StorageCheck[];
  /** Set if `StorageLimiter` has built the record, which contains `receipt`, to measure it. */
  idempotency?: Operation['idempotency'];
  /** Set by `BlockList` for a blocked call, which has no checks. */
  readonly blockRetryAfterMs?: number;
  /** Set if a matching rule uses arguments. */
  argumentMatch?: ArgumentMatch;
  /** An enforced rule that cannot count the call's arguments. The plan then has no checks. */
  uncountableRule?: Rule;
}

export function planDecision(
  rules: RuleSet,
  call: ReceivedCall & Pick<ReplayableCall, 'resolvedRules'>,
  nowMs: number,
  canSettle: boolean,
): Result<DecisionPlan> {
  const error = validateCall(call);
  if (error) return createInvalidResult(error);
  const fields = extractFields(rules, call.caller, call.tool, call.attributes);
  const defaultCost = call.cost ?? rules.getToolCost(fields.tool);
  const checks: PlannedCheck[] = [];
  let argumentMatch: ArgumentMatch | undefined;
  let uncountableRule: Rule | undefined;
  if (
    rules.needsArguments ||
    (rules.argumentFields.size > 0 && (call.arguments ?? call.resolvedRules) !== undefined)
  ) {
    const result = matchWithArguments(rules, fields, call, nowMs);
    if (result.error) return result;
    argumentMatch = result.response;
  }
  for (const rule of argumentMatch?.rules ?? rules.findMatchingRules(fields)) {
    const resolved = argumentMatch?.resolvedRules.get(rule);
    if (resolved?.problem) {
      if (!rule.isShadow) uncountableRule ??= rule;
      continue;
    }
    if (resolved) {
      const ruleChecks = buildArgumentChecks(rule, resolved, fields, call, defaultCost, nowMs);
      if (ruleChecks.length === 0 && !rule.isShadow) {
        return createInvalidResult(formatMissingFieldError(rule, { ...fields, ...resolved.subjects?.[0] }));
      }
      const amountError = !resolved.amount && !call.dryRun && validateRuleAmount(rules, rule, call);
      if (amountError) return createInvalidResult(amountError);
      checks.push(...ruleChecks);
      continue;
    }
    const check = buildCheck(rule, fields, call, defaultCost, nowMs);
    if (check) checks.push(check);
    else if (!rule.isShadow) return createInvalidResult(formatMissingFieldError(rule, fields));
    const amountError = check?.amount === 0 && !call.dryRun && validateRuleAmount(rules, rule, call);
    if (amountError) return createInvalidResult(amountError);
  }

  const receiptReason = call.reserve ? 'reserve' : canSettle ? getSlotReceiptReason(checks) : undefined;
  if (receiptReason && checks.length > MAX_RECEIPT_RULES) {
    return createInvalidResult(
      `a receipt covers at most ${MAX_RECEIPT_RULES} rules, but ${checks.length} rules match the call`,
    );
  }
  const plan: DecisionPlan = {
    call,
    fields,
    checks,
    shard: getShard(rules, fields),
    isDryRun: call.dryRun === true,
    shouldAllowUnmatched: rules.unmatched === 'allow',
    receiptReason,
    receipt: '',
    isDegraded: false,
  };
  if (uncountableRule) {
    return { response: { ...plan, checks: [], receiptReason: undefined, argumentMatch, uncountableRule } };
  }
  if (argumentMatch?.resolvedRules.size) plan.argumentMatch = argumentMatch;
  return { response: plan };
}

const acquiresSlot = ({ quota, amount }: PlannedCheck): boolean => isConcurrencyQuota(quota) && amount > 0;

function getSlotReceiptReason(checks: readonly PlannedCheck[]): DecisionPlan['receiptReason'] {
  if (!checks.some(acquiresSlot)) return undefined;
  if (checks.filter(acquiresSlot).some(isEnforced)) return 'slot';
  // A shadow rule must not make a call invalid by exceeding MAX_RECEIPT_RULES.
  return checks.length > MAX_RECEIPT_RULES ? undefined : 'shadow_slot';
}

/** False for a dry run, and for a call that `unmatched: refuse` refuses. */
export const isCharging = ({ isDryRun, shouldAllowUnmatched, checks }: DecisionPlan): boolean =>
  !isDryRun && (shouldAllowUnmatched || checks.some(isEnforced));

export const needsReceipt = (plan: DecisionPlan): boolean =>
  plan.receiptReason !== undefined && isCharging(plan);

/** False if only shadow rules need the store. They never make a call invalid or degraded. */
export const dependsOnStore = ({ checks, receiptReason }: DecisionPlan): boolean =>
  receiptReason === 'reserve' || checks.some(isEnforced);
