// Applies each rule's `on_store_failure` to the plans for which the store returned no result.
import { mergeObjects } from '../../proto/typescript/merge-objects';
import { UNAVAILABLE_RETRY_MS } from '../store/protocol/constants';
import type { CheckResult, Operation, OperationResult, Store } from '../store/types';
import { removeAlertSettings } from './alert-settings';
import { getRequiredCapacity, type PlannedCheck } from './check';
import { FAIL_OPEN_RESULT } from './decision';
import { buildOperation, createEmptyResult, runOperations } from './operation';
import { dependsOnStore, isCharging, type DecisionPlan } from './plan';
import { createReceipt } from './receipt';

const FAIL_CLOSED_RESULT: CheckResult = { ...FAIL_OPEN_RESULT, retryAfterMs: UNAVAILABLE_RETRY_MS };
const EXCEEDS_CAPACITY_RESULT: CheckResult = { ...FAIL_OPEN_RESULT, retryAfterMs: Infinity };

const isLocal = (check: PlannedCheck): boolean => !check.isShadow && check.rule.onStoreFailure === 'local';

/** The checks that the fallback store charged, given a plan and its result from `applyFailurePolicy`. */
export function listLocalCharges(plan: DecisionPlan, result: OperationResult): PlannedCheck[] {
  if (!isCharging(plan) || result.replayedPayload !== undefined) return [];
  return plan.checks.filter(
    (check, i) =>
      isLocal(check) &&
      result.checkResults[i]!.used !== undefined &&
      (result.succeeded || check.chargeMode === 'reported'),
  );
}

/** Reduces a plan and its result from `applyFailurePolicy` to the fallback store's checks. A replay has them all. */
export function selectLocalChecks(
  plan: DecisionPlan,
  result: OperationResult,
): [DecisionPlan, OperationResult] {
  if (result.replayedPayload !== undefined) return [plan, result];
  const checkResults = plan.checks.flatMap((check, i) => (isLocal(check) ? result.checkResults[i]! : []));
  return [
    { ...plan, checks: plan.checks.filter(isLocal) },
    { ...result, checkResults },
  ];
}

/** Returns, for each of `failedPlans`, the plan that replaces it and that plan's result. */
export async function applyFailurePolicy(
  failedPlans: readonly DecisionPlan[],
  fallback: Store | undefined,
): Promise<[DecisionPlan, OperationResult][]> {
  const plans = failedPlans.map(buildLocalPlan);
  const operations = plans.map(buildLocalOperation);
  const results = fallback ? await runOperations(fallback, operations) : [];

  // A nearly full fallback store accepts new subjects, but no receipt or idempotency record.
  const retries = operations.map((operation, index) => {
    if (!operation || results[index]) return undefined;
    const withoutMetadata = {
      call: undefined,
      receiptReason: undefined,
      receipt: '',
      storageChecks: undefined,
    };
    plans[index] = { ...plans[index]!, ...withoutMetadata };
    return (operations[index] = buildLocalOperation(plans[index]));
  });
  const retryResults = fallback && retries.some(Boolean) ? await runOperations(fallback, retries) : [];

  return plans.map((plan, index) => {
    const result = results[index] ?? retryResults[index];
    // A local rule that the fallback store cannot count refuses, so that it never allows unlimited calls.
    const missingResult = operations[index] && !result ? FAIL_CLOSED_RESULT : FAIL_OPEN_RESULT;
    let localIndex = 0;
    const checkResults = plan.checks.map((check) =>
      result && isLocal(check)
        ? (result.checkResults[localIndex++] ?? FAIL_OPEN_RESULT)
        : getPolicyResult(check, missingResult),
    );
    if (result && plan.storageChecks) checkResults.push(...result.checkResults.slice(localIndex));
    return [plan, { ...(result ?? createEmptyResult(0)), checkResults }];
  });
}

function buildLocalPlan(plan: DecisionPlan): DecisionPlan {
  const { receipt, shard, checks, storageChecks } = plan;
  const receiptChecks = storageChecks?.filter(({ limitName }) => limitName === 'receipts') ?? [];
  return mergeObjects(plan, {
    receipt: receipt && createReceipt('local', shard, [...checks.filter(isLocal), ...receiptChecks]),
    idempotency: undefined,
    isDegraded: dependsOnStore(plan),
  });
}

/** Undefined if there is nothing to count, or if the policy of another rule refuses the call. */
function buildLocalOperation(plan: DecisionPlan): Operation | undefined {
  const isRefused = plan.checks.some(
    (check) => !check.isShadow && getPolicyResult(check, FAIL_OPEN_RESULT) !== FAIL_OPEN_RESULT,
  );
  return isRefused ? undefined : buildOperation(plan, plan.checks.filter(isLocal).map(removeAlertSettings));
}

/** `localResult` is the result for a rule whose policy is `local`. */
function getPolicyResult(check: PlannedCheck, localResult: CheckResult): CheckResult {
  const { amount, chargeMode, quota, rule } = check;
  if (getRequiredCapacity(amount, chargeMode) > quota.capacity) return EXCEEDS_CAPACITY_RESULT;
  if (isLocal(check)) return localResult;
  return !check.isShadow && rule.onStoreFailure === 'refuse' ? FAIL_CLOSED_RESULT : FAIL_OPEN_RESULT;
}
