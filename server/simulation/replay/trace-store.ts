import { buildBatches, type Batch, type TimedOperations } from '../../store/protocol/batch';
import type { EngineThread } from '../../store/embedded/engine-thread';
import { DEFAULT_NAMESPACE, KeyBuilder } from '../../store/keys';
import type { Operation, OperationResult, OperationResults, Store } from '../../store/types';
import { TraceError, type TraceEvent } from '../trace/types';
import { formatCount } from '../../common/format';

interface PendingRun extends TimedOperations {
  readonly line: number;
  readonly resolve: (results: OperationResults) => void;
  readonly reject: (error: unknown) => void;
}

const isCompleteResult = (result: OperationResult | undefined): boolean =>
  result !== undefined && result.checkResults.every(({ used }) => used !== undefined);

/**
 * An embedded store that uses the trace's clock and runs on the engine thread. Synchronous `run` calls
 * share batches, each with its own time: one batch per millisecond would cost more than the calls in it.
 */
export class TraceStore implements Store {
  readonly isAvailable = true;
  /** The event that is being replayed. */
  currentEvent: Pick<TraceEvent, 'line' | 'timeMs'> = { line: 0, timeMs: 0 };
  private readonly pendingRuns: PendingRun[] = [];
  private readonly keyBuilder = new KeyBuilder(DEFAULT_NAMESPACE);

  /** Each store needs its own `engineIndex`, because an engine frees expired keys by the clock of its last batch. */
  constructor(
    private readonly thread: EngineThread,
    private readonly engineIndex: number,
  ) {}

  getTimeMs(): number {
    return this.currentEvent.timeMs;
  }

  /**
   * Unlike other stores, this rejects at the key limit. Otherwise the limiter would apply `on_store_failure`,
   * and the simulated decisions would be wrong.
   */
  run(operations: readonly Operation[]): Promise<OperationResults> {
    const { line, timeMs } = this.currentEvent;
    if (this.pendingRuns.length === 0) queueMicrotask(() => this.flushOperations());
    return new Promise((resolve, reject) =>
      this.pendingRuns.push({ line, timeMs, operations, resolve, reject }),
    );
  }

  close(): void {
    this.thread.close();
  }

  private flushOperations(): void {
    const pendingRuns = this.pendingRuns.splice(0);
    Promise.all(buildBatches(this.keyBuilder, pendingRuns).map((batch) => this.executeBatch(batch))).then(
      (results) => this.resolveRuns(pendingRuns, new Array<OperationResult | undefined>().concat(...results)),
      (error: unknown) => pendingRuns.forEach(({ reject }) => reject(error)),
    );
  }

  private async executeBatch(batch: Batch): Promise<OperationResults> {
    const { keys, args } = batch.encodeRequest();
    return batch.decodeReply(await this.thread.runScript(this.engineIndex, keys, args, batch.nowMs)).results;
  }

  private resolveRuns(pendingRuns: readonly PendingRun[], results: OperationResults): void {
    let offset = 0;
    for (const { line, operations, resolve, reject } of pendingRuns) {
      const runResults = results.slice(offset, (offset += operations.length));
      if (runResults.every(isCompleteResult)) resolve(runResults);
      else reject(this.createKeyLimitError(line));
    }
  }

  private createKeyLimitError(line: number): TraceError {
    const cause = `the simulation exceeded its limit of ${formatCount(this.thread.maxKeys)} live subjects and receipts`;
    return new TraceError(line, `${cause}; split the trace by caller`);
  }
}
