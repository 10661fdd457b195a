import { TARGET_ENTRY_COUNT } from '../protocol/batch';
import type { BatchObserver } from '../types';
import type { BatchExecutor } from './batch-executor';
import { BatchTimeout } from './batch-timeout';
import { CircuitBreaker } from './circuit-breaker';
import { FairQueue } from './fair-queue';
import type { FlushScheduler } from './flush-scheduler';
import { InFlightLimit } from './in-flight-limit';
import { PendingBatch } from './pending-batch';
import { ScriptNotRunError } from './script-client';
import type { Submission } from './submission';
import type { ThrottledLogger } from './throttled-logger';
import { UndoQueue } from './undo-queue';

/** With no batch in flight, this many operations are sent before the event-loop iteration ends. */
const EARLY_FLUSH_SIZE = 24;
/** With this many batches in flight over all shards, the primaries are busy, so a shard waits for a larger batch. */
const BUSY_BATCH_COUNT = 12;
/** Each entry in flight extends the timeout by this much, so that a replica's own load causes no timeout. */
const TIMEOUT_PER_ENTRY_MS = 0.02;
/** The entries of one huge operation cost more, because each has its own limit config and record. */
const TIMEOUT_PER_OVERSIZED_ENTRY_MS = 0.1;

/** The dependencies and state that all queues of a store share. */
export interface BatchQueueContext {
  readonly executor: BatchExecutor;
  readonly flushScheduler: FlushScheduler;
  readonly timeoutMs: number;
  /** The sum over all batches in flight, because the shards of one primary share its CPU. */
  timeoutExtensionMs: number;
  inFlightBatchCount: number;
  readonly warn: ThrottledLogger;
  readonly onBatch: BatchObserver | undefined;
  readonly onCircuitOpen: (cause: Error) => void;
  readonly onCircuitClose: () => void;
}

/** Groups the operations of one shard into batches. A batch's timeout starts when it is sent. */
export class BatchQueue {
  private readonly unsentOperations = new FairQueue();
  private readonly undoQueue: UndoQueue;
  private readonly circuitBreaker: CircuitBreaker;
  private readonly inFlightLimit: InFlightLimit;
  /** A batch counts once, or once per `TARGET_ENTRY_COUNT` entries if it is one larger operation. */
  private inFlightCount = 0;
  private isFlushScheduled = false;
  private isClosed = false;

  constructor(
    private readonly shard: number,
    private readonly context: BatchQueueContext,
  ) {
    this.undoQueue = new UndoQueue(context.executor, context.warn);
    this.circuitBreaker = new CircuitBreaker(this.sendProbe, this.handleCircuitOpen, context.onCircuitClose);
    this.inFlightLimit = new InFlightLimit(context.timeoutMs);
  }

  /** While the circuit is open, the operations fail unsent. */
  enqueueSubmission(submission: Submission): void {
    if (this.circuitBreaker.isOpen) {
      submission.failUnsentOperations();
      return;
    }
    this.unsentOperations.addSubmission(submission);
    this.requestFlush();
  }

  enqueueUndo(submission: Submission): void {
    this.undoQueue.addSubmission(submission);
    this.scheduleFlush();
  }

  close(): void {
    this.isClosed = true;
    this.undoQueue.close();
  }

  /** An early flush lets Redis work while this process reads more requests or writes responses. */
  private requestFlush(): void {
    const { entryCount, operationCount } = this.unsentOperations;
    if (entryCount >= TARGET_ENTRY_COUNT || (this.inFlightCount === 0 && operationCount >= EARLY_FLUSH_SIZE))
      this.sendBatches();
    if (this.unsentOperations.operationCount > 0) this.scheduleFlush();
  }

  private scheduleFlush(): void {
    if (this.isFlushScheduled) return;
    this.isFlushScheduled = true;
    this.context.flushScheduler.scheduleFlush(() => {
      this.isFlushScheduled = false;
      this.sendBatches();
    });
  }

  private sendBatches(): void {
    if (!this.undoQueue.isEmpty) this.undoQueue.sendOperations();
    const limit = this.inFlightLimit.value - Number(this.context.inFlightBatchCount >= BUSY_BATCH_COUNT);
    while (this.inFlightCount < limit && this.unsentOperations.operationCount > 0) {
      const pending = new PendingBatch(this.context.executor.createBatch());
      this.unsentOperations.fillBatch(pending);
      if (pending.batch.operationCount > 0) this.sendBatch(pending, false);
    }
  }

  private sendBatch(pending: PendingBatch, isProbe: boolean): void {
    const { context } = this;
    const weight = Math.max(
      1,
      Math.floor(pending.entryCount / pending.batch.operationCount / TARGET_ENTRY_COUNT),
    );
    this.inFlightCount += weight;
    context.inFlightBatchCount++;
    const extensionMs = Math.floor(
      pending.entryCount * (weight > 1 ? TIMEOUT_PER_OVERSIZED_ENTRY_MS : TIMEOUT_PER_ENTRY_MS),
    );
    const timeoutMs = context.timeoutMs + (context.timeoutExtensionMs += extensionMs);

    const completeBatch = (error?: Error): void => {
      if (pending.isCompleted) return;
      timeout.cancel();
      this.inFlightCount -= weight;
      context.inFlightBatchCount--;
      context.timeoutExtensionMs -= extensionMs;
      this.recordOutcome(pending, sentAtMs, error);
      pending.completeOperations();
      this.circuitBreaker.recordResult(isProbe, error);
      this.requestFlush();
    };
    const options = { isProbe, isTimedOut: () => pending.isCompleted, onResend: () => timeout.restart() };
    context.executor.executeBatch(pending.batch, options).then(
      (results) => {
        pending.deliverResults(results);
        completeBatch();
      },
      (error: unknown) => {
        if (error instanceof ScriptNotRunError) pending.deliverResults([]);
        completeBatch(error as Error);
      },
    );
    const sentAtMs = performance.now();
    const timeout = new BatchTimeout(timeoutMs, () => {
      // The unsent operations would otherwise wait for a second timeout.
      if (!isProbe) this.unsentOperations.failAllOperations();
      completeBatch(new Error(`the script call timed out after ${timeoutMs} ms`));
    });
  }

  private recordOutcome({ batch }: PendingBatch, sentAtMs: number, error: Error | undefined): void {
    const nowMs = performance.now();
    this.context.onBatch?.(batch.operationCount - batch.commandCount, nowMs - sentAtMs, error !== undefined);
    if (error) this.context.warn('a script call failed', { cause: error.message });
    this.inFlightLimit.recordRoundTrip(nowMs - sentAtMs, nowMs);
  }

  private readonly handleCircuitOpen = (cause: Error): void => {
    this.unsentOperations.failAllOperations();
    this.context.onCircuitOpen(cause);
  };

  /** The probe writes a receipt, because a full or demoted Redis still serves reads. */
  private readonly sendProbe = (): void => {
    if (this.isClosed) return;
    const pending = new PendingBatch(this.context.executor.createBatch());
    pending.batch.addOperation({ kind: 'decide', shard: this.shard, checks: [], receiptDigest: 'probe' });
    this.sendBatch(pending, true);
  };
}
