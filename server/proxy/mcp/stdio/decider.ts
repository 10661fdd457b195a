import type { ReserveToolCall } from '../../../../clients/typescript/mcp/guard';
import type { Call } from '../../../../proto/typescript/messages';

/** The official SDKs send SIGTERM 2 s after they close standard input, and SIGKILL after 2 s more. */
export const FLUSH_TIMEOUT_MS = 1500;

/** The fields that all calls of one stdio proxy share. */
export type CallIdentity = Pick<Call, 'caller' | 'attributes'>;

/** Decides the tool calls of the stdio proxy. */
export interface Decider {
  readonly reserveCall: ReserveToolCall;
  /** Sends the pending settlements first. */
  close(): Promise<void>;
}
