// The commands on a shard's outbox of threshold events (lua/alerts/outbox.lua).
import { ALERT_TABLE_NAME, computeDigest } from '../keys';
import { isHashedSubject, parseSubject } from '../subject-scan';
import { buildCommand, runCommand } from '../tables/command';
import type { Command, OperationResult, Store } from '../types';

const MAX_ERROR_LENGTH = 100;

type EventFields = [
  rule: string,
  subject: string,
  threshold: number,
  used: number,
  limit: number,
  resetAfterMs: number,
];

export type StoredAlert = [
  eventNumber: number,
  timeMs: number,
  state: number,
  attemptCount: number,
  lastError: string,
  EventFields,
];

type PollReply = [
  pendingCount: number,
  droppedCount: number,
  hasMoreUnlogged: boolean,
  mayHaveMoreDue: boolean,
  unlogged: StoredAlert[],
  leased: StoredAlert[],
];

/** The `data` of a webhook message. */
export interface AlertData {
  readonly rule: string;
  readonly subject: Record<string, string>;
  /** Set if the subject is stored as a digest. `subject` is then empty. */
  readonly subjectDigest?: string;
  readonly threshold: number;
  readonly used: number;
  readonly limit: number;
  readonly resetAfterMs: number;
}

export interface ThresholdEvent {
  readonly id: string;
  readonly eventNumber: number;
  readonly timeMs: number;
  readonly data: AlertData;
  /** ALERT_PENDING, ALERT_DELIVERED or ALERT_EXPIRED. */
  readonly state: number;
  readonly attemptCount: number;
  readonly lastError: string;
}

export interface AttemptFailure {
  readonly cause: string;
  /** The receiver's Retry-After, or 0. */
  readonly retryAfterMs: number;
}

export interface PollResult {
  readonly pendingCount: number;
  /** The events that have expired or been overwritten undelivered since a replica last took this count. */
  readonly droppedCount: number;
  readonly unloggedEvents: readonly ThresholdEvent[];
  readonly hasMoreUnlogged: boolean;
  readonly leasedEvents: readonly ThresholdEvent[];
  readonly mayHaveMoreDue: boolean;
}

export function decodeAlert(stored: StoredAlert): ThresholdEvent {
  const [eventNumber, timeMs, state, attemptCount, lastError, fields] = stored;
  const [rule, subject, threshold, used, limit, resetAfterMs] = fields;
  const subjectData = isHashedSubject(subject)
    ? { subject: {}, subjectDigest: subject }
    : { subject: parseSubject(subject) };
  const data = { rule, ...subjectData, threshold, used, limit, resetAfterMs };
  const id = `msg_${computeDigest(JSON.stringify([eventNumber, timeMs, fields]))}`;
  return { id, eventNumber, timeMs, data, state, attemptCount, lastError };
}

function decodePollResult(json: string): PollResult {
  const [pendingCount, droppedCount, hasMoreUnlogged, mayHaveMoreDue, unlogged, leased] = JSON.parse(
    json,
  ) as PollReply;
  const [unloggedEvents, leasedEvents] = [unlogged.map(decodeAlert), leased.map(decodeAlert)];
  return { pendingCount, droppedCount, unloggedEvents, hasMoreUnlogged, leasedEvents, mayHaveMoreDue };
}

const buildOutboxCommand = (fields: Command['fields'], shard: number | undefined) =>
  buildCommand({ table: ALERT_TABLE_NAME, fields }, shard);

/**
 * Takes the unlogged events, and leases up to `leaseCount` due ones. `leaseCount` is undefined without a webhook.
 * Undefined if the store failed. `onLateResult` gets a result that arrives after the store's timeout.
 */
export async function pollOutbox(
  store: Store,
  shard: number | undefined,
  leaseCount: number | undefined,
  onLateResult?: (result: PollResult) => void,
): Promise<PollResult | undefined> {
  const fields = {
    name: 'poll_alerts',
    lease_count: leaseCount ?? 0,
    has_webhook: Number(leaseCount !== undefined),
  };
  const handleLateResult = (_: number, { replayedPayload }: OperationResult) => {
    if (replayedPayload) onLateResult?.(decodePollResult(replayedPayload));
  };
  const [result] = await store.run([buildOutboxCommand(fields, shard)], undefined, handleLateResult);
  return result && decodePollResult(result.replayedPayload!);
}

/** `failure` is undefined for a success. If the store fails, the lease expires and the event is sent again. */
export async function recordAttempt(
  store: Store,
  shard: number | undefined,
  { eventNumber, timeMs, attemptCount }: ThresholdEvent,
  failure: AttemptFailure | undefined,
): Promise<void> {
  const fields = {
    name: 'record_attempt',
    event_number: eventNumber,
    event_time: timeMs,
    attempt_count: attemptCount,
    retry_after_ms: failure?.retryAfterMs ?? 0,
    error: failure?.cause.replace(/[^\w .:-]/g, '?').slice(0, MAX_ERROR_LENGTH) ?? '',
  };
  await store.run([buildOutboxCommand(fields, shard)]);
}

/** The number of the newest event that is at most `eventNumber`, and up to `count` events in descending order. */
export const readAlerts = (store: Store, shard: number | undefined, eventNumber: number, count: number) =>
  runCommand<[number, StoredAlert[]]>(
    store,
    buildOutboxCommand({ name: 'read_alerts', event_number: eventNumber, count }, shard),
  );
