/** Runs the flushes of all queues in one callback, so that the batches for one node can share a socket write. */
export class FlushScheduler {
  private pendingFlushes: (() => void)[] = [];

  /** Calls `flush` at the end of the event-loop iteration. */
  scheduleFlush(flush: () => void): void {
    if (this.pendingFlushes.push(flush) === 1) setImmediate(this.runFlushes);
  }

  private readonly runFlushes = (): void => {
    const flushes = this.pendingFlushes;
    this.pendingFlushes = [];
    for (const flush of flushes) flush();
  };
}
