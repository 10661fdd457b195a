import type { Redis } from 'ioredis';

const CHECK_INTERVAL_MS = 200;

/**
 * Destroys the socket if a reply is pending and no data arrives for `timeoutMs`. An event-loop stall counts
 * as one interval; after a stall, ioredis's `socketTimeout` would fire before buffered replies were read.
 */
export class ReadTimeout {
  private idleMs = 0;
  private maxIdleMs: number;
  private bytesRead = 0;
  private readonly timer = setInterval(() => this.checkSocket(), CHECK_INTERVAL_MS).unref();

  constructor(
    private readonly redis: Redis,
    private readonly timeoutMs: number,
  ) {
    this.maxIdleMs = timeoutMs;
  }

  /** Keeps the socket open for `timeoutMs` from now, unless it has been silent for twice that long. */
  extendDeadline(): void {
    if (this.idleMs <= 2 * this.timeoutMs) this.maxIdleMs = this.idleMs + this.timeoutMs;
  }

  cancel(): void {
    clearInterval(this.timer);
  }

  private checkSocket(): void {
    const { commandQueue, stream } = this.redis;
    if (commandQueue.length > 0 && stream.bytesRead === this.bytesRead) {
      if ((this.idleMs += CHECK_INTERVAL_MS) < this.maxIdleMs) return;
      stream.destroy(new Error(`the socket read timed out after ${this.idleMs} ms`));
    }
    if (commandQueue.length > 0) this.bytesRead = stream.bytesRead;
    this.idleMs = 0;
    this.maxIdleMs = this.timeoutMs;
  }
}
