// A named table in the store, from ids to JSON values with an optional expiry. See docs/format.md.
import { computeDigest } from '../keys';
import { MAX_PAGE_READS, NO_EXPIRY } from '../protocol/constants';
import type { Command, Operation, Store } from '../types';
import { buildCommand, runCommand, runCommands } from './command';

const SWEEP_SLOT_COUNT = MAX_PAGE_READS / 2;
/** Bounds the time for which one caller's changes delay decisions. */
const MAX_CONCURRENT_CHANGES = 128;

export interface TableDefinition {
  readonly name: string;
  /** Per shard. */
  readonly maxEntryCount: number;
  /** True if the table records its changes for a `TableMirror`. */
  readonly isMirrored: boolean;
}

/** The part of an audit event that the store does not add. */
export interface AuditDescription {
  readonly action: string;
  readonly rule?: string;
  readonly subject: Readonly<Record<string, string>>;
  readonly note?: string;
}

export interface NewEntry<Value> {
  readonly id: string;
  readonly value: Value;
  /** Epoch time on the store's clock. Infinity by default. */
  readonly expiresMs?: number;
  /** An integer below 2^48, by which `listEntries` can filter. */
  readonly group?: number;
}

export interface TableEntry<Value> {
  readonly slot: number;
  /** `computeDigest` of the id, which is not stored. */
  readonly idDigest: string;
  readonly expiresMs: number;
  readonly value: Value;
}

export interface TableChange<Value> {
  readonly status: 'changed' | 'unchanged' | 'full' | 'subject_full';
  readonly previous: TableEntry<Value> | undefined;
}

export type EncodedEntry<Value> = [slot: number, idDigest: string, expiry: number, value: Value];

const encodeExpiry = (expiresMs = Infinity): number => Math.min(expiresMs, NO_EXPIRY);
export const decodeExpiry = (expiry: number): number => (expiry === NO_EXPIRY ? Infinity : expiry);

export const decodeEntry = <Value>([
  slot,
  idDigest,
  expiry,
  value,
]: EncodedEntry<Value>): TableEntry<Value> => ({
  slot,
  idDigest,
  expiresMs: decodeExpiry(expiry),
  value,
});

/** Every asynchronous method rejects with a StoreUnavailableError if the store fails. */
export class StoreTable<Value> {
  constructor(
    readonly store: Store,
    private readonly definition: TableDefinition,
  ) {}

  /** With `audit`, a change is added to the audit list in the same atomic step. */
  async putEntry(entry: NewEntry<Value>, audit?: AuditDescription): Promise<TableChange<Value>> {
    return (await this.runChanges([buildCommand(this.buildPutCommand('put_entry', entry, audit))]))[0]!;
  }

  async deleteEntry(id: string, audit?: AuditDescription): Promise<TableChange<Value>> {
    return (await this.runChanges([buildCommand(this.buildEntryCommand('delete_entry', id, audit))]))[0]!;
  }

  /** Up to `count` unexpired entries after `slot`, which is 0 at first. `nextSlot` is undefined at the end. */
  async listEntries(
    slot: number,
    count: number,
    { shard, group }: { shard?: number; group?: number } = {},
  ): Promise<{ entries: TableEntry<Value>[]; nextSlot: number | undefined }> {
    const entries: TableEntry<Value>[] = [];
    let nextSlot: number | undefined = slot;
    while (nextSlot !== undefined && entries.length < count) {
      const page = await this.readPage(nextSlot, count - entries.length, shard, group);
      entries.push(...page.entries);
      nextSlot = page.lastSlot < page.slotCount ? page.lastSlot : undefined;
    }
    return { entries, nextSlot };
  }

  /** One script call, which examines a bounded number of slots. */
  async readPage(slot: number, count: number, shard?: number, group = -1) {
    const [lastSlot, slotCount, changeNumber, changeTimeMs, entries] = await runCommand<
      [number, number, number, number, EncodedEntry<Value>[]]
    >(this.store, buildCommand(this.buildTableCommand('read_entries', { slot, count, group }), shard));
    return { lastSlot, slotCount, changeNumber, changeTimeMs, entries: entries.map(decodeEntry) };
  }

  /** Object spread is several times slower than `Object.assign`, and an import builds a command for each row. */
  buildTableCommand(name: string, ...fieldSets: (Command['fields'] | undefined)[]): Command {
    const fields = { name, is_mirrored: Number(this.definition.isMirrored) };
    Object.assign(fields, ...fieldSets);
    return { table: this.definition.name, fields };
  }

  buildEntryCommand(
    name: string,
    id: string,
    audit?: AuditDescription,
    ...fieldSets: (Command['fields'] | undefined)[]
  ): Command {
    const description = audit ? JSON.stringify(audit) : '';
    return this.buildTableCommand(name, { id: computeDigest(id), description }, ...fieldSets);
  }

  buildPutCommand(
    name: string,
    entry: NewEntry<Value>,
    audit?: AuditDescription,
    fields?: Command['fields'],
  ): Command {
    const entryFields = {
      value: JSON.stringify(entry.value),
      expiry: encodeExpiry(entry.expiresMs),
      group: entry.group ?? 0,
      max_count: this.definition.maxEntryCount,
    };
    return this.buildEntryCommand(name, entry.id, audit, entryFields, fields);
  }

  /**
   * Runs commands that reply as lua/tables/changes.lua does. A full table is swept once, and they are retried.
   * `source` is read one step ahead, so a generator builds commands while the store runs the previous ones.
   */
  async runChanges(source: Iterable<Operation>): Promise<TableChange<Value>[]> {
    const operations: Operation[] = [];
    const changes: TableChange<Value>[] = [];
    const sweptShards = new Set<number | undefined>();
    let pendingStep = Promise.resolve<TableChange<Value>[]>([]);
    for (const operation of source) {
      if (operations.push(operation) % MAX_CONCURRENT_CHANGES > 0) continue;
      changes.push(...(await pendingStep));
      pendingStep = this.runChangesOnce(operations.slice(changes.length));
    }
    changes.push(...(await pendingStep));
    changes.push(...(await this.runChangesOnce(operations.slice(changes.length))));
    for (const [index, operation] of operations.entries()) {
      if (changes[index]!.status !== 'full') continue;
      if (!sweptShards.has(operation.shard)) await this.deleteExpiredEntries(operation.shard);
      sweptShards.add(operation.shard);
      changes[index] = (await this.runChangesOnce([operation]))[0]!;
    }
    return changes;
  }

  private async runChangesOnce(operations: readonly Operation[]): Promise<TableChange<Value>[]> {
    type Reply = [TableChange<Value>['status'], EncodedEntry<Value> | null];
    return (await runCommands<Reply>(this.store, operations)).map(([status, previous]) => ({
      status,
      previous: previous ? decodeEntry(previous) : undefined,
    }));
  }

  private async deleteExpiredEntries(shard: number | undefined): Promise<void> {
    for (let slot = 0, hasMore = true; hasMore; slot += SWEEP_SLOT_COUNT) {
      const command = this.buildTableCommand('sweep_entries', { slot, count: SWEEP_SLOT_COUNT });
      hasMore = await runCommand<boolean>(this.store, buildCommand(command, shard));
    }
  }
}
