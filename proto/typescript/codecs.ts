// Converts between bytes and the plain objects of messages.ts. A batch is represented as an array.
import * as proto from './generated/toolcap/v1/limiter';
import { MAX_BATCH_CALLS, type ReceivedCall, type Result, type Settlement } from './messages';
import { decodeMessage, decodeRepeatedField, encodeMessage, readMessage, type MessageType } from './wire';
import { toArgumentsText } from './arguments/encoding';

export interface Codec<Message> {
  encode: (message: Message) => Buffer;
  decode: (bytes: Buffer) => Message;
}

const REQUESTS_FIELD_NUMBER = 1;
const EMPTY_MAP = new Map<string, never>();

/** A generated encoder calls only `forEach` on a map field, so the record is not copied. */
function toMap<Value>(record: Record<string, Value> | Map<string, Value> | undefined): Map<string, Value> {
  if (!record || record instanceof Map) return record ?? EMPTY_MAP;
  const forEach = (callback: (value: Value, key: string) => void): void => {
    for (const key in record)
      if (Object.prototype.hasOwnProperty.call(record, key)) callback(record[key]!, key);
  };
  return { forEach } as Map<string, Value>;
}

function toRecord<Value>(map: Map<string, Value>): Record<string, Value> | undefined {
  if (map.size === 0) return undefined;
  // Assigning `__proto__` would call the inherited setter, and drop the entry before it is validated.
  const record = (map.has('__proto__') ? Object.create(null) : {}) as Record<string, Value>;
  for (const [key, value] of map) record[key] = value;
  return record;
}

const createCodec = <Message>(type: MessageType<Message>): Codec<Message> => ({
  encode: (message) => encodeMessage(type, message),
  decode: (bytes) => decodeMessage(type, bytes),
});

function createRequestCodecs<Request, Message>(
  type: MessageType<Message>,
  batchType: MessageType<{ requests: Message[] }>,
  toMessage: (request: Request) => Message,
  toRequest: (message: Message) => Request,
): [single: Codec<Request>, batch: Codec<Request[]>] {
  return [
    {
      encode: (request) => encodeMessage(type, toMessage(request)),
      decode: (bytes) => toRequest(decodeMessage(type, bytes)),
    },
    {
      encode: (requests) => encodeMessage(batchType, { requests: requests.map(toMessage) }),
      decode: (bytes) =>
        decodeRepeatedField(bytes, REQUESTS_FIELD_NUMBER, MAX_BATCH_CALLS, (reader) =>
          toRequest(readMessage(type, reader, reader.uint32())),
        ).entries,
    },
  ];
}

const createResultsCodec = <Response>(
  batchType: MessageType<{ results: { response?: Response; error?: proto.Error }[] }>,
): Codec<Result<Response>[]> => ({
  encode: (results) => encodeMessage(batchType, { results }),
  decode(bytes) {
    const { results } = decodeMessage(batchType, bytes);
    if (results.every(({ response, error }) => response ?? error)) return results as Result<Response>[];
    throw new Error('a result has neither a response nor an error');
  },
});

const [call, calls] = createRequestCodecs<ReceivedCall, proto.ShouldAllowRequest>(
  proto.ShouldAllowRequest,
  proto.ShouldAllowBatchRequest,
  ({
    caller,
    tool,
    cost,
    attributes,
    amounts,
    dryRun = false,
    reserve = false,
    requestId = '',
    requireAmounts = false,
    arguments: toolArguments,
    traceparent,
  }) => ({
    caller,
    tool,
    cost,
    attributes: toMap(attributes),
    amounts: toMap(amounts),
    dryRun,
    reserve,
    requestId,
    requireAmounts,
    arguments: toArgumentsText(toolArguments),
    traceparent,
  }),
  (message) => ({
    ...message,
    attributes: message.attributes.size > 0 ? message.attributes : undefined,
    amounts: toRecord(message.amounts),
  }),
);

const [settlement, settlements] = createRequestCodecs<Settlement, proto.SettleRequest>(
  proto.SettleRequest,
  proto.SettleBatchRequest,
  (request) => ({ ...request, amounts: toMap(request.amounts) }),
  (message) => ({ ...message, amounts: toRecord(message.amounts) }),
);

export const codecs = {
  call,
  calls,
  decision: createCodec(proto.ShouldAllowResponse),
  decisions: createResultsCodec(proto.ShouldAllowBatchResponse),
  settlement,
  settlements,
  settleResponse: createCodec(proto.SettleResponse),
  settleResults: createResultsCodec(proto.SettleBatchResponse),
  renewRequest: createCodec(proto.RenewRequest),
  renewResponse: createCodec(proto.RenewResponse),
};
