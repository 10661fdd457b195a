import { findFirstInteger } from './binary-search';
import { getMaxFraction, toFraction } from './fraction';
import { RECORD_CLASS_BY_ALGORITHM } from './records';

const MAX_USAGE = 2 ** 48 - 1;

/** Unlike `structuredClone`, this preserves prototypes. */
function cloneDeep(value) {
  if (typeof value !== 'object') return value;
  if (Array.isArray(value)) return value.map(cloneDeep);
  if (value instanceof Map) return new Map(cloneDeep([...value]));
  const properties = Object.fromEntries(cloneDeep(Object.entries(value)));
  return Object.setPrototypeOf(properties, Object.getPrototypeOf(value));
}

/** One subject's allowance under one rule and quota. It is a view: all state is stored in `subject`. */
export class Allowance {
  constructor({ rule, quota, subject, model }) {
    Object.assign(this, { rule, quota, subject, model });
  }

  /** The clock's time, or the time of the subject's last write if the clock has moved back behind it. */
  get timeMs() {
    const [{ now }, { lastWriteMs }] = [this.model.clock, this.subject];
    return now > lastWriteMs ? now : lastWriteMs;
  }

  get record() {
    const record = this.subject.records.get(this.rule.identity);
    return record?.expiryMs > this.timeMs ? record : undefined;
  }

  /** A reset is retained until the record that it deleted would have expired. */
  get lastReset() {
    const reset = this.subject.resets.get(this.rule.identity);
    return reset?.expiryMs > this.timeMs ? reset : undefined;
  }

  getUsage(timeMs) {
    const { record, quota } = this;
    return record?.expiryMs > timeMs && quota.limit > 0 ? record.getUsage(timeMs, quota) : toFraction(0);
  }

  hasCapacity(amount, timeMs = this.timeMs) {
    return !this.getUsage(timeMs).add(amount).isGreaterThan(this.quota.capacity);
  }

  /** Uses binary search over time, so that the model shares no formula with the limiter. */
  computeMsUntil(predicate) {
    if (predicate(this.timeMs)) return 0;
    return findFirstInteger(this.timeMs, this.record.expiryMs, predicate) - this.model.clock.now;
  }

  /** Returns Infinity if `amount` exceeds the capacity. */
  computeWaitMs(amount) {
    if (amount > this.quota.capacity) return Infinity;
    return this.computeMsUntil((timeMs) => this.hasCapacity(amount, timeMs));
  }

  getStatus() {
    const { capacity } = this.quota;
    return {
      limit: capacity,
      remaining: getMaxFraction(0, toFraction(capacity).subtract(this.getUsage(this.timeMs))).floor(),
      resetAfterMs: this.computeMsUntil((timeMs) => !this.getUsage(timeMs).isGreaterThan(0)),
    };
  }

  /** Returns the charge, which `refundCharge` takes, or undefined if nothing was charged. */
  chargeAmount(amount) {
    if (amount === 0 || this.quota.limit === 0) return undefined;
    const record = this.record ?? new RECORD_CLASS_BY_ALGORITHM[this.rule.algorithm]();
    const clampedAmount = Math.min(amount, MAX_USAGE - this.getUsage(this.timeMs).ceil());
    const entry = record.chargeAmount(clampedAmount, this.timeMs, this.quota);
    this.subject.records.set(this.rule.identity, record);
    this.updateLastWriteTime();
    return { record, entry, lastReset: this.lastReset };
  }

  refundCharge({ record, entry, lastReset }, amount) {
    if (!this.record || (this.lastReset && this.lastReset !== lastReset)) return;
    if (record === this.record) record.refundEntry(entry, amount, this.timeMs, this.quota);
    // The charged record has expired. Nothing is refunded, but the current record is still written.
    else this.record.refundEntry({ amount: 0, timeMs: this.timeMs }, 0, this.timeMs, this.quota);
    this.updateLastWriteTime();
  }

  creditAmount(amount) {
    if (amount === 0 || !this.record) return;
    this.record.creditAmount(amount, this.timeMs, this.quota);
    this.updateLastWriteTime();
  }

  isLeaseActive({ record, entry }) {
    return record === this.record && entry.expiryMs > this.timeMs;
  }

  renewLease({ record, entry }) {
    record.renewLease(entry, this.timeMs, this.quota);
    this.updateLastWriteTime();
  }

  resetUsage() {
    if (!this.record) return;
    const expiryMs = Math.max(this.record.expiryMs, this.lastReset?.expiryMs ?? 0);
    this.subject.resets.set(this.rule.identity, { expiryMs });
    this.subject.records.delete(this.rule.identity);
    this.updateLastWriteTime();
  }

  /** Returns a copy that can be charged without changing `subject`. */
  cloneForDryRun() {
    const records = new Map(this.record && [[this.rule.identity, cloneDeep(this.record)]]);
    return new Allowance({ ...this, quota: this.quota, subject: { ...this.subject, records } });
  }

  updateLastWriteTime() {
    this.subject.lastWriteMs = this.timeMs;
  }
}
