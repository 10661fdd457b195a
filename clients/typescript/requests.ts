// Copies requests and estimates their encoded size, for batching.
import {
  MAX_BYTES_PER_CODE_UNIT,
  type Amounts,
  type Attributes,
  type Call,
  type Settlement,
} from '../../proto/typescript/messages';
import { toArgumentsText } from '../../proto/typescript/arguments/encoding';

/** Upper bounds on the protobuf tags, lengths and numbers in a request and in each map entry. */
const REQUEST_OVERHEAD_BYTES = 40;
const MAP_ENTRY_OVERHEAD_BYTES = 20;

// Requests are encoded asynchronously, so they are copied in case the caller mutates the object.
export const copyCall = (call: Call): Call => ({
  caller: call.caller,
  tool: call.tool,
  cost: call.cost,
  attributes: call.attributes && { ...call.attributes },
  amounts: call.amounts && { ...call.amounts },
  dryRun: call.dryRun,
  reserve: call.reserve,
  requestId: call.requestId,
  requireAmounts: call.requireAmounts,
  arguments: toArgumentsText(call.arguments),
  traceparent: call.traceparent,
});

export const copySettlement = ({ receipt, cost, amounts, traceparent }: Settlement): Settlement => ({
  receipt,
  cost,
  amounts: amounts && { ...amounts },
  traceparent,
});

function estimateMapSize(map: Attributes | Amounts | undefined): number {
  let byteCount = 0;
  for (const name in map) {
    const value = map[name];
    const codeUnitCount = name.length + (typeof value === 'string' ? value.length : 0);
    byteCount += MAP_ENTRY_OVERHEAD_BYTES + codeUnitCount * MAX_BYTES_PER_CODE_UNIT;
  }
  return byteCount;
}

export const estimateCallSize = ({
  caller,
  tool,
  requestId = '',
  traceparent = '',
  attributes,
  amounts,
  arguments: json,
}: Call): number =>
  REQUEST_OVERHEAD_BYTES +
  (caller.length + tool.length + requestId.length + traceparent.length) * MAX_BYTES_PER_CODE_UNIT +
  (json ? MAP_ENTRY_OVERHEAD_BYTES + Buffer.byteLength(toArgumentsText(json)!) : 0) +
  estimateMapSize(attributes) +
  estimateMapSize(amounts);

export const estimateSettlementSize = ({ receipt, amounts, traceparent = '' }: Settlement): number =>
  REQUEST_OVERHEAD_BYTES +
  Buffer.byteLength(receipt) +
  traceparent.length * MAX_BYTES_PER_CODE_UNIT +
  estimateMapSize(amounts);
