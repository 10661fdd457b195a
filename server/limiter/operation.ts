// Step 2 of a decision: DecisionPlan -> Operation -> OperationResult.
import { computeDigest } from '../store/keys';
import type { LateResultHandler, Operation, OperationResult, Store } from '../store/types';
import { buildIdempotencyRecord } from './idempotency';
import { isCharging, type DecisionPlan } from './plan';

export const needsStore = (plan: DecisionPlan, checks = plan.checks): boolean =>
  checks.length > 0 || plan.receipt !== '';

/** Undefined if the store is not needed. The fallback store gets a subset of the plan's `checks`. */
export function buildOperation(plan: DecisionPlan, checks = plan.checks): Operation | undefined {
  if (!needsStore(plan, checks)) return undefined;
  const { call, receipt, storageChecks } = plan;
  const shouldCharge = isCharging(plan);
  return {
    kind: shouldCharge ? 'decide' : 'dry_run',
    shard: plan.shard,
    // The addresses of one IPv6 network share one round-robin flow.
    caller: (checks[0]?.rule.getSubjectFields(plan.fields) ?? plan.fields).caller,
    checks: storageChecks ? [...checks, ...storageChecks] : checks,
    hasStorageChecks: storageChecks && true,
    receiptDigest: receipt ? computeDigest(receipt) : undefined,
    isReceiptOptional: plan.receiptReason === 'shadow_slot',
    idempotency:
      shouldCharge && call?.requestId ? (plan.idempotency ?? buildIdempotencyRecord(call, plan)) : undefined,
  };
}

/** Runs the defined `operations`. Each result has the index of its operation. */
export async function runOperations(
  store: Store,
  operations: readonly (Operation | undefined)[],
  deadlineMs?: number,
  lateResults?: { recordLateResult: LateResultHandler },
): Promise<(OperationResult | undefined)[]> {
  const definedOperations = operations.filter((operation) => operation !== undefined);
  const onLateResult =
    lateResults &&
    ((index: number, result: OperationResult) =>
      lateResults.recordLateResult(operations.indexOf(definedOperations[index]), result));
  const results = await store.run(definedOperations, deadlineMs, onLateResult);
  let resultIndex = 0;
  return operations.map((operation) => operation && results[resultIndex++]);
}

/** The result for a plan that no store evaluated. */
export const createEmptyResult = (timeMs: number): OperationResult => ({
  succeeded: false,
  timeMs,
  checkResults: [],
  renewWithinMs: 0,
  replayedPayload: undefined,
});
