import type { Logger } from 'pino';
import { KeyBuilder } from '../keys';
import { buildSubjectPattern, parseSubjectKeys, type StoredSubject } from '../subject-scan';
import type { BatchObserver, LateResultHandler, Operation, OperationResults, Store } from '../types';
import { BatchExecutor } from './batch-executor';
import { BatchQueue, type BatchQueueContext } from './batch-queue';
import { FlushScheduler } from './flush-scheduler';
import { PendingLimit } from './pending-limit';
import { ResultCollector } from './result-collector';
import type { ScriptClient } from './script-client';
import { Submission } from './submission';
import { createThrottledLogger } from './throttled-logger';

const OVERLOAD_WARNING = 'the store is overloaded; shed calls follow on_store_failure';

export interface RedisStoreOptions {
  namespace: string;
  timeoutMs: number;
  /** The local clock, in epoch milliseconds. Each reply updates its offset from Redis's clock. */
  clock?: () => number;
  log?: Logger;
  onBatch?: BatchObserver;
}

/** Runs operations in Redis, through one `BatchQueue` per shard if it is sharded and a single one otherwise. */
export class RedisStore implements Store {
  private readonly keys: KeyBuilder;
  private readonly subjectPattern: string;
  private readonly context: BatchQueueContext;
  private readonly queuesByShard = new Map<number, BatchQueue>();
  private readonly pendingLimit = new PendingLimit();
  /** Separate from `pendingLimit`, so that an overload cannot shed an undo. */
  private readonly undoLimit = new PendingLimit();
  private openCircuitCount = 0;

  constructor(
    private readonly client: ScriptClient,
    options: RedisStoreOptions,
  ) {
    const { namespace, timeoutMs, clock = Date.now, log, onBatch } = options;
    const warn = createThrottledLogger(log);
    this.keys = new KeyBuilder(namespace);
    this.subjectPattern = buildSubjectPattern(namespace);
    this.context = {
      executor: new BatchExecutor(client, this.keys, timeoutMs, clock, warn),
      flushScheduler: new FlushScheduler(),
      timeoutMs,
      timeoutExtensionMs: 0,
      inFlightBatchCount: 0,
      warn,
      onBatch,
      onCircuitOpen: ({ message: cause }) => {
        if (this.openCircuitCount++ === 0)
          log?.error({ cause }, 'the store is unavailable; calls follow on_store_failure');
      },
      onCircuitClose: () => {
        if (--this.openCircuitCount === 0) log?.info('the store is available again');
      },
    };
  }

  get isAvailable(): boolean {
    return this.openCircuitCount === 0 && !this.client.isDisconnected;
  }

  getTimeMs(): number {
    return this.context.executor.getTimeMs();
  }

  run(
    operations: readonly Operation[],
    deadlineMs = Infinity,
    onLateResult?: LateResultHandler,
  ): Promise<OperationResults> {
    const count = operations.length;
    if (count === 0) return Promise.resolve([]);
    const isUndo = operations[0]!.kind === 'undo';
    const limit = isUndo ? this.undoLimit : this.pendingLimit;
    const admission = limit.admitOperations(operations);
    return new Promise((resolve) => {
      const onComplete = () => limit.releaseOperations(admission);
      const collector = new ResultCollector(count, deadlineMs, resolve, onComplete, onLateResult);
      if (admission.admittedCount < count) {
        this.context.warn(OVERLOAD_WARNING);
        admission.admittedFlags?.forEach((isAdmitted, index) => isAdmitted || collector.reportNotRun(index));
        collector.completeOperations(count - admission.admittedCount);
      }
      for (const submission of this.groupByShard(operations, admission.admittedFlags, collector)) {
        const queue = this.getQueue(this.getShard(submission.getOperation(0)));
        if (isUndo) queue.enqueueUndo(submission);
        else queue.enqueueSubmission(submission);
      }
    });
  }

  scanSubjects(): AsyncIterable<StoredSubject[]> {
    return parseSubjectKeys(this.client.scanKeys(this.subjectPattern));
  }

  close(): void {
    for (const queue of this.queuesByShard.values()) queue.close();
    this.client.close();
  }

  private groupByShard(
    operations: readonly Operation[],
    admittedFlags: readonly boolean[] | undefined,
    collector: ResultCollector,
  ): Submission[] {
    const submissions: Submission[] = [];
    const submissionsByShard: (Submission | undefined)[] = [];
    const { isSharded } = this.client;
    for (let index = 0; index < operations.length; index++) {
      if (admittedFlags && !admittedFlags[index]) continue;
      const shard = isSharded ? this.getShard(operations[index]!) : 0;
      let submission = isSharded ? submissionsByShard[shard] : submissions[0];
      if (!submission) {
        submissions.push((submission = new Submission(operations, collector)));
        if (isSharded) submissionsByShard[shard] = submission;
      }
      submission.addOperation(index);
    }
    return submissions;
  }

  private getShard(operation: Operation): number {
    return this.keys.resolveShard(this.client.isSharded ? operation.shard : undefined);
  }

  private getQueue(shard: number): BatchQueue {
    let queue = this.queuesByShard.get(shard);
    if (!queue) this.queuesByShard.set(shard, (queue = new BatchQueue(shard, this.context)));
    return queue;
  }
}
