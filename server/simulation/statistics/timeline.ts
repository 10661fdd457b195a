import { DAY_MS } from '../../rules/window';

export const MAX_BUCKETS = 120;

const WIDTHS_IN_SECONDS = [
  0.001, 0.01, 0.1, 0.5, 1, 5, 10, 30, 60, 300, 600, 1800, 3600, 10_800, 21_600, 43_200,
];
const WIDTHS_IN_DAYS = [1, 7, 28, 364, 1820, 9100];
/** Each width divides the next, so that buckets merge without being split. */
export const BUCKET_WIDTHS_MS = [
  ...WIDTHS_IN_SECONDS.map((seconds) => seconds * 1000),
  ...WIDTHS_IN_DAYS.map((days) => days * DAY_MS),
];

export interface TimeBucket {
  startMs: number;
  allowedCount: number;
  refusedCount: number;
}

/** Counts calls over time. The buckets widen whenever their number exceeds MAX_BUCKETS. */
export class Timeline {
  private widthIndex = 0;
  private buckets = new Map<number, TimeBucket>();

  recordCall(timeMs: number, outcome: 'allowed' | 'refused'): void {
    const bucket = getOrCreateBucket(this.buckets, timeMs, BUCKET_WIDTHS_MS[this.widthIndex]!);
    if (outcome === 'allowed') bucket.allowedCount++;
    else bucket.refusedCount++;
    while (this.buckets.size > MAX_BUCKETS)
      this.buckets = this.mergeBuckets(BUCKET_WIDTHS_MS[++this.widthIndex]!);
  }

  /** `bucketWidthMs` must be wide enough to cover the trace in at most MAX_BUCKETS buckets. */
  getBuckets(bucketWidthMs: number): TimeBucket[] {
    return [...this.mergeBuckets(bucketWidthMs).values()];
  }

  private mergeBuckets(bucketWidthMs: number): Map<number, TimeBucket> {
    const buckets = new Map<number, TimeBucket>();
    for (const { startMs, allowedCount, refusedCount } of this.buckets.values()) {
      const bucket = getOrCreateBucket(buckets, startMs, bucketWidthMs);
      bucket.allowedCount += allowedCount;
      bucket.refusedCount += refusedCount;
    }
    return buckets;
  }
}

function getOrCreateBucket(
  buckets: Map<number, TimeBucket>,
  timeMs: number,
  bucketWidthMs: number,
): TimeBucket {
  const bucketIndex = Math.floor(timeMs / bucketWidthMs);
  let bucket = buckets.get(bucketIndex);
  if (!bucket) {
    bucket = { startMs: bucketIndex * bucketWidthMs, allowedCount: 0, refusedCount: 0 };
    buckets.set(bucketIndex, bucket);
  }
  return bucket;
}
