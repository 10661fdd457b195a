// Measures each subject's peak usage: its highest usage in any interval of `windowMs`.
import { Distribution } from './distribution';
import { UsageQueue, type SubjectUsage } from './usage-queue';

/**
 * From this subject count, subjects with no entry in the window are evicted. An evicted subject that returns
 * is counted again.
 */
const MIN_EVICTION_THRESHOLD = 50_000;
/** From this entry count, a subject's calls within 1/MAX_EXACT_ENTRIES of a window share one entry. */
const MAX_EXACT_ENTRIES = 1000;

interface MeteredSubject extends SubjectUsage {
  peak: number;
}

export interface PeakUsage {
  subjectCount: number;
  p50: number;
  p99: number;
  max: number;
}

export class PeakMeter {
  private readonly subjects = new Map<string, MeteredSubject>();
  private readonly queue = new UsageQueue<MeteredSubject>();
  private readonly peakDistribution = new Distribution();
  private evictionThreshold = MIN_EVICTION_THRESHOLD;
  private maxExpiryMs = -Infinity;

  constructor(private readonly windowMs: number) {}

  /** Returns the index of the entry, for `adjustEntry`. */
  addUsage(subjectKey: string, amount: number, timeMs: number): number {
    const { queue } = this;
    queue.expireEntries(timeMs);
    const subject = this.subjects.get(subjectKey) ?? this.createSubject(subjectKey);
    const expiryMs = timeMs + this.windowMs;
    const mergeToleranceMs = subject.entryCount < MAX_EXACT_ENTRIES ? 0 : this.windowMs / MAX_EXACT_ENTRIES;
    // This usual case avoids reading the subject's newest entry, which is rarely in the CPU cache.
    const isLaterThanAllEntries = mergeToleranceMs === 0 && expiryMs > this.maxExpiryMs;
    if (
      isLaterThanAllEntries ||
      subject.entryCount === 0 ||
      expiryMs - queue.getExpiryMs(subject.newestEntryIndex) > mergeToleranceMs
    ) {
      queue.appendEntry(subject, expiryMs, amount);
      this.maxExpiryMs = Math.max(this.maxExpiryMs, expiryMs);
    } else queue.adjustEntry(subject.newestEntryIndex, amount);
    subject.peak = Math.max(subject.peak, subject.used);
    return subject.newestEntryIndex;
  }

  /** Adds `delta` to the entry's amount. Returns false, with no change, if the entry has expired. */
  adjustEntry(entryIndex: number, delta: number, timeMs: number): boolean {
    this.queue.expireEntries(timeMs);
    const subject = this.queue.adjustEntry(entryIndex, delta);
    if (subject) subject.peak = Math.max(subject.peak, subject.used);
    return subject !== undefined;
  }

  computePeakUsage(): PeakUsage {
    const { peakDistribution } = this;
    this.queue.expireEntries(Infinity);
    this.evictIdleSubjects();
    return {
      subjectCount: peakDistribution.sampleCount,
      p50: peakDistribution.getPercentile(50),
      p99: peakDistribution.getPercentile(99),
      max: peakDistribution.max,
    };
  }

  private createSubject(subjectKey: string): MeteredSubject {
    if (this.subjects.size >= this.evictionThreshold) this.evictIdleSubjects();
    const subject = { used: 0, peak: 0, entryCount: 0, newestEntryIndex: 0 };
    this.subjects.set(subjectKey, subject);
    return subject;
  }

  private evictIdleSubjects(): void {
    for (const [subjectKey, { entryCount, peak }] of this.subjects) {
      if (entryCount > 0) continue;
      this.peakDistribution.addSample(peak);
      this.subjects.delete(subjectKey);
    }
    this.evictionThreshold = Math.max(MIN_EVICTION_THRESHOLD, this.subjects.size * 2);
  }
}
