// A derivation tells lua/derived_records.lua how to build the receipt and the idempotency record of an aggregated call.
import type { Quota } from '../../rules/types';
import * as protocol from './constants';
import { getOperationEnd } from './wire-format';

const { CHECK_CONFIG, CHECK_SIZE, OPERATION_CHECK_COUNT, OPERATION_IDEMPOTENCY_KEY } = protocol;
const { OPERATION_PAYLOAD_ARGUMENT, OPERATION_RECEIPT_KEY, OPERATION_SIZE, RECEIPT_TTL_MS } = protocol;

interface ReceiptTimes {
  readonly ttlMs: number;
  readonly renewWithinMs: number;
}

const NO_RECEIPT: ReceiptTimes = { ttlMs: 0, renewWithinMs: 0 };

/** The times of the aggregated call at `start`, as `save_receipt` in lua/receipts.lua computes them for other calls. */
export function getReceiptTimes(
  fields: readonly number[],
  start: number,
  quotas: readonly Quota[],
): ReceiptTimes {
  if (fields[start + OPERATION_RECEIPT_KEY] === 0) return NO_RECEIPT;
  const end = getOperationEnd(fields, start);
  let ttlMs = RECEIPT_TTL_MS;
  let minLeaseMs = Infinity;
  for (let offset = start + OPERATION_SIZE; offset < end; offset += CHECK_SIZE) {
    const { algorithm, window } = quotas[fields[offset + CHECK_CONFIG]! - 1]!;
    if (algorithm !== 'concurrency') continue;
    ttlMs = Math.max(ttlMs, window.ms);
    minLeaseMs = Math.min(minLeaseMs, window.ms);
  }
  return { ttlMs, renewWithinMs: Math.min(minLeaseMs, ttlMs) };
}

/** Appends the `DERIVATION_` fields of the operation at `start`. */
export function addDerivationHeader(
  derivations: number[],
  fields: readonly number[],
  start: number,
  quotas: readonly Quota[],
): void {
  const { ttlMs, renewWithinMs } = getReceiptTimes(fields, start, quotas);
  derivations.push(
    start + 1,
    fields[start + OPERATION_CHECK_COUNT]!,
    fields[start + OPERATION_IDEMPOTENCY_KEY]!,
    fields[start + OPERATION_PAYLOAD_ARGUMENT]!,
    fields[start + OPERATION_RECEIPT_KEY]!,
    ttlMs,
    renewWithinMs,
  );
}
