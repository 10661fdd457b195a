// Undoes decided calls: by call reference, through `onUndoable`, or after their client has disconnected.
import { CALL_REFERENCE_PREFIX } from '../../proto/typescript/call-reference';
import type { Applied, Result, Settlement } from '../../proto/typescript/messages';
import type { Operation, OperationResult, Store } from '../store/types';
import type { DegradedCalls } from './degraded-calls';
import type { CallLocation, Observer } from './events';
import { runOperations } from './operation';
import type { DecisionPlan } from './plan';
import { parseCallReference, type RecentCharges } from './recent-charges';
import { buildUndoOperation } from './undo';

/** Call it at most once. `isAllowed` is as for `buildUndoOperation`, and defaults to false. */
export type UndoFunction = (isAllowed?: boolean) => Promise<void>;

/** A `degradedCalls` parameter is undefined unless the failure policy decided the call. */
export class CallUndoer {
  constructor(
    private readonly store: Store,
    private readonly recentCharges: RecentCharges,
    private readonly emitEvent: Observer,
  ) {}

  /** Undefined unless `receipt` is a call reference. */
  undoReferencedCall({ receipt, cost }: Settlement): Result<Applied> | undefined {
    if (!receipt.startsWith(CALL_REFERENCE_PREFIX)) return undefined;
    const [location, isAllowed] = [parseCallReference(receipt), cost !== 0];
    const degradedCalls = this.recentCharges.getDegradedCalls(location.batchReference);
    if (degradedCalls?.canUndo(location.callIndex)) {
      void this.undoDegradedCall(degradedCalls, location, isAllowed);
      return { response: { applied: true } };
    }
    const operation = this.recentCharges.takeUndoOperation(location, isAllowed);
    if (operation) void this.runUndo(operation, location, isAllowed);
    return { response: { applied: operation !== undefined } };
  }

  /** Returns false if the call has no charge to undo. It emits no event: the call never took effect. */
  undoCancelledCall(
    plan: DecisionPlan,
    result: OperationResult,
    degradedCalls: DegradedCalls | undefined,
    callIndex: number,
  ): boolean {
    if (degradedCalls) {
      const canUndo = degradedCalls.canUndo(callIndex);
      if (canUndo) void degradedCalls.undoCall(callIndex, false);
      return canUndo;
    }
    const operation = buildUndoOperation(plan, result, false);
    if (operation) void this.store.run([operation]);
    return operation !== undefined;
  }

  /** Undefined for a degraded call that cannot be undone. */
  createUndoFunction(
    plan: DecisionPlan,
    result: OperationResult,
    degradedCalls: DegradedCalls | undefined,
    location: CallLocation,
  ): UndoFunction | undefined {
    if (!degradedCalls) {
      return (isAllowed = false) =>
        this.runUndo(buildUndoOperation(plan, result, isAllowed), location, isAllowed);
    }
    if (!degradedCalls.canUndo(location.callIndex)) return undefined;
    return (isAllowed = false) => this.undoDegradedCall(degradedCalls, location, isAllowed);
  }

  private async runUndo(
    operation: Operation | undefined,
    location: CallLocation,
    isAllowed: boolean,
  ): Promise<void> {
    const [result] = await runOperations(this.store, [operation]);
    if (!result) return;
    const { timeMs, succeeded: applied } = result;
    this.emitEvent({ kind: 'undo', timeMs, ...location, refunded: !isAllowed, applied });
  }

  private async undoDegradedCall(
    calls: DegradedCalls,
    location: CallLocation,
    isAllowed: boolean,
  ): Promise<void> {
    const applied = await calls.undoCall(location.callIndex, isAllowed);
    this.emitEvent({
      kind: 'undo',
      timeMs: this.store.getTimeMs(),
      ...location,
      refunded: !isAllowed,
      applied,
    });
  }
}
