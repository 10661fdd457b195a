// Keeps a copy of a table in memory. It is within 1 s of the store, and stays as it is while the store is down.
import { computeDigest } from '../keys';
import { MAX_PAGE_READS } from '../protocol/constants';
import { buildCommand, runCommand, StoreUnavailableError } from './command';
import { decodeEntry, type EncodedEntry, type StoreTable, type TableEntry } from './store-table';

const POLL_INTERVAL_MS = 400;

/** A replaced entry is deleted before its replacement is added. Entries may have expired. */
export interface MirrorObserver<Value> {
  onAdd(entry: TableEntry<Value>): void;
  onDelete(entry: TableEntry<Value>): void;
}

type ChangesReply<Value> =
  [changeNumber: number, timeMs: number, hasMore: boolean, [number, EncodedEntry<Value> | null][]] | null;

export class TableMirror<Value> {
  private readonly entriesBySlot: (TableEntry<Value> | undefined)[] = [];
  private readonly entriesByDigest = new Map<string, TableEntry<Value>>();
  /** The last change that the copy includes. Undefined until the table has been read once. */
  private cursor: { change_number: number; change_time: number } | undefined;
  private queue: Promise<unknown> = Promise.resolve();
  private timer: NodeJS.Timeout | undefined;
  private isStopped = false;

  constructor(
    readonly table: StoreTable<Value>,
    private readonly observer?: MirrorObserver<Value>,
  ) {}

  /** Undefined if the entry is absent or has expired. */
  getValue(id: string): Value | undefined {
    const entry = this.entriesByDigest.get(computeDigest(id));
    return entry && entry.expiresMs > this.table.store.getTimeMs() ? entry.value : undefined;
  }

  /** Includes expired entries. */
  listEntries(): Iterable<TableEntry<Value>> {
    return this.entriesByDigest.values();
  }

  /** Resolves after the first attempt to read the table, and keeps polling. */
  async startPolling(): Promise<void> {
    await this.synchronizeEntries();
    if (!this.isStopped) this.timer = setTimeout(() => void this.startPolling(), POLL_INTERVAL_MS).unref();
  }

  stopPolling(): void {
    this.isStopped = true;
    clearTimeout(this.timer);
  }

  /** Reads the changes made before this call. Resolves to false if the store failed. */
  synchronizeEntries(): Promise<boolean> {
    const result = this.queue
      .then(() => this.applyChanges())
      .then(
        () => true,
        (error: unknown) => {
          // A corrupt entry must not end the process.
          if (!(error instanceof StoreUnavailableError)) process.emitWarning(error as Error);
          return false;
        },
      );
    return (this.queue = result);
  }

  private async applyChanges(): Promise<void> {
    if (!this.cursor) await this.readAllEntries();
    for (let hasMore = true; hasMore;) {
      const command = buildCommand(this.table.buildTableCommand('read_changes', this.cursor));
      const reply = await runCommand<ChangesReply<Value>>(this.table.store, command);
      if (!reply) return this.readAllEntries();
      for (const [slot, entry] of reply[3]) this.setSlot(slot, entry ? decodeEntry(entry) : undefined);
      this.cursor = { change_number: reply[0], change_time: reply[1] };
      hasMore = reply[2];
    }
  }

  /** Replaces the copy one page at a time, so that it stays in force and no step blocks the event loop. */
  private async readAllEntries(): Promise<void> {
    let cursor: typeof this.cursor;
    for (let slot = 0, isComplete = false; !isComplete;) {
      const page = await this.table.readPage(slot, MAX_PAGE_READS);
      cursor ??= { change_number: page.changeNumber, change_time: page.changeTimeMs };
      isComplete = page.lastSlot >= page.slotCount;
      const entries = new Map(page.entries.map((entry) => [entry.slot, entry]));
      const lastSlot = isComplete ? Math.max(page.lastSlot, this.entriesBySlot.length - 1) : page.lastSlot;
      while (slot < lastSlot) this.setSlot(++slot, entries.get(slot));
    }
    this.cursor = cursor;
  }

  private setSlot(slot: number, entry: TableEntry<Value> | undefined): void {
    this.deleteEntry(this.entriesBySlot[slot]);
    if (entry) this.deleteEntry(this.entriesByDigest.get(entry.idDigest));
    this.entriesBySlot[slot] = entry;
    if (!entry) return;
    this.entriesByDigest.set(entry.idDigest, entry);
    this.observer?.onAdd(entry);
  }

  private deleteEntry(entry: TableEntry<Value> | undefined): void {
    if (!entry) return;
    this.entriesBySlot[entry.slot] = undefined;
    this.entriesByDigest.delete(entry.idDigest);
    this.observer?.onDelete(entry);
  }
}
