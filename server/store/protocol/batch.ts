// Encodes the operations of one script call. constants.ts defines the layout.
import { ALERT_TABLE_NAME, type KeyBuilder } from '../keys';
import type { Check, Command, Operation, OperationResults } from '../types';
import { BatchAggregator } from './aggregator';
import { ALGORITHM_TRAITS } from './algorithm-traits';
import { encodeCommand } from './command-codec';
import { AGGREGATION_COMPLETE, AGGREGATION_NONE, AGGREGATION_PARTIAL, OPERATION_NAMES } from './constants';
import { FIXED_ARGUMENT_COUNT, UNDO_RECORD_ACTIONS } from './constants';
import { LimitConfigTable } from './limit-config-table';
import { computeChecksum, decodeReply } from './reply';
import { encodeRestoredRecord } from './restored-record';
import { encodeCompactArray, encodeEnum, encodeFloat64Array } from './wire-format';

/** Operations plus checks: 128 calls of three rules, which take Redis about 1 ms. */
export const TARGET_ENTRY_COUNT = 512;

/** Further rules of a call mostly share its subjects and cost less, so smaller batches would be mostly overhead. */
const MIN_OPERATION_COUNT = 64;
/** A batch grows to at most this multiple of `TARGET_ENTRY_COUNT` to reach `MIN_OPERATION_COUNT`. */
const MAX_GROWTH_FACTOR = 3;

/** A command takes Redis as long as this many more entries. */
const COMMAND_ENTRY_COUNT = 20;

/** Less than the shortest day, so the calendar boundaries of a batch's start time cover all of it. */
const MAX_SPAN_MS = 12 * 60 * 60 * 1000;

const hasMetadata = (operation: Operation): boolean =>
  (operation.receiptDigest ?? operation.idempotency ?? operation.hasStorageChecks) !== undefined;
const hasVersions = ({ versions }: Check): boolean => versions !== undefined;

/** Distinct key names, with 1-based indexes as in Lua. */
class KeyTable {
  readonly names: string[] = [];
  private readonly indexes = new Map<string, number>();

  getIndex(name: string): number {
    let index = this.indexes.get(name);
    if (index === undefined) this.indexes.set(name, (index = this.names.push(name)));
    return index;
  }
}

export class Batch {
  operationCount = 0;
  /** The operations that are commands. The batch metrics omit them, because replicas poll their tables. */
  commandCount = 0;
  private entryCount = 0;
  private readonly fields: number[] = [];
  private readonly configs: LimitConfigTable;
  private readonly subjectKeys: string[] = [];
  /** By shard, then by subject, so that a subject's key name is built once per batch. */
  private readonly subjectIndexes: Map<string, number>[] = [];
  private readonly ttlKeys = new KeyTable();
  private readonly pagesKeys = new KeyTable();
  /** By rule id, then by subject index, so that a pages key name is not hashed. */
  private pagesIndexes: Map<number, number[]> | undefined;
  private readonly payloads: (string | Buffer)[] = [];
  /** The ARGV index of each idempotency payload. Calls with equal arguments have equal payloads. */
  private payloadIndexes: Map<string, number> | undefined;
  private aggregator: BatchAggregator | undefined;
  /** A bit for each shard whose outbox is among the keys. */
  private outboxShardMask = 0;
  private sentSubjectDigests: Set<string> | undefined;
  private latestMs: number;
  /** The time that `advanceClock` has added since the last operation. */
  private elapsedMs = 0;

  constructor(
    private readonly keys: KeyBuilder,
    readonly nowMs: number,
  ) {
    this.configs = new LimitConfigTable(nowMs);
    this.latestMs = nowMs;
  }

  get isFull(): boolean {
    const { entryCount, operationCount } = this;
    const mayGrow = operationCount < MIN_OPERATION_COUNT && this.commandCount === 0;
    return (
      entryCount >= TARGET_ENTRY_COUNT * (mayGrow ? Math.min(operationCount || 1, MAX_GROWTH_FACTOR) : 1)
    );
  }

  /** Sets the virtual time of later operations (embedded build only). False if that needs a new batch. */
  advanceClock(timeMs: number): boolean {
    if (timeMs < this.latestMs || timeMs > this.nowMs + MAX_SPAN_MS) return false;
    this.elapsedMs += timeMs - this.latestMs;
    this.latestMs = timeMs;
    return true;
  }

  addOperation(operation: Operation): void {
    const { kind, checks, receiptDigest, idempotency, history } = operation;
    const { keys, ttlKeys } = this;
    const shard = keys.resolveShard(operation.shard);
    this.operationCount++;
    if (this.elapsedMs > 0 && this.addAdvanceOperation(shard, operation)) return;
    if (kind === 'read_subject') {
      this.addHeader(kind, 0, this.getSubjectIndex(shard, operation.subject!));
      return;
    }
    if (history) {
      const historyKey = ttlKeys.getIndex(keys.buildHistoryKey(shard, history.isCopy));
      this.addHeader('swap_history', 0, history.ttlMs, false, historyKey, this.addPayload(history.payload));
      return;
    }

    for (const check of checks) if (check.versions) this.addVersionOperation('import_usage', shard, check);
    if (operation.command) this.addCommandHeader(shard, operation.command, checks.length);
    else
      this.addHeader(
        kind === 'decide' && hasMetadata(operation) ? 'decide_with_metadata' : kind,
        checks.length,
        receiptDigest === undefined ? 0 : ttlKeys.getIndex(keys.buildReceiptKey(shard, receiptDigest)),
        operation.isReceiptOptional,
        idempotency && ttlKeys.getIndex(keys.buildIdempotencyKey(shard, idempotency.digest)),
        this.getPayloadIndex(operation),
      );
    for (const check of checks) this.addCheck(shard, check);
    // In reverse order, because each export pops the usage that its import pushed.
    for (let i = checks.length - 1; i >= 0; i--) {
      if (checks[i]!.versions) this.addVersionOperation('export_usage', shard, checks[i]!);
    }
  }

  /** `mayAggregate` changes only the work that the script does, never a result. */
  encodeRequest(
    mayAggregate = false,
    expiryMs = 0,
    shouldCheckMemory = false,
  ): { keys: string[]; args: (string | Buffer)[] } {
    const { subjectKeys, ttlKeys, configs, fields } = this;
    this.aggregator = undefined;
    if (mayAggregate && this.latestMs === this.nowMs) {
      const candidate = new BatchAggregator(fields, configs, subjectKeys.length);
      if (candidate.isBeneficial) this.aggregator = candidate;
    }
    const { aggregator } = this;
    const operations = encodeCompactArray(fields);
    const aggregates = encodeCompactArray(aggregator?.encodeAggregates() ?? []);
    const derivations = aggregator?.encodeDerivations();
    const payloads = derivations ? [...this.payloads, encodeFloat64Array(derivations)] : this.payloads;
    const header = [
      subjectKeys.length,
      ttlKeys.names.length,
      aggregator?.coversAllOperations
        ? AGGREGATION_COMPLETE
        : aggregator
          ? AGGREGATION_PARTIAL
          : AGGREGATION_NONE,
      operations.fieldBytes,
      aggregates.fieldBytes,
      expiryMs,
      Number(shouldCheckMemory),
      derivations ? FIXED_ARGUMENT_COUNT + payloads.length : 0,
      aggregator?.derivesReceipts ? 1 : 0,
    ].concat(aggregator?.sequentialKeys ?? []);
    return {
      keys: subjectKeys.concat(ttlKeys.names, this.pagesKeys.names),
      args: [
        encodeFloat64Array(header),
        operations.bytes,
        aggregates.bytes,
        encodeFloat64Array(configs.fields),
        ...payloads,
      ],
    };
  }

  decodeReply(reply: Buffer): { timeMs: number; results: OperationResults } {
    return decodeReply(reply, this.fields, this.aggregator);
  }

  private addHeader(
    name: (typeof OPERATION_NAMES)[number],
    checkCount: number,
    argument: number,
    isReceiptOptional = false,
    idempotencyKey = 0,
    payloadIndex = 0,
  ): void {
    this.fields.push(
      encodeEnum(OPERATION_NAMES, name),
      checkCount,
      argument,
      Number(isReceiptOptional),
      idempotencyKey,
      payloadIndex,
    );
    this.entryCount += 1 + checkCount;
  }

  /** Returns true if `operation` is a plain decision, which the `advance` operation then includes. */
  private addAdvanceOperation(shard: number, operation: Operation): boolean {
    const isPlain =
      operation.kind === 'decide' && !hasMetadata(operation) && !operation.checks.some(hasVersions);
    const checks = isPlain ? operation.checks : [];
    // Unlike an epoch time, the elapsed time usually fits in an int16 field.
    this.addHeader('advance', checks.length, this.elapsedMs);
    this.elapsedMs = 0;
    for (const check of checks) this.addCheck(shard, check);
    return checks.length > 0;
  }

  private addCommandHeader(shard: number, command: Command, checkCount: number): void {
    const { keys, pagesKeys } = this;
    const tableKey = command.table ? pagesKeys.getIndex(keys.buildTableKey(shard, command.table)) : 0;
    const auditKey = pagesKeys.getIndex(keys.buildAuditKey(shard));
    this.addHeader('command', checkCount, tableKey, false, auditKey, this.addPayload(encodeCommand(command)));
    this.entryCount += COMMAND_ENTRY_COUNT;
    this.commandCount++;
  }

  /** Returns the ARGV index of `payload`. */
  private addPayload(payload: string | Buffer): number {
    return FIXED_ARGUMENT_COUNT + this.payloads.push(payload);
  }

  /** Adds the operation's payload if it is new. Returns its ARGV index, or 0 if there is none. */
  private getPayloadIndex({ undo, idempotency, receiptDigest, restoredRecord }: Operation): number {
    if (undo) {
      const recordAction = encodeEnum(UNDO_RECORD_ACTIONS, undo.recordAction);
      return this.addPayload(
        encodeFloat64Array([undo.timeMs, recordAction, ...undo.resetDelaysMs, ...undo.grantRefunds]),
      );
    }
    if (!idempotency) return 0;
    const { payload } = idempotency;
    if (restoredRecord) return this.addPayload(encodeRestoredRecord(restoredRecord, payload));
    // A payload that contains a receipt is unique.
    const indexes =
      receiptDigest === undefined ? (this.payloadIndexes ??= new Map<string, number>()) : undefined;
    let index = indexes?.get(payload);
    if (index === undefined) {
      index = this.addPayload(computeChecksum(payload) + payload);
      indexes?.set(payload, index);
    }
    return index;
  }

  private addCheck(shard: number, check: Check): void {
    const { quota, subject } = check;
    const subjectIndex = this.getSubjectIndex(shard, subject);
    if (quota.alert) this.addAlertArguments(shard, check);
    const { hasPages } = ALGORITHM_TRAITS[quota.algorithm];
    this.fields.push(
      this.configs.getIndex(check),
      subjectIndex,
      check.amount,
      hasPages ? this.getPagesIndex(shard, check, subjectIndex) : 0,
    );
  }

  /** The script searches for these by content, and only if it has an event: see lua/alerts/record_events.lua. */
  private addAlertArguments(shard: number, { subject, unhashedSubject }: Check): void {
    if (unhashedSubject && !this.sentSubjectDigests?.has(subject)) {
      (this.sentSubjectDigests ??= new Set()).add(subject);
      this.addPayload(`${subject}:${unhashedSubject}`);
    }
    if (this.outboxShardMask & (1 << shard)) return;
    this.outboxShardMask |= 1 << shard;
    this.pagesKeys.getIndex(this.keys.buildTableKey(shard, ALERT_TABLE_NAME));
  }

  /** See lua/rule_versions.lua. */
  private addVersionOperation(name: 'import_usage' | 'export_usage', shard: number, check: Check): void {
    const { versions = [], subject, isShadow, chargeMode } = check;
    this.addHeader(name, versions.length, versions.findIndex(({ quota }) => quota === check.quota) + 1);
    for (const { quota, createdMs } of versions) {
      this.addCheck(shard, { quota, subject, amount: createdMs, isShadow, chargeMode });
    }
  }

  private getPagesIndex(shard: number, { quota: { ruleId }, subject }: Check, subjectIndex: number): number {
    const indexesByRule = (this.pagesIndexes ??= new Map<number, number[]>());
    let indexes = indexesByRule.get(ruleId);
    if (!indexes) indexesByRule.set(ruleId, (indexes = []));
    return (indexes[subjectIndex] ??= this.pagesKeys.names.push(
      this.keys.buildPagesKey(shard, subject, ruleId),
    ));
  }

  private getSubjectIndex(shard: number, subject: string): number {
    const indexes = (this.subjectIndexes[shard] ??= new Map<string, number>());
    let index = indexes.get(subject);
    if (index === undefined) {
      index = this.subjectKeys.push(this.keys.buildSubjectKey(shard, subject));
      indexes.set(subject, index);
    }
    return index;
  }
}

export interface TimedOperations {
  readonly timeMs: number;
  readonly operations: readonly Operation[];
}

/** For the embedded store, whose clock is each batch's `nowMs`. One batch may span many values of `timeMs`. */
export function buildBatches(keys: KeyBuilder, steps: readonly TimedOperations[]): Batch[] {
  const batches: Batch[] = [];
  let batch: Batch | undefined;
  for (const { timeMs, operations } of steps) {
    for (const operation of operations) {
      if (!batch || batch.isFull || !batch.advanceClock(timeMs))
        batches.push((batch = new Batch(keys, timeMs)));
      batch.addOperation(operation);
    }
  }
  return batches;
}
