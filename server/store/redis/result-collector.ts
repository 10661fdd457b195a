import { MAX_TIMER_MS } from '../../../proto/typescript/timers';
import { setTimeoutAfterIo } from './batch-timeout';
import {
  NOT_RUN_RESULT,
  type LateResultHandler,
  type OperationResult,
  type OperationResults,
} from '../types';

/** The fraction of the time until the deadline that is reserved for delivering the response. */
const DEADLINE_MARGIN_FRACTION = 0.25;
const MAX_MARGIN_MS = 25;

/** Collects the results of one `Store.run` across batches. Resolves with partial results near the deadline. */
export class ResultCollector {
  isResolved = false;
  private readonly results: OperationResults;
  private pendingCount: number;
  private readonly deadlineTimer: NodeJS.Timeout | undefined;

  constructor(
    operationCount: number,
    deadlineMs: number,
    private readonly resolve: (results: OperationResults) => void,
    /** Called when every operation has completed, which may be after the deadline. */
    private readonly onComplete: () => void,
    private readonly onLateResult?: LateResultHandler,
  ) {
    this.results = new Array<OperationResult | undefined>(operationCount).fill(undefined);
    this.pendingCount = operationCount;
    const remainingMs = deadlineMs === Infinity ? Infinity : deadlineMs - Date.now();
    if (remainingMs < MAX_TIMER_MS) {
      const marginMs = Math.min(remainingMs * DEADLINE_MARGIN_FRACTION, MAX_MARGIN_MS);
      this.deadlineTimer = setTimeoutAfterIo(remainingMs - marginMs, () => this.resolveRun());
    }
  }

  /** May follow `completeOperations`, if the reply arrives after the store timeout. */
  setResult(index: number, result: OperationResult): void {
    if (this.isResolved) this.onLateResult?.(index, result);
    else this.results[index] = result;
  }

  reportNotRun(index: number): void {
    this.onLateResult?.(index, NOT_RUN_RESULT);
  }

  /** Stops waiting for `count` operations. Those without a result have failed. */
  completeOperations(count: number): void {
    if ((this.pendingCount -= count) > 0) return;
    clearTimeout(this.deadlineTimer);
    this.onComplete();
    this.resolveRun();
  }

  private resolveRun(): void {
    this.isResolved = true;
    this.resolve(this.results);
  }
}
