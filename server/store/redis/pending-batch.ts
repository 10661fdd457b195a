import { TARGET_ENTRY_COUNT, type Batch } from '../protocol/batch';
import type { OperationResults } from '../types';
import { countEntries, type Submission } from './submission';

/** The operations of `submission` at the positions from `start` up to `end`. */
interface Segment {
  readonly submission: Submission;
  readonly start: number;
  readonly end: number;
}

/** A batch, with the destinations of its results. */
export class PendingBatch {
  entryCount = 0;
  isCompleted = false;
  private readonly segments: Segment[] = [];

  constructor(readonly batch: Batch) {}

  /** Adds as many unsent operations as fit. One that fills a batch by itself does not delay smaller ones. */
  takeOperations(submission: Submission): void {
    const { batch } = this;
    const start = submission.position;
    while (submission.unsentCount > 0 && !batch.isFull) {
      const operation = submission.getOperation(submission.position);
      const entryCount = countEntries(operation);
      if (entryCount > TARGET_ENTRY_COUNT && batch.operationCount > 0) break;
      batch.addOperation(operation);
      this.entryCount += entryCount;
      submission.unsentEntryCount -= entryCount;
      submission.position++;
    }
    if (submission.position > start) this.segments.push({ submission, start, end: submission.position });
  }

  /** May follow `completeOperations`, if the reply arrives after the store timeout. An operation without a result did not run. */
  deliverResults(results: OperationResults): void {
    let resultIndex = 0;
    for (const { submission, start, end } of this.segments) {
      for (let position = start; position < end; position++) {
        const result = results[resultIndex++];
        if (result) submission.collector.setResult(submission.indexes[position]!, result);
        else submission.collector.reportNotRun(submission.indexes[position]!);
      }
    }
  }

  completeOperations(): void {
    this.isCompleted = true;
    for (const { submission, start, end } of this.segments)
      submission.collector.completeOperations(end - start);
  }
}
