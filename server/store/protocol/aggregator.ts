// Sums a batch's amounts per rule and subject. lua/aggregate.lua charges the sums, and explains why.
import type { Quota } from '../../rules/types';
import type { CheckResult, OperationResults } from '../types';
import { ALGORITHM_TRAITS } from './algorithm-traits';
import * as protocol from './constants';
import { addDerivationHeader, getReceiptTimes } from './derivations';
import type { LimitConfigTable } from './limit-config-table';
import { getOperationEnd } from './wire-format';

// Each read of a module's export is a hash lookup, so the constants of hot loops are copied.
const { AGGREGATE_RESET_AFTER_MS, AGGREGATE_USED, CHECK_AMOUNT, CHECK_CONFIG, CHECK_PAGES_KEY } = protocol;
const { CHECK_SIZE, CHECK_SUBJECT_KEY, OPERATION_CODE, OPERATION_NAMES, OPERATION_SIZE } = protocol;
const { OPERATION_IDEMPOTENCY_KEY, OPERATION_IS_RECEIPT_OPTIONAL, OPERATION_RECEIPT_KEY } = protocol;

interface Aggregate {
  readonly configIndex: number;
  readonly pagesKey: number;
  /** The next aggregate of the same subject. */
  next: Aggregate | undefined;
  /** The sum of the amounts. `deriveCheckResult` reduces it to the sum of the later checks. */
  amount: number;
  /** The sum of the amounts that `encodeDerivations` has passed. */
  earlierAmount: number;
  resultOffset: number;
}

// The evaluation that a subject needs, in increasing order.
const AGGREGATE_ONLY = 0;
/** The aggregate shows that the subject refuses no call, but each call needs its own result. */
const AGGREGATE_AND_SEQUENTIAL = 1;
const SEQUENTIAL_ONLY = 2;

/** An aggregate can replace a call that charges every rule a nonzero amount and has no storage check. */
function getEvaluationMode(
  fields: readonly number[],
  start: number,
  end: number,
  storageIndexes: readonly number[],
): number {
  const name = OPERATION_NAMES[fields[start + OPERATION_CODE]! - 1];
  if (name === 'decide_with_metadata') {
    // Storage checks come last.
    const isDerivable =
      end > start + OPERATION_SIZE &&
      fields[start + OPERATION_IS_RECEIPT_OPTIONAL] === 0 &&
      !storageIndexes.includes(fields[end - CHECK_SIZE + CHECK_CONFIG]!);
    if (!isDerivable) return AGGREGATE_AND_SEQUENTIAL;
  } else if (name !== 'decide') return name === 'dry_run' ? AGGREGATE_AND_SEQUENTIAL : SEQUENTIAL_ONLY;
  for (let offset = start + OPERATION_SIZE; offset < end; offset += CHECK_SIZE) {
    if (fields[offset + CHECK_AMOUNT] === 0) return AGGREGATE_AND_SEQUENTIAL;
  }
  return AGGREGATE_ONLY;
}

/** Adds `key`, which is 0 for no key, to `usedKeys`. Returns true if it was already there. */
function markKeyUsed(usedKeys: boolean[], key: number): boolean {
  if (key === 0) return false;
  const wasUsed = usedKeys[key] === true;
  usedKeys[key] = true;
  return wasUsed;
}

/** The subjects of a refused call are evaluated twice, so aggregation is faster only if most calls pass. */
export const shouldAggregate = (previousResults: Readonly<OperationResults>): boolean =>
  previousResults.reduce((balance, result) => balance + (result?.succeeded ? 1 : -1), 0) > 0;

export class BatchAggregator {
  readonly coversAllOperations: boolean;
  /** False if most subjects would be evaluated twice. */
  readonly isBeneficial: boolean;
  readonly sequentialKeys: number[] = [];
  derivesReceipts = false;
  /** The offsets of the operations that have a derivation. */
  private readonly derivedOperations: number[] = [];
  private aggregateCount = 0;
  private readonly quotas: readonly Quota[];
  /** The offset in the reply after the aggregate results. Set by `encodeAggregates`. */
  resultsEnd = protocol.REPLY_SIZE;
  // Both are indexed by subject key.
  private readonly firstAggregates: (Aggregate | undefined)[];
  private readonly modes: Uint8Array;
  /** Indexed by 0-based config, then by subject key. The configs of one rule share an array. */
  private readonly aggregatesByConfig: (Aggregate | undefined)[][];

  constructor(
    private readonly fields: readonly number[],
    { quotas, storageIndexes }: LimitConfigTable,
    subjectCount: number,
  ) {
    this.quotas = quotas;
    const aggregatesByRule = new Map(
      quotas.map(({ ruleId }) => [ruleId, new Array<Aggregate | undefined>(subjectCount + 1)]),
    );
    this.aggregatesByConfig = quotas.map(({ ruleId }) => aggregatesByRule.get(ruleId)!);
    this.firstAggregates = new Array<Aggregate | undefined>(subjectCount + 1);
    this.modes = new Uint8Array(subjectCount + 1);
    const { aggregatesByConfig, firstAggregates, modes, sequentialKeys } = this;
    const lastAggregates = new Array<Aggregate | undefined>(subjectCount + 1);
    const usedTtlKeys: boolean[] = [];
    let hasSequentialOperation = false;

    for (let start = 0, end: number; start < fields.length; start = end) {
      end = getOperationEnd(fields, start);
      let operationMode = getEvaluationMode(fields, start, end, storageIndexes);
      const receiptKey = fields[start + OPERATION_RECEIPT_KEY]!;
      const idempotencyKey = fields[start + OPERATION_IDEMPOTENCY_KEY]!;
      if (receiptKey > 0 || idempotencyKey > 0) {
        // A second call with one request id is a replay.
        const isReceiptUsed = markKeyUsed(usedTtlKeys, receiptKey);
        if (markKeyUsed(usedTtlKeys, idempotencyKey) || isReceiptUsed)
          operationMode ||= AGGREGATE_AND_SEQUENTIAL;
        if (operationMode === AGGREGATE_ONLY) {
          this.derivedOperations.push(start);
          this.derivesReceipts ||= receiptKey > 0;
        }
      }
      hasSequentialOperation ||= operationMode !== AGGREGATE_ONLY;
      for (let offset = start + OPERATION_SIZE; offset < end; offset += CHECK_SIZE) {
        const configIndex = fields[offset + CHECK_CONFIG]!;
        const key = fields[offset + CHECK_SUBJECT_KEY]!;
        const aggregates = aggregatesByConfig[configIndex - 1]!;
        let aggregate = aggregates[key];
        let mode = operationMode;
        if (!aggregate) {
          const pagesKey = fields[offset + CHECK_PAGES_KEY]!;
          aggregate = aggregates[key] = {
            configIndex,
            pagesKey,
            next: undefined,
            amount: 0,
            earlierAmount: 0,
            resultOffset: 0,
          };
          if (lastAggregates[key]) lastAggregates[key].next = aggregate;
          else firstAggregates[key] = aggregate;
          lastAggregates[key] = aggregate;
          this.aggregateCount++;
        } else if (aggregate.configIndex !== configIndex) {
          mode = SEQUENTIAL_ONLY;
        } else if (ALGORITHM_TRAITS[quotas[configIndex - 1]!.algorithm].isResetTimePerCall) {
          mode ||= AGGREGATE_AND_SEQUENTIAL;
        }
        // An amount of 0 still requires 1 remaining.
        aggregate.amount += fields[offset + CHECK_AMOUNT]! || 1;
        if (mode > modes[key]!) modes[key] = mode;
      }
    }
    if (modes.includes(SEQUENTIAL_ONLY)) this.markDependentKeys();
    modes.forEach((mode, key) => mode !== AGGREGATE_ONLY && sequentialKeys.push(key));
    this.coversAllOperations = !hasSequentialOperation && sequentialKeys.length === 0;
    this.isBeneficial = sequentialKeys.length * 2 < subjectCount;
  }

  encodeAggregates(): number[] {
    const { firstAggregates, modes } = this;
    const fields = new Array<number>(this.aggregateCount * CHECK_SIZE);
    let offset = 0;
    for (let key = 1; key < modes.length; key++) {
      if (modes[key] === SEQUENTIAL_ONLY) continue;
      for (let aggregate = firstAggregates[key]; aggregate; aggregate = aggregate.next) {
        fields[offset + CHECK_CONFIG] = aggregate.configIndex;
        fields[offset + CHECK_SUBJECT_KEY] = key;
        fields[offset + CHECK_AMOUNT] = aggregate.amount;
        fields[offset + CHECK_PAGES_KEY] = aggregate.pagesKey;
        offset += CHECK_SIZE;
        aggregate.resultOffset = this.resultsEnd;
        this.resultsEnd += protocol.AGGREGATE_RESULT_SIZE;
      }
    }
    fields.length = offset;
    return fields;
  }

  /** Call it after `encodeAggregates`. Undefined if no aggregated call stores a record. */
  encodeDerivations(): number[] | undefined {
    const { fields, derivedOperations } = this;
    if (derivedOperations.length === 0) return undefined;
    const derivations: number[] = [];
    for (let start = 0, index = 0, end: number; index < derivedOperations.length; start = end) {
      end = getOperationEnd(fields, start);
      const isDerived = start === derivedOperations[index];
      if (isDerived) addDerivationHeader(derivations, fields, derivedOperations[index++]!, this.quotas);
      for (let offset = start + OPERATION_SIZE; offset < end; offset += CHECK_SIZE) {
        const aggregate = this.getAggregate(offset);
        const amount = fields[offset + CHECK_AMOUNT]!;
        const laterAmount = aggregate.amount - (aggregate.earlierAmount += amount);
        if (isDerived) derivations.push(aggregate.resultOffset + 1, amount, laterAmount);
      }
    }
    return derivations;
  }

  /** The result of the aggregated check at `offset`. Call it once per check, in the batch's order. */
  deriveCheckResult(offset: number, reply: Float64Array): CheckResult {
    const aggregate = this.getAggregate(offset);
    aggregate.amount -= this.fields[offset + CHECK_AMOUNT]!;
    return {
      used: reply[aggregate.resultOffset + AGGREGATE_USED]! - aggregate.amount,
      retryAfterMs: 0,
      resetAfterMs: reply[aggregate.resultOffset + AGGREGATE_RESET_AFTER_MS]!,
    };
  }

  /** The `renewWithinMs` of the aggregated operation at `offset`. */
  deriveRenewalDelay(offset: number): number {
    return getReceiptTimes(this.fields, offset, this.quotas).renewWithinMs;
  }

  /** The offset in the reply of the result of the aggregate that includes the check at `offset`. */
  getResultOffset(offset: number): number {
    return this.getAggregate(offset).resultOffset;
  }

  private getAggregate(checkOffset: number): Aggregate {
    const aggregates = this.aggregatesByConfig[this.fields[checkOffset + CHECK_CONFIG]! - 1]!;
    return aggregates[this.fields[checkOffset + CHECK_SUBJECT_KEY]!]!;
  }

  /** A key without an aggregate may refuse a call, which would invalidate the aggregates of the call's other keys. */
  private markDependentKeys(): void {
    const { fields, modes } = this;
    for (let start = 0, end: number; start < fields.length; start = end) {
      end = getOperationEnd(fields, start);
      const firstKeyOffset = start + OPERATION_SIZE + CHECK_SUBJECT_KEY;
      let offset = firstKeyOffset;
      while (offset < end && modes[fields[offset]!] !== SEQUENTIAL_ONLY) offset += CHECK_SIZE;
      if (offset >= end) continue;
      for (offset = firstKeyOffset; offset < end; offset += CHECK_SIZE) {
        modes[fields[offset]!] ||= AGGREGATE_AND_SEQUENTIAL;
      }
    }
  }
}
