// What the fallback store has counted and the store has not. It holds only plain data, because with `--workers` it is
// in the primary, beside the fallback store's keys.
import { LRUCache } from 'lru-cache';
import { DEFAULT_MAX_KEYS } from '../store/embedded/embedded-store';
import type { Check, Operation } from '../store/types';
import { getAllowanceKey } from './group-member';

/** One batch is in flight at a time, so that a write-back does not delay calls and its writes keep their order. */
const BATCH_SIZE = 128;
/** Only a worker that has exited holds the lock for longer. */
const LOCK_TIMEOUT_MS = 10_000;

/** `check.amount` is negative for a refund. */
export interface UsageWrite {
  readonly kind: 'usage';
  readonly shard: number | undefined;
  readonly check: Check;
}

/** The idempotency record of a call, with the usage to cancel if the store has charged a retry of that call. */
export interface RequestWrite {
  readonly kind: 'request';
  readonly shard: number | undefined;
  readonly idempotency: NonNullable<Operation['idempotency']>;
  readonly result: NonNullable<Operation['restoredRecord']>['result'];
  /** Local epoch time. */
  readonly expiresMs: number;
  readonly refunds: readonly UsageWrite[];
  readonly receipt: string;
}

/** The slots of a local receipt, which the store is to hold or to release. */
export interface SlotWrite {
  readonly kind: 'slots';
  readonly shard: number | undefined;
  readonly receipt: string;
  readonly checks: readonly Check[];
}

export type Write = UsageWrite | RequestWrite | SlotWrite;

export type LedgerChange =
  | Write
  /** The store has confirmed `usage`, or has not run a refund. */
  | { readonly kind: 'confirm'; readonly usage: UsageWrite }
  | { readonly kind: 'renew' | 'settle'; readonly receipt: string }
  /** A call was undone. It stays charged if its idempotency record has been written, because a retry replays that. */
  | { readonly kind: 'undo'; readonly requestDigest?: string; readonly refunds: readonly UsageWrite[] }
  | { readonly kind: 'unlock'; readonly hasFailed: boolean };

/** The methods that cross the process boundary. */
export interface Ledger {
  applyChanges(changes: readonly LedgerChange[]): void;
  takeWrites(): Write[] | undefined | Promise<Write[] | undefined>;
}

interface UsageEntry {
  readonly key: string;
  write: UsageWrite;
  /** The local charges minus the local refunds that have not been sent to the store. */
  pendingAmount: number;
  /** The confirmed charges, which bound a later refund. */
  writtenAmount: number;
}

interface SlotEntry {
  readonly write: SlotWrite;
  isSent: boolean;
  /** When the client acquired, last renewed or settled the slots. */
  renewedMs: number;
}

export const replaceAmount = (write: UsageWrite, amount: number): UsageWrite => ({
  ...write,
  check: { ...write.check, amount },
});

/** Unlike `max`, `maxSize` allocates nothing in advance. */
const createCache = <Value extends object>(pendingKeys: Set<string>) =>
  new LRUCache<string, Value>({
    maxSize: DEFAULT_MAX_KEYS,
    sizeCalculation: () => 1,
    dispose: (_value, key) => pendingKeys.delete(key),
  });

function takeKeys(keys: Set<string>): string[] {
  const takenKeys: string[] = [];
  for (const key of keys) {
    if (takenKeys.length === BATCH_SIZE) break;
    keys.delete(key);
    takenKeys.push(key);
  }
  return takenKeys;
}

export class WriteBackLedger implements Ledger {
  private readonly pendingUsageKeys = new Set<string>();
  private readonly usages = createCache<UsageEntry>(this.pendingUsageKeys);
  private readonly pendingReceipts = new Set<string>();
  private readonly slots = createCache<SlotEntry>(this.pendingReceipts);
  /** By digest, oldest first. The fallback store has a key for each, which bounds their number. */
  private readonly requests = new Map<string, RequestWrite>();
  private lockExpiryMs = 0;
  private hasLastBatchFailed = false;

  applyChanges(changes: readonly LedgerChange[]): void {
    for (const change of changes) this.applyChange(change);
  }

  /** Undefined if nothing is pending, and empty while it is locked. Any other result locks it until `unlock`. */
  takeWrites(): Write[] | undefined {
    if (performance.now() < this.lockExpiryMs) return [];
    // Requests are first, because one that the store has charged cancels its usage and slots. But a store
    // that accepts no new key can still be charged.
    const writes: Write[] = this.takeRequests();
    if (writes.length === 0 || this.hasLastBatchFailed) {
      writes.push(...takeKeys(this.pendingUsageKeys).map((key) => this.takeUsage(key)));
      writes.push(...this.takeSlots());
    }
    if (writes.length === 0) return undefined;
    this.lockExpiryMs = performance.now() + LOCK_TIMEOUT_MS;
    return writes;
  }

  private applyChange(change: LedgerChange): void {
    switch (change.kind) {
      case 'usage': {
        const entry = this.getUsageEntry(change);
        // Retaining every call's write would move it to the old generation.
        if (entry.write.check.quota !== change.check.quota) entry.write = change;
        entry.pendingAmount += change.check.amount;
        this.pendingUsageKeys.add(entry.key);
        break;
      }
      case 'confirm':
        this.getUsageEntry(change.usage).writtenAmount += Math.abs(change.usage.check.amount);
        break;
      case 'request':
        this.deleteExpiredRequests();
        this.requests.set(change.idempotency.digest, change);
        break;
      case 'slots':
        if (!this.slots.has(change.receipt))
          this.slots.set(change.receipt, { write: change, isSent: false, renewedMs: Date.now() });
        this.pendingReceipts.add(change.receipt);
        break;
      case 'renew':
      case 'settle': {
        const entry = this.slots.get(change.receipt);
        if (!entry) break;
        entry.renewedMs = Date.now();
        if (entry.isSent || change.kind === 'renew') this.pendingReceipts.add(change.receipt);
        else this.slots.delete(change.receipt);
        break;
      }
      case 'undo':
        if (!change.requestDigest || this.requests.delete(change.requestDigest))
          this.applyChanges(change.refunds);
        break;
      case 'unlock':
        this.lockExpiryMs = 0;
        this.hasLastBatchFailed = change.hasFailed;
    }
  }

  private getUsageEntry(write: UsageWrite): UsageEntry {
    const key = `${write.shard} ${getAllowanceKey(write.check)}`;
    let entry = this.usages.get(key);
    if (!entry) this.usages.set(key, (entry = { key, write, pendingAmount: 0, writtenAmount: 0 }));
    return entry;
  }

  private takeUsage(key: string): UsageWrite {
    const entry = this.usages.peek(key)!;
    const amount = Math.max(-entry.writtenAmount, entry.pendingAmount);
    entry.pendingAmount = 0;
    entry.writtenAmount += Math.min(amount, 0);
    return replaceAmount(entry.write, amount);
  }

  /** Each attempt renews the local leases, so attempts end when the client's own lease would have expired. */
  private takeSlots(): SlotWrite[] {
    const writes: SlotWrite[] = [];
    for (const receipt of this.pendingReceipts) {
      const entry = this.slots.peek(receipt)!;
      this.pendingReceipts.delete(receipt);
      entry.isSent = true;
      const ageMs = Date.now() - entry.renewedMs;
      const isActive = entry.write.checks.some(({ quota }) => quota.window.ms > ageMs);
      if (isActive && writes.push(entry.write) === BATCH_SIZE) break;
    }
    return writes;
  }

  private takeRequests(): RequestWrite[] {
    this.deleteExpiredRequests();
    const writes: RequestWrite[] = [];
    for (const [digest, write] of this.requests) {
      this.requests.delete(digest);
      if (writes.push(write) === BATCH_SIZE) break;
    }
    return writes;
  }

  private deleteExpiredRequests(): void {
    const nowMs = Date.now();
    for (const [digest, { expiresMs }] of this.requests) {
      if (expiresMs > nowMs) return;
      this.requests.delete(digest);
    }
  }
}
