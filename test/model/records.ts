// A record is one subject's usage under one rule. Each algorithm has a record class with these members:
//
//   expiryMs                                      the time from which the record's usage is 0
//   getUsage(timeMs, quota)                       a Fraction that never increases with `timeMs`
//   chargeAmount(amount, timeMs, quota)           returns the entry that `refundEntry` takes
//   refundEntry(entry, amount, timeMs, quota)     subtracts `amount` from one entry
//   creditAmount(amount, timeMs, quota)           subtracts `amount` from any entries (not for concurrency)
import { findFirstInteger } from './binary-search';
import { DAY_MS, findPeriodEndMs } from './calendar';
import { getMaxFraction, getMinFraction, toFraction } from './fraction';

const MAX_DEBT_MS = 366 * DAY_MS;

const computeRefill = (elapsedMs, { limit, windowMs }) =>
  toFraction(elapsedMs).multiply(limit).divide(windowMs);

/** Subtracts up to `amount` from `entry`, and returns the amount that was subtracted. */
function subtractAmount(entry, amount) {
  const subtractedAmount = Math.min(entry.amount, amount);
  entry.amount -= subtractedAmount;
  return subtractedAmount;
}

class TokenBucketRecord {
  expiryMs = 0;
  /** The usage at `lastWriteMs`. */
  usage = toFraction(0);
  lastWriteMs = 0;

  getUsage(timeMs, quota) {
    return getMaxFraction(0, this.usage.subtract(computeRefill(timeMs - this.lastWriteMs, quota)));
  }

  chargeAmount(amount, timeMs, quota) {
    const currentUsage = this.getUsage(timeMs, quota);
    const roundedUsage = currentUsage.ceil();
    const maxUsage = Math.max(roundedUsage, computeRefill(MAX_DEBT_MS, quota).floor());
    this.usage = currentUsage.add(Math.min(amount, maxUsage - roundedUsage));
    this.lastWriteMs = timeMs;
    const refillMs = this.usage.multiply(quota.windowMs).divide(quota.limit).ceil();
    this.expiryMs = Math.max(this.expiryMs, timeMs + Math.min(refillMs, MAX_DEBT_MS));
    return { amount, timeMs };
  }

  refundEntry(entry, amount, timeMs, quota) {
    const unrefilledAmount = toFraction(entry.amount).subtract(computeRefill(timeMs - entry.timeMs, quota));
    this.creditAmount(getMinFraction(amount, getMaxFraction(0, unrefilledAmount)), timeMs, quota);
  }

  creditAmount(amount, timeMs, quota) {
    this.usage = getMaxFraction(0, this.getUsage(timeMs, quota).subtract(amount));
    this.lastWriteMs = timeMs;
  }
}

class SlidingLogRecord {
  expiryMs = 0;
  entries = [];
  /** Element n is the total amount of the first n entries, so that `getUsage` is fast on a long log. */
  prefixSums = [0n];

  findFirstUnexpiredIndex(timeMs) {
    return findFirstInteger(0, this.entries.length, (index) => this.entries[index].expiryMs > timeMs);
  }

  getUsage(timeMs) {
    return toFraction(this.prefixSums.at(-1) - this.prefixSums[this.findFirstUnexpiredIndex(timeMs)]);
  }

  /** Charges of the same time share an entry. This is observable only by a credit and then a refund. */
  chargeAmount(amount, timeMs, { windowMs }) {
    if (this.entries.at(-1)?.expiryMs !== timeMs + windowMs) {
      this.entries.push({ amount: 0, expiryMs: timeMs + windowMs });
      this.prefixSums.push(this.prefixSums.at(-1));
    }
    const entry = this.entries.at(-1);
    entry.amount += amount;
    this.prefixSums[this.entries.length] += BigInt(amount);
    this.expiryMs = entry.expiryMs;
    return entry;
  }

  refundEntry(entry, amount, timeMs) {
    if (entry.expiryMs > timeMs) this.subtractFromEntries([entry], amount);
  }

  creditAmount(amount, timeMs) {
    this.subtractFromEntries(this.entries.slice(this.findFirstUnexpiredIndex(timeMs)), amount);
  }

  /** Subtracts a total of up to `amount`, starting with the first of `entries`. */
  subtractFromEntries(entries, amount) {
    for (const entry of entries) amount -= subtractAmount(entry, amount);
    let sum = 0n;
    this.prefixSums = [sum, ...this.entries.map((entry) => (sum += BigInt(entry.amount)))];
  }
}

class SlidingWindowRecord {
  expiryMs = 0;
  windowByStartMs = new Map();

  getActiveWindows(timeMs, { windowMs }) {
    const startMs = timeMs - (timeMs % windowMs);
    const currentWindow = this.windowByStartMs.get(startMs) ?? { amount: 0 };
    const previousWindow = this.windowByStartMs.get(startMs - windowMs) ?? { amount: 0 };
    return { startMs, currentWindow, previousWindow };
  }

  getUsage(timeMs, quota) {
    const { startMs, currentWindow, previousWindow } = this.getActiveWindows(timeMs, quota);
    const overlapMs = startMs + quota.windowMs - timeMs;
    const previousUsage = toFraction(previousWindow.amount).multiply(overlapMs).divide(quota.windowMs);
    return previousUsage.add(currentWindow.amount);
  }

  chargeAmount(amount, timeMs, quota) {
    const { startMs, currentWindow } = this.getActiveWindows(timeMs, quota);
    currentWindow.amount += amount;
    this.windowByStartMs.set(startMs, currentWindow);
    this.expiryMs = startMs + 2 * quota.windowMs;
    return currentWindow;
  }

  refundEntry(entry, amount) {
    subtractAmount(entry, amount);
  }

  creditAmount(amount, timeMs, quota) {
    const { currentWindow, previousWindow } = this.getActiveWindows(timeMs, quota);
    subtractAmount(previousWindow, amount - subtractAmount(currentWindow, amount));
  }
}

function computeWindowEndMs(timeMs, { align, calendar, windowMs }) {
  if (calendar) return findPeriodEndMs(timeMs, calendar.window, calendar.timezone);
  return timeMs + windowMs - (align === 'clock' ? timeMs % windowMs : 0);
}

class FixedWindowRecord {
  expiryMs = 0;
  amount = 0;

  getUsage() {
    return toFraction(this.amount);
  }

  chargeAmount(amount, timeMs, quota) {
    this.expiryMs ||= computeWindowEndMs(timeMs, quota);
    this.amount += amount;
    return this;
  }

  refundEntry(entry, amount) {
    this.creditAmount(amount);
  }

  creditAmount(amount) {
    subtractAmount(this, amount);
  }
}

class ConcurrencyRecord {
  expiryMs = 0;
  slots = [];

  getUsage(timeMs) {
    return toFraction(this.slots.reduce((sum, slot) => sum + (slot.expiryMs > timeMs ? slot.amount : 0), 0));
  }

  chargeAmount(amount, timeMs, quota) {
    const slot = { amount };
    this.slots.push(slot);
    this.renewLease(slot, timeMs, quota);
    return slot;
  }

  renewLease(slot, timeMs, { windowMs }) {
    slot.expiryMs = timeMs + windowMs;
    this.expiryMs = slot.expiryMs;
  }

  refundEntry(slot, amount) {
    subtractAmount(slot, amount);
  }
}

export const RECORD_CLASS_BY_ALGORITHM = {
  token_bucket: TokenBucketRecord,
  sliding_log: SlidingLogRecord,
  sliding_window: SlidingWindowRecord,
  fixed_window: FixedWindowRecord,
  concurrency: ConcurrencyRecord,
};
