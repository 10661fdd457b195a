// Decodes the script's reply. constants.ts defines its layout.
import { crc32 } from 'node:zlib';
import type { CheckResult, OperationResult, OperationResults } from '../types';
import type { BatchAggregator } from './aggregator';
import * as protocol from './constants';
import { addRuntimeLimit, applyStoredReports, decodeReplyReports } from './limit-reports';
import { decodeFloat64Array, FLOAT_BYTES, getOperationEnd } from './wire-format';

// Each read of a module's export is a hash lookup, so the constants of hot loops are copied.
const { CHECK_IS_AGGREGATED, CHECK_RESET_AFTER_MS, CHECK_RESULT_SIZE, CHECK_RETRY_AFTER_MS } = protocol;
const { CHECK_SIZE, CHECK_USED, OPERATION_CHECK_COUNT, OPERATION_CODE, OPERATION_NAMES } = protocol;
const { OPERATION_SIZE, RESULT_CHECK_COUNT, RESULT_SIZE, RESULT_STATUS, STATUS_AGGREGATED } = protocol;
const { CHECKSUM_LENGTH, UNKNOWN_USAGE } = protocol;

export const computeChecksum = (payload: string): string =>
  crc32(payload).toString(16).padStart(CHECKSUM_LENGTH, '0');

/** `operations` and `aggregator` are those of the request. */
export function decodeReply(
  bytes: Buffer,
  operations: readonly number[],
  aggregator: BatchAggregator | undefined,
): { timeMs: number; results: OperationResults } {
  const reply = decodeFloat64Array(bytes, bytes.readDoubleLE(protocol.REPLY_FIELD_COUNT * FLOAT_BYTES));
  const results: OperationResults = [];
  let timeMs = reply[protocol.REPLY_TIME_MS]!;
  let resultOffset = aggregator?.resultsEnd ?? protocol.REPLY_SIZE;
  const overrideFieldCount = reply[protocol.REPLY_OVERRIDE_FIELD_COUNT]!;
  const reportFieldCount = overrideFieldCount + reply[protocol.REPLY_REPORT_COUNT]! * protocol.REPORT_SIZE;
  const reports =
    reportFieldCount > 0 &&
    decodeReplyReports(
      decodeFloat64Array(bytes.subarray(reply.byteLength), reportFieldCount),
      overrideFieldCount,
      reply.length,
    );
  let replayOffset = reply.byteLength + reportFieldCount * FLOAT_BYTES;
  for (let offset = 0; offset < operations.length; offset = getOperationEnd(operations, offset)) {
    // The reply has no operation results if the aggregates covered the whole batch.
    const status = resultOffset < reply.length ? reply[resultOffset + RESULT_STATUS] : STATUS_AGGREGATED;
    const isAggregated = status === STATUS_AGGREGATED;
    const checkCount = isAggregated
      ? operations[offset + OPERATION_CHECK_COUNT]!
      : reply[resultOffset + RESULT_CHECK_COUNT]!;

    const name = OPERATION_NAMES[operations[offset + OPERATION_CODE]! - 1];
    if (name === 'advance') timeMs += operations[offset + protocol.OPERATION_ELAPSED_MS]!;
    const isAdvanceOnly = name === 'advance' && operations[offset + OPERATION_CHECK_COUNT] === 0;
    if (isAdvanceOnly || name === 'import_usage' || name === 'export_usage') {
      // Batch adds these itself, so they have no entry in `results`.
    } else if (status === protocol.STATUS_REPLAYED) {
      const recordBytes = reply[resultOffset + protocol.RESULT_REPLAY_BYTES]!;
      const record = bytes.subarray(replayOffset, (replayOffset += recordBytes));
      results.push(
        name === 'swap_history' || name === 'read_subject' || name === 'command'
          ? {
              succeeded: name === 'command',
              timeMs,
              checkResults: [],
              renewWithinMs: 0,
              replayedPayload: record.toString(name === 'read_subject' ? 'latin1' : 'utf8'),
            }
          : decodeIdempotencyRecord(record, timeMs),
      );
    } else if (status === protocol.STATUS_UNREADABLE) {
      results.push(undefined);
    } else {
      const checkResults = new Array<CheckResult>(checkCount);
      for (let i = 0; i < checkCount; i++) {
        const checkOffset = resultOffset + RESULT_SIZE + i * CHECK_RESULT_SIZE;
        const isDerived = isAggregated || reply[checkOffset + CHECK_IS_AGGREGATED] === 1;
        const requestOffset = offset + OPERATION_SIZE + i * CHECK_SIZE;
        checkResults[i] = isDerived
          ? aggregator!.deriveCheckResult(requestOffset, reply)
          : decodeCheckResult(reply, checkOffset);
        if (!reports) continue;
        const report = reports[isDerived ? aggregator!.getResultOffset(requestOffset) : checkOffset];
        checkResults[i] = addRuntimeLimit(checkResults[i]!, report);
      }
      const succeeded = isAggregated || status === protocol.STATUS_OK;
      const renewWithinMs = isAggregated
        ? aggregator!.deriveRenewalDelay(offset)
        : reply[resultOffset + protocol.RESULT_RENEW_WITHIN_MS]!;
      results.push(
        reports
          ? {
              succeeded,
              timeMs,
              checkResults,
              renewWithinMs,
              replayedPayload: undefined,
              hasRuntimeLimits: true,
            }
          : { succeeded, timeMs, checkResults, renewWithinMs, replayedPayload: undefined },
      );
    }
    resultOffset += isAggregated ? 1 : RESULT_SIZE + checkCount * CHECK_RESULT_SIZE;
  }
  return { timeMs, results };
}

function decodeCheckResult(fields: Float64Array, offset: number): CheckResult {
  const used = fields[offset + CHECK_USED];
  return {
    used: used === UNKNOWN_USAGE ? undefined : used,
    retryAfterMs: fields[offset + CHECK_RETRY_AFTER_MS]!,
    resetAfterMs: fields[offset + CHECK_RESET_AFTER_MS]!,
  };
}

/** The script returns a record without parsing it. Undefined if the record is corrupt. */
function decodeIdempotencyRecord(record: Buffer, timeMs: number): OperationResult | undefined {
  if (record.length <= RESULT_SIZE * FLOAT_BYTES) return undefined;
  const checkCount = record.readDoubleLE(RESULT_CHECK_COUNT * FLOAT_BYTES);
  if (!Number.isInteger(checkCount) || checkCount < 0) return undefined;
  const fieldCount = RESULT_SIZE + checkCount * CHECK_RESULT_SIZE;
  const trailer = record.toString('utf8', fieldCount * FLOAT_BYTES);
  const payload = trailer.slice(CHECKSUM_LENGTH);
  if (!trailer.startsWith(computeChecksum(payload))) return undefined;
  const fields = decodeFloat64Array(record, fieldCount);
  return {
    succeeded: fields[RESULT_STATUS] === protocol.STATUS_OK,
    timeMs,
    checkResults: applyStoredReports(
      Array.from({ length: checkCount }, (_, i) =>
        decodeCheckResult(fields, RESULT_SIZE + i * CHECK_RESULT_SIZE),
      ),
      fields,
    ),
    renewWithinMs: fields[protocol.RESULT_RENEW_WITHIN_MS]!,
    replayedPayload: payload,
  };
}
