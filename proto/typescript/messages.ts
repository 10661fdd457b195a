// The messages of limiter.proto as plain objects, which is also their JSON form, and their size limits.
import type * as proto from './generated/toolcap/v1/limiter';

export type {
  Error as Failure,
  Reason,
  ResetResponse as ResetReport,
  RuleStatus,
  SettleResponse as Applied,
  ShouldAllowResponse as Decision,
} from './generated/toolcap/v1/limiter';

export const MAX_BATCH_CALLS = 1000;
export const MAX_MESSAGE_BYTES = 2 * 1024 * 1024;
export const MAX_STRING_BYTES = 1024;
/** The maximum UTF-8 size of one UTF-16 code unit. */
export const MAX_BYTES_PER_CODE_UNIT = 3;
export const MAX_MAP_ENTRIES = 32;
export const MAX_AMOUNT = 10 ** 12;
export const MAX_ARGUMENTS_BYTES = 64 * 1024;
/** The name of all arguments, in a rule's `per` and in a settlement's `amounts`. */
export const ALL_ARGUMENTS = 'args';

/** The gRPC status codes of `Failure.code`. */
export const INVALID_ARGUMENT = 3;
export const UNAVAILABLE = 14;

export type Result<Response> =
  { response: Response; error?: undefined } | { response?: undefined; error: proto.Error };

export type Attributes = Readonly<Record<string, string>>;
/** Attributes as decoded from protobuf. */
export type AttributeMap = Map<string, string>;
export type Amounts = Readonly<Record<string, number>>;

type MapAsRecord<Field> = Field extends Map<string, infer Value> ? Readonly<Record<string, Value>> : Field;
export type PlainMessage<Message> = { [Name in keyof Message]: MapAsRecord<Message[Name]> };

export type Call = Pick<proto.ShouldAllowRequest, 'caller' | 'tool'> &
  Partial<PlainMessage<Omit<proto.ShouldAllowRequest, 'arguments'>>> & {
    /** The tool's arguments, or their JSON text. */
    arguments?: Readonly<Record<string, unknown>> | string;
  };
/** Converting a decoded Map to a record would take longer than all other work on its entries. */
export type ReceivedCall = Omit<Call, 'attributes'> & { attributes?: Attributes | AttributeMap };
export type Settlement = Pick<proto.SettleRequest, 'receipt'> & Partial<PlainMessage<proto.SettleRequest>>;
export type UsageQuery = Partial<PlainMessage<proto.GetUsageRequest>>;
export type ResetQuery = Partial<PlainMessage<proto.ResetRequest>>;

export type RuleSummary = Omit<proto.RuleSummary, 'per'> & { per: readonly string[] };
export type Usage = PlainMessage<proto.Usage>;
export type UsageReport = Omit<proto.GetUsageResponse, 'usages' | 'blocks'> & {
  usages: Usage[];
  blocks: PlainMessage<proto.Block>[];
};
