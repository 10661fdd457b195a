import type { Attributes, ReceivedCall, Decision, Settlement } from '../../proto/typescript/messages';
import type { Fields, StorageLimitName } from '../rules/types';
import type { ArgumentMatch } from './arguments/match-rules';
import type { GroupMember } from './group-member';

export interface ResetTarget {
  subject: Attributes;
  rules: readonly string[];
}

/** Identifies a call that can be undone. */
export interface CallLocation {
  batchReference: string;
  callIndex: number;
}

interface DecisionEvent {
  elapsedMs: number;
  dryRun: boolean;
  /** For a call group, the fields of the member that matched the deciding rule. */
  fields: Fields;
  decision: Decision;
}

/** Events are emitted in the store's order, and `timeMs` is the store's time. */
export type LimiterEvent = { timeMs: number } & (
  | ({ kind: 'call'; call: ReceivedCall; argumentMatch?: ArgumentMatch } & Partial<CallLocation> &
      DecisionEvent)
  /** Without `refunded`, only the call's receipt and slots are released. */
  | ({ kind: 'undo'; refunded: boolean; applied: boolean } & CallLocation)
  | ({ kind: 'joint'; members: readonly GroupMember[]; traceparent?: string } & DecisionEvent)
  | { kind: 'invalid' }
  /** Precedes the event of a call that exceeded a storage limit. `subject` identifies the caller. */
  | { kind: 'storage_limit'; limitName: StorageLimitName; subject: string }
  | { kind: 'settle'; settlement: Settlement; applied: boolean }
  | { kind: 'renew'; receipt: string; applied: boolean }
  | ({ kind: 'reset' } & ResetTarget)
  /** The store returned no result, so the reset may or may not have run. */
  | ({ kind: 'unconfirmed_reset' } & ResetTarget)
);

/** Runs synchronously for every decision, so it must be fast and must not throw. */
export type Observer = (event: LimiterEvent) => void;
