// Step 3 of a decision: OperationResult -> Decision.
import { USD_AMOUNT } from '../../proto/typescript/dollars';
import type { Decision, Reason, Result, RuleStatus } from '../../proto/typescript/messages';
import { appendRuleMessage } from '../../proto/typescript/rule-message';
import type { Rule } from '../rules/types';
import { formatExactUnits, roundDownUnits, type UnitScale } from '../rules/units';
import type { CheckResult, OperationResult } from '../store/types';
import { parseIdempotencyPayload, type CheckSummary } from './idempotency';
import { dependsOnStore, isCharging, type DecisionPlan } from './plan';
import { createInvalidResult } from './result';
import { computeRuntimeRemaining, getMaxRetryDelay } from './runtime-limit';
import { findExceededChecks, type StorageCheck } from './storage-checks';

/** The result of a check that no store evaluated and that does not refuse the call. */
export const FAIL_OPEN_RESULT: CheckResult = { used: undefined, retryAfterMs: 0, resetAfterMs: 0 };

/** A local copy is faster to read than another module's export. */
const DOLLAR_AMOUNT = USD_AMOUNT;
const REUSED_REQUEST_ID = createInvalidResult('request_id was used in the last 60 s for a different call');

/** The result is an error only if the call's request id belongs to a different call. */
export function buildDecision(plan: DecisionPlan, result: OperationResult): Result<Decision> {
  if (plan.blockRetryAfterMs !== undefined) {
    const decision = combineCheckResults([], [], false);
    return { response: { ...decision, reason: 'REASON_BLOCKED', retryAfterMs: plan.blockRetryAfterMs } };
  }
  if (plan.uncountableRule) return { response: buildArgumentRefusal(plan, plan.uncountableRule) };
  const { replayedPayload, checkResults } = result;
  const isReplay = replayedPayload !== undefined;
  const original = isReplay ? parseIdempotencyPayload(replayedPayload, plan) : plan;
  if (!original) {
    if (dependsOnStore(plan)) return REUSED_REQUEST_ID;
    return { response: combineCheckResults(plan.checks, [], plan.shouldAllowUnmatched) };
  }

  const storageRefusal =
    plan.storageChecks && !isReplay && buildStorageRefusal(plan, plan.storageChecks, result);
  if (storageRefusal) return { response: storageRefusal };

  const decision = combineCheckResults(original.checks, checkResults, isReplay || plan.shouldAllowUnmatched);
  decision.degraded = plan.isDegraded;
  decision.replayed = isReplay;
  if (!result.succeeded) {
    decision.costRecorded =
      isCharging(plan) && original.checks.some((check, i) => isCostRecorded(check, checkResults[i]));
  } else if (result.renewWithinMs > 0) {
    decision.receipt = original.receipt;
    decision.renewWithinMs = result.renewWithinMs;
  }
  return { response: decision };
}

function buildArgumentRefusal({ argumentMatch }: DecisionPlan, rule: Rule): Decision {
  const { problem } = argumentMatch!.resolvedRules.get(rule)!;
  return {
    ...combineCheckResults([], [], false),
    reason: 'REASON_INVALID_ARGUMENT',
    rule: rule.name,
    message: appendRuleMessage(`The argument ${problem!}.`, rule),
  };
}

/** Undefined unless a storage limit refused the call. That limit is then reported as one more rule. */
function buildStorageRefusal(
  { checks, isDegraded }: DecisionPlan,
  storageChecks: readonly StorageCheck[],
  { checkResults }: OperationResult,
): Decision | undefined {
  const refusals = findExceededChecks(storageChecks, checkResults, checks.length).filter(
    ({ check }) => !check.isShadow,
  );
  if (refusals.length === 0) return undefined;
  const decision = combineCheckResults(
    [...checks, ...refusals.map(({ check }) => check)],
    [...checkResults.slice(0, checks.length), ...refusals.map(({ result }) => result)],
    false,
  );
  decision.degraded = isDegraded;
  // A subject whose marker has a usage of 0 is new, so it was not charged.
  const isNewSubject = (subject: string) =>
    storageChecks.some(
      (check, i) => check.subject === subject && checkResults[checks.length + i]?.used === 0,
    );
  decision.costRecorded = checks.some(
    (check, i) => isCostRecorded(check, checkResults[i]) && !isNewSubject(check.subject),
  );
  return decision;
}

/**
 * The deciding rule is the enforced one with the longest retry delay or, if all allow the call, the
 * fewest remaining calls. `allowUnmatched` applies when no check is enforced.
 */
export function combineCheckResults(
  checks: readonly CheckSummary[],
  checkResults: readonly CheckResult[],
  allowUnmatched: boolean,
): Decision {
  const rules: RuleStatus[] = [];
  let decidingRule: RuleStatus | undefined;
  let isConcurrencyLimited = false;
  let maxDelayMs = 0;
  let minCallCount = Infinity;
  let isEveryUsageKnown = true;
  let messages: Set<string> | undefined;
  for (let i = 0; i < checks.length; i++) {
    const check = checks[i]!;
    const result = checkResults[i] ?? FAIL_OPEN_RESULT;
    const delayMs =
      result.retryAfterMs &&
      Math.min(result.retryAfterMs, getMaxRetryDelay(check.maxRetryAfterMs ?? Infinity, result.runtimeLimit));
    const status = buildRuleStatus(check, result, delayMs);
    const callCount = countRemainingCalls(check, status.remaining);
    const { rule } = check;
    if (rule.decimals) convertToWholeUnits(status, rule);
    else if (rule.counts === DOLLAR_AMOUNT) status.countsUsdMicros = true;
    // An array argument gives a rule several subjects, of which the most limited one is reported.
    if (!rule.argumentUse || checks[i - 1]?.rule !== rule) rules.push(status);
    else if (isMoreLimited(status, rules.at(-1)!)) rules[rules.length - 1] = status;
    if (check.isShadow) continue;
    isEveryUsageKnown &&= result.used !== undefined;
    const isOverLimit = delayMs === Infinity || (delayMs > 0 && result.used !== undefined);
    if (isOverLimit && rule.message) (messages ??= new Set()).add(rule.message);
    if (!decidingRule || delayMs > maxDelayMs || (maxDelayMs === 0 && callCount < minCallCount)) {
      decidingRule = status;
      isConcurrencyLimited =
        check.quota.algorithm === 'concurrency' &&
        result.retryAfterMs < Infinity &&
        Math.max(check.amount, 1) <= status.limit;
      maxDelayMs = delayMs;
      minCallCount = callCount;
    }
  }
  const isUsageKnown = maxDelayMs === 0 ? isEveryUsageKnown : decidingRule?.remaining !== undefined;
  const reason = decidingRule ? getReason(maxDelayMs, isUsageKnown) : 'REASON_NO_RULE';
  const decision: Decision = {
    allowed: decidingRule ? decidingRule.allowed : allowUnmatched,
    reason,
    retryAfterMs: decidingRule?.retryAfterMs ?? 0,
    rule: decidingRule?.name ?? '',
    limit: decidingRule?.limit ?? 0,
    remaining: decidingRule?.remaining,
    resetAfterMs: decidingRule?.resetAfterMs ?? 0,
    rules,
    degraded: false,
    replayed: false,
    receipt: '',
    renewWithinMs: 0,
    costRecorded: false,
    waitsForSlot: reason === 'REASON_OVER_LIMIT' && isConcurrencyLimited,
  };
  if (messages) decision.message = [...messages].join(' ');
  return decision;
}

function convertToWholeUnits(status: RuleStatus, scale: UnitScale): void {
  status.limit = roundDownUnits(scale, status.limit);
  if (status.remaining === undefined) return;
  status.exactRemaining = formatExactUnits(scale, status.remaining);
  status.remaining = roundDownUnits(scale, status.remaining);
}

const getDelayMs = ({ allowed, retryAfterMs }: RuleStatus): number =>
  allowed ? 0 : retryAfterMs || Infinity;

export const isMoreLimited = (a: RuleStatus, b: RuleStatus): boolean =>
  getDelayMs(a) === getDelayMs(b)
    ? Number(a.exactRemaining ?? a.remaining) < Number(b.exactRemaining ?? b.remaining)
    : getDelayMs(a) > getDelayMs(b);

const computeRemaining = (capacity: number, used: number): number => Math.max(0, capacity - used);

function buildRuleStatus(check: CheckSummary, result: CheckResult, delayMs: number): RuleStatus {
  const { capacity } = check.quota;
  const status = {
    name: check.rule.name,
    allowed: delayMs === 0,
    shadow: check.isShadow,
    limit: capacity,
    remaining: result.used === undefined ? undefined : computeRemaining(capacity, result.used),
    retryAfterMs: delayMs === Infinity ? 0 : delayMs,
    resetAfterMs: result.resetAfterMs,
    windowMs: computeWindowMs(check.quota),
  };
  const { runtimeLimit, used } = result;
  if (runtimeLimit) {
    const { algorithm, window } = check.quota;
    status.limit = runtimeLimit.capacity + runtimeLimit.granted;
    status.remaining =
      used === undefined ? undefined : computeRuntimeRemaining(algorithm, runtimeLimit, used);
    status.windowMs = computeWindowMs({
      algorithm,
      window,
      limit: runtimeLimit.limit,
      capacity: runtimeLimit.capacity,
    });
  }
  return status;
}

/** The time in which the whole capacity is replenished, or 0 if that time is not fixed. */
export function computeWindowMs({ algorithm, window, limit, capacity }: CheckSummary['quota']): number {
  if (
    algorithm === 'concurrency' ||
    (window.align === 'calendar' && (window.unit === 'month' || window.unit === 'year'))
  )
    return 0;
  if (algorithm !== 'token_bucket') return window.ms;
  if (limit === 0) return 0;
  const product = capacity * window.ms;
  if (Number.isSafeInteger(product)) return Math.ceil(product / limit);
  return Number((BigInt(capacity) * BigInt(window.ms) + BigInt(limit - 1)) / BigInt(limit));
}

function countRemainingCalls({ amount, chargeMode }: CheckSummary, remaining: number | undefined): number {
  if (remaining === undefined || amount === 0) return Infinity;
  return chargeMode === 'prepaid' ? Math.floor(remaining / amount) : Math.ceil(remaining / amount);
}

function getReason(delayMs: number, isUsageKnown: boolean): Reason {
  if (delayMs === Infinity) return 'REASON_NEVER_FITS';
  if (!isUsageKnown) return 'REASON_STORE_UNAVAILABLE';
  return delayMs > 0 ? 'REASON_OVER_LIMIT' : 'REASON_WITHIN_LIMITS';
}

const isCostRecorded = ({ chargeMode, amount, quota }: CheckSummary, result?: CheckResult): boolean =>
  chargeMode === 'reported' && amount > 0 && result?.used !== undefined && hasCapacity(quota, result);

const hasCapacity = (quota: CheckSummary['quota'], { runtimeLimit }: CheckResult): boolean =>
  (runtimeLimit ? runtimeLimit.capacity + runtimeLimit.balance + runtimeLimit.spentAmount : quota.capacity) >
  0;
