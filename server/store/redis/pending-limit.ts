import type { Operation } from '../types';
import { getFlowKey } from './submission';

/** At this many pending operations, only those of a flow below `MAX_FLOW_OPERATIONS` are admitted. */
export const MAX_PENDING_OPERATIONS = 10_000;
const MAX_FLOW_OPERATIONS = 1000;
/** At this many, none is admitted, which bounds memory use. */
const HARD_LIMIT = 2 * MAX_PENDING_OPERATIONS;
/** Operations are counted by flow only above this many, so that a normal load costs no lookups. */
const FLOW_COUNTING_THRESHOLD = MAX_PENDING_OPERATIONS / 2;

export interface Admission {
  /** By operation index. Undefined if every operation is admitted. */
  readonly admittedFlags: readonly boolean[] | undefined;
  readonly admittedCount: number;
  /** One per operation that was counted by flow. */
  readonly flowKeys: readonly string[] | undefined;
}

/** Bounds the operations that wait for Redis, and sheds those of the callers that have the most. */
export class PendingLimit {
  private pendingCount = 0;
  private readonly countsByFlow = new Map<string, number>();

  admitOperations(operations: readonly Operation[]): Admission {
    if (this.pendingCount + operations.length <= FLOW_COUNTING_THRESHOLD) {
      this.pendingCount += operations.length;
      return { admittedFlags: undefined, admittedCount: operations.length, flowKeys: undefined };
    }
    const isBelowLimit = this.pendingCount < MAX_PENDING_OPERATIONS;
    const flowKeys: string[] = [];
    const admittedFlags = operations.map((operation) => {
      const key = getFlowKey(operation);
      const flowCount = this.countsByFlow.get(key) ?? 0;
      if (!isBelowLimit && (flowCount >= MAX_FLOW_OPERATIONS || this.pendingCount >= HARD_LIMIT))
        return false;
      this.pendingCount++;
      this.countsByFlow.set(key, flowCount + 1);
      flowKeys.push(key);
      return true;
    });
    return { admittedFlags, admittedCount: flowKeys.length, flowKeys };
  }

  releaseOperations({ admittedCount, flowKeys }: Admission): void {
    this.pendingCount -= admittedCount;
    if (!flowKeys) return;
    for (const key of flowKeys) {
      const flowCount = this.countsByFlow.get(key)! - 1;
      if (flowCount > 0) this.countsByFlow.set(key, flowCount);
      else this.countsByFlow.delete(key);
    }
  }
}
