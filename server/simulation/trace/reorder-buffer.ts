import { TraceError, type TraceEvent } from './types';

export const MAX_BUFFERED_ROWS = 100_000;
const MAX_BUFFERED_CHARACTERS = 32 * 1024 * 1024;
/**
 * Fractions of the two limits above. The gap is small, so that events are released often and the store stays
 * busy while the trace is read.
 */
const [LOW_WATERMARK, HIGH_WATERMARK] = [0.5, 0.51];

/**
 * Sorts events by time in bounded memory. It first fills to its limit; from then on it releases the earliest
 * events down to LOW_WATERMARK whenever it exceeds HIGH_WATERMARK.
 */
export class ReorderBuffer {
  /** Number of rows that followed a row with a later time. */
  outOfOrderRowCount = 0;
  private events: TraceEvent[] = [];
  private bufferedCharacterCount = 0;
  private isSorted = true;
  private latestMs = -Infinity;
  private lastReleasedEvent: TraceEvent | undefined;

  /** True if a later event has already been released. */
  isTooLate({ timeMs }: TraceEvent): boolean {
    return timeMs < (this.lastReleasedEvent?.timeMs ?? -Infinity);
  }

  /** Returns the events that this call releases, if any, in time order. */
  addEvent(event: TraceEvent, characterCount: number): TraceEvent[] | undefined {
    if (event.kind === 'clock_back') {
      const earlierEvents = this.flushEvents();
      this.latestMs = event.timeMs;
      this.lastReleasedEvent = undefined;
      return earlierEvents;
    }
    if (this.isTooLate(event)) {
      const cause = `this row is earlier than line ${this.lastReleasedEvent!.line}, which has already been replayed`;
      throw new TraceError(event.line, `${cause}; sort the trace by time, oldest first`);
    }
    if (event.timeMs < this.latestMs) {
      this.outOfOrderRowCount++;
      this.isSorted = false;
    }
    this.latestMs = Math.max(this.latestMs, event.timeMs);
    this.events.push(event);
    this.bufferedCharacterCount += characterCount;
    const fillRatio = Math.max(
      this.events.length / MAX_BUFFERED_ROWS,
      this.bufferedCharacterCount / MAX_BUFFERED_CHARACTERS,
    );
    return fillRatio > (this.lastReleasedEvent ? HIGH_WATERMARK : 1)
      ? this.releaseEarliest(1 - LOW_WATERMARK / fillRatio)
      : undefined;
  }

  flushEvents(): TraceEvent[] {
    return this.releaseEarliest(1);
  }

  private releaseEarliest(fraction: number): TraceEvent[] {
    if (!this.isSorted) this.events.sort((a, b) => a.timeMs - b.timeMs);
    this.isSorted = true;
    const releasedEvents = this.events.splice(0, Math.ceil(this.events.length * fraction));
    this.bufferedCharacterCount *= 1 - fraction;
    this.lastReleasedEvent = releasedEvents.at(-1);
    return releasedEvents;
  }
}
