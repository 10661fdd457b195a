import { TARGET_ENTRY_COUNT } from '../protocol/batch';
import type { PendingBatch } from './pending-batch';
import type { Submission } from './submission';

/** A shorter backlog delays no caller much, so it keeps its arrival order and costs no lookups. */
const MAX_FIFO_ENTRY_COUNT = 8 * TARGET_ENTRY_COUNT;

interface Flow {
  /** Undefined for the flow of the submissions that no single caller dominates. */
  readonly key: string | undefined;
  readonly submissions: Submission[];
}

/** The unsent operations of one shard: a FIFO queue that becomes round-robin by caller under a long backlog. */
export class FairQueue {
  operationCount = 0;
  entryCount = 0;
  private readonly defaultFlow: Flow = { key: undefined, submissions: [] };
  private readonly flowsByKey = new Map<string, Flow>();
  /** The non-empty flows, in the order of their turns. */
  private readonly activeFlows: Flow[] = [];
  private isRoundRobin = false;

  addSubmission(submission: Submission): void {
    if (this.operationCount === 0) this.isRoundRobin = false;
    this.operationCount += submission.unsentCount;
    this.entryCount += submission.unsentEntryCount;
    if (!this.isRoundRobin && this.entryCount > MAX_FIFO_ENTRY_COUNT) {
      this.isRoundRobin = true;
      for (const earlierSubmission of this.removeSubmissions()) this.appendToFlow(earlierSubmission);
    }
    this.appendToFlow(submission);
  }

  /** A flow's turn lasts until the flow is empty or the batch is full. */
  fillBatch(pending: PendingBatch): void {
    const { activeFlows } = this;
    for (let flow = activeFlows[0]; flow; flow = activeFlows[0]) {
      const submission = flow.submissions[0]!;
      const { unsentCount, unsentEntryCount } = submission;
      // After the deadline the caller has its response, so Redis must not charge the call.
      if (submission.collector.isResolved) submission.failUnsentOperations();
      else pending.takeOperations(submission);
      this.operationCount -= unsentCount - submission.unsentCount;
      this.entryCount -= unsentEntryCount - submission.unsentEntryCount;

      if (submission.unsentCount === 0) flow.submissions.shift();
      if (flow.submissions.length === 0) {
        activeFlows.shift();
        if (flow.key !== undefined) this.flowsByKey.delete(flow.key);
      } else if (pending.batch.isFull) {
        activeFlows.push(activeFlows.shift()!);
      }
      if (submission.unsentCount > 0 || pending.batch.isFull) return;
    }
  }

  failAllOperations(): void {
    this.operationCount = this.entryCount = 0;
    for (const submission of this.removeSubmissions()) submission.failUnsentOperations();
  }

  private appendToFlow(submission: Submission): void {
    const key = this.isRoundRobin ? submission.findMajorityFlow() : undefined;
    let flow = key === undefined ? this.defaultFlow : this.flowsByKey.get(key);
    if (!flow) this.flowsByKey.set(key!, (flow = { key, submissions: [] }));
    if (flow.submissions.push(submission) === 1) this.activeFlows.push(flow);
  }

  private removeSubmissions(): Submission[] {
    this.flowsByKey.clear();
    return this.activeFlows.splice(0).flatMap(({ submissions }) => submissions.splice(0));
  }
}
