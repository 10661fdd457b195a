// Records the charges of recent stream batches, so that a client can undo a decision that arrived too late.
// Retaining objects would cause full garbage collections, so a batch stays encoded in a ring buffer, and is
// planned again.
import { deserialize, serialize } from 'node:v8';
import { LRUCache } from 'lru-cache';
import { codecs } from '../../proto/typescript/codecs';
import type { ReceivedCall } from '../../proto/typescript/messages';
import { RingBuffer } from '../common/ring-buffer';
import type { RuleSet } from '../rules/types';
import type { Operation, OperationResult, OperationResults } from '../store/types';
import type { DegradedCalls } from './degraded-calls';
import type { CallLocation } from './events';
import { planDecision, type DecisionPlan } from './plan';
import { buildUndoOperation } from './undo';

/** About 50,000 calls in full batches. */
const MAX_CACHE_BYTES = 4 * 1024 * 1024;
const BATCH_OVERHEAD_BYTES = 512;
const NUMBER_BYTES = 8;
const NOT_CHARGED = -1;
/** A degraded call's objects are retained, and take about this much. */
const DEGRADED_CALL_BYTES = 1024;
const DEGRADED_BATCH_TTL_MS = 60_000;

export interface BatchSource {
  /** From `formatBatchReference`. */
  readonly reference: string;
  /** The ShouldAllowBatchRequest. */
  readonly bytes: Buffer;
}

/** Only for a call that was replayed or spent a grant. */
type ResultDetails = Partial<Pick<OperationResult, 'replayedPayload' | 'checkResults'>>;
type CallMetadata = Pick<DecisionPlan, 'receipt'> & Pick<OperationResult, 'renewWithinMs'> & ResultDetails;

/**
 * A batch's region in the ring buffer has three parts:
 * 1. Doubles. First, for each call, the index of its charge among the doubles, or NOT_CHARGED. A charge is its
 *    time, its number of checks, and each check's reset delay or NOT_CHARGED.
 * 2. The ShouldAllowBatchRequest.
 * 3. A JSON array with a `MetadataEntry` for each call that has a receipt or `ResultDetails`.
 */
interface RecentBatch {
  readonly position: number;
  readonly fieldCount: number;
  readonly metadataOffset: number;
  readonly byteCount: number;
  /** Weak, so that a reload frees the previous rules. */
  readonly rules: WeakRef<RuleSet>;
  readonly planTimeMs: number;
}

type MetadataEntry = [callIndex: number, renewWithinMs: number, receipt: string, encodedDetails?: string];

interface DecodedBatch {
  readonly batch: RecentBatch;
  readonly calls: readonly ReceivedCall[];
  readonly metadataByIndex: ReadonlyMap<number, CallMetadata>;
}

/** The JSON of a `MetadataEntry`. A receipt needs no escaping. JSON cannot represent Infinity in `details`. */
function serializeMetadata(
  index: number,
  renewWithinMs: number,
  receipt: string,
  details?: ResultDetails,
): string {
  const suffix = details ? `,"${serialize(details).toString('base64')}"` : '';
  return `[${index},${renewWithinMs},"${receipt}"${suffix}]`;
}

function parseMetadata([index, renewWithinMs, receipt, encodedDetails]: MetadataEntry): [
  number,
  CallMetadata,
] {
  const details = encodedDetails ? (deserialize(Buffer.from(encodedDetails, 'base64')) as ResultDetails) : {};
  return [index, { renewWithinMs, receipt, ...details }];
}

const getFields = (region: Buffer, fieldCount: number): Float64Array =>
  new Float64Array(region.buffer, region.byteOffset, fieldCount);

export function parseCallReference(callReference: string): CallLocation {
  const [, batchReference = '', indexText] = /^(.*\.)(\d{1,4})$/.exec(callReference) ?? [];
  return { batchReference, callIndex: Number(indexText) };
}

export class RecentCharges {
  private readonly degradedBatches = new LRUCache<string, DegradedCalls>({
    maxSize: 4 * MAX_CACHE_BYTES,
    ttl: DEGRADED_BATCH_TTL_MS,
    ttlAutopurge: true,
  });
  private readonly batches = new LRUCache<string, RecentBatch>({ maxSize: MAX_CACHE_BYTES });
  private readonly ring = new RingBuffer(MAX_CACHE_BYTES);
  private rulesReference: WeakRef<RuleSet> | undefined;
  private decodedBatch: DecodedBatch | undefined;

  recordBatch(
    { reference, bytes }: BatchSource,
    rules: RuleSet,
    planTimeMs: number,
    plans: readonly (DecisionPlan | undefined)[],
    results: OperationResults,
  ): void {
    const fields = new Array<number>(results.length).fill(NOT_CHARGED);
    let metadata = '';
    for (let index = 0; index < results.length; index++) {
      const result = results[index];
      if (!result?.succeeded) continue;
      const { timeMs, checkResults, renewWithinMs, replayedPayload } = result;
      fields[index] = fields.length;
      fields.push(timeMs, checkResults.length);
      for (const { used, retryAfterMs, resetAfterMs } of checkResults) {
        fields.push(used !== undefined && retryAfterMs === 0 ? resetAfterMs : NOT_CHARGED);
      }
      const hasSpentGrant =
        (result.hasRuntimeLimits ?? replayedPayload !== undefined) &&
        checkResults.some(({ runtimeLimit }) => runtimeLimit?.spentAmount);
      const details =
        replayedPayload !== undefined || hasSpentGrant
          ? { replayedPayload, checkResults: hasSpentGrant ? checkResults : undefined }
          : undefined;
      if (renewWithinMs > 0 || details) {
        if (metadata) metadata += ',';
        metadata += serializeMetadata(index, renewWithinMs, plans[index]!.receipt, details);
      }
    }
    metadata = `[${metadata}]`;
    const fieldCount = fields.length;
    const metadataOffset = fieldCount * NUMBER_BYTES + bytes.length;
    const byteCount = metadataOffset + Buffer.byteLength(metadata);
    if (fieldCount === results.length || byteCount > MAX_CACHE_BYTES) return;

    const position = this.ring.allocateRegion(byteCount);
    const region = this.ring.getRegion(position, byteCount)!;
    getFields(region, fieldCount).set(fields);
    region.set(bytes, fieldCount * NUMBER_BYTES);
    region.write(metadata, metadataOffset);
    if (this.rulesReference?.deref() !== rules) this.rulesReference = new WeakRef(rules);
    const batch = { position, fieldCount, metadataOffset, byteCount, rules: this.rulesReference, planTimeMs };
    this.batches.set(reference, batch, { size: BATCH_OVERHEAD_BYTES + byteCount });
  }

  recordDegradedBatch({ reference, bytes }: BatchSource, calls: DegradedCalls, callCount: number): void {
    const size = 2 * bytes.length + (callCount + 1) * DEGRADED_CALL_BYTES;
    this.degradedBatches.set(reference, calls, { size });
  }

  getDegradedCalls(batchReference: string): DegradedCalls | undefined {
    return this.degradedBatches.peek(batchReference);
  }

  /** Returns a call's undo operation at most once. `isAllowed` is as for `buildUndoOperation`. */
  takeUndoOperation(
    { batchReference, callIndex: index }: CallLocation,
    isAllowed: boolean,
  ): Operation | undefined {
    const batch = this.batches.peek(batchReference);
    const rules = batch?.rules.deref();
    const region = batch && this.ring.getRegion(batch.position, batch.byteCount);
    if (!batch || !rules || !region) return undefined;
    const fields = getFields(region, batch.fieldCount);
    const { calls, metadataByIndex } = this.decodeBatch(batch, region);
    const call = calls[index];
    const offset = fields[index]!;
    if (!call || offset === NOT_CHARGED) return undefined;
    fields[index] = NOT_CHARGED;

    const {
      receipt = '',
      renewWithinMs = 0,
      replayedPayload,
      checkResults: storedResults,
    } = metadataByIndex.get(index) ?? {};
    const plan = { ...planDecision(rules, call, batch.planTimeMs, true).response!, receipt };
    const checkResults =
      storedResults ??
      Array.from(fields.subarray(offset + 2, offset + 2 + fields[offset + 1]!), (resetAfterMs) => ({
        used: resetAfterMs === NOT_CHARGED ? undefined : 0,
        retryAfterMs: 0,
        resetAfterMs,
      }));
    const result = { succeeded: true, timeMs: fields[offset]!, checkResults, renewWithinMs, replayedPayload };
    return buildUndoOperation(plan, result, isAllowed);
  }

  /** The calls of a batch are usually undone together, so the last batch stays decoded. */
  private decodeBatch(batch: RecentBatch, region: Buffer): DecodedBatch {
    if (this.decodedBatch?.batch === batch) return this.decodedBatch;
    const calls = codecs.calls.decode(region.subarray(batch.fieldCount * NUMBER_BYTES, batch.metadataOffset));
    const entries = JSON.parse(region.toString('utf8', batch.metadataOffset)) as MetadataEntry[];
    const metadataByIndex = new Map(entries.map(parseMetadata));
    return (this.decodedBatch = { batch, calls, metadataByIndex });
  }
}
