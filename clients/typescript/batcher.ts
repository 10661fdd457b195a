import { randomUUID } from 'node:crypto';
import { status, type ClientDuplexStream, type StatusObject } from '@grpc/grpc-js';
import { formatBatchReference } from '../../proto/typescript/call-reference';
import { MAX_MESSAGE_BYTES, type Result } from '../../proto/typescript/messages';
import type { ClientMethod, Connection } from './connection';
import {
  ToolcapError,
  convertGrpcError,
  createClientClosedError,
  createInvalidArgumentError,
  createUnavailableError,
} from './errors';
import { PendingRequest } from './pending-request';

/** Small enough to keep several batches in flight, so that client, server and store work concurrently. */
const MAX_BATCH_SIZE = 128;
const MAX_IN_FLIGHT_BATCHES = 64;
const MAX_QUEUED_BATCHES = 1024;
/** An open stream keeps the process alive, so it is closed after this idle time. */
const IDLE_TIMEOUT_MS = 1000;
/** A stalled stream is replaced after this time without progress. See `isStreamStalled`. */
const STALL_TIMEOUT_MS = 5000;
/** How long a request with a `requestId` may be retried. The server deduplicates request ids for 60 s. */
export const RETRY_WINDOW_MS = 30_000;
/** Limits the CPU cost of the watchdog, which scans every request on each run. */
const MIN_WATCHDOG_INTERVAL_MS = 5;

const TIMEOUT_MESSAGE = 'the request to the server timed out';
const QUEUE_FULL_ERROR = createUnavailableError('the request queue is full');

/** The behavior that differs between the call stream and the settlement stream. */
interface BatcherOptions<Request, Response> {
  method: ClientMethod<Request[], Result<Response>[]>;
  /** Returns an upper bound on the encoded size of `request`, in bytes. */
  estimateSize(request: Request): number;
  /** Whether `request` is safe to resend when the server may already have processed it. */
  isRetryable(request: Request): boolean;
  /** Must resolve or reject `pending`, which failed with `error`. */
  onFailure(pending: PendingRequest<Request, Response>, error: ToolcapError): void;
  /** Called when a response arrives for a request that was already aborted or failed. */
  onLateResponse?(
    pending: PendingRequest<Request, Response>,
    response: Response,
    callReference: string,
  ): void;
}

interface Batch<Request, Response> {
  entries: PendingRequest<Request, Response>[];
  byteCount: number;
  sentAtMs: number;
  isRetry: boolean;
}

const isAwaited = (pending: { abandonReason: unknown }): boolean => !pending.abandonReason;

/**
 * Batches the requests of each event-loop iteration and sends them on one bidirectional stream. The server
 * responds to batches in order.
 */
export class Batcher<Request, Response> {
  private queuedBatches: Batch<Request, Response>[] = [];
  private inFlightBatches: Batch<Request, Response>[] = [];
  private stream: ClientDuplexStream<Request[], Result<Response>[]> | undefined;
  private isStreamConnected = false;
  /** When the stream last opened, received a response, or sent a batch with none in flight. */
  private lastProgressMs = 0;
  /** When the first of the consecutive stalled streams that `releaseStreamIfIdle` ended last made progress. */
  private stalledSinceMs: number | undefined;
  private isFlushScheduled = false;
  private watchdogTimer: NodeJS.Timeout | undefined;
  private watchdogDueMs = Infinity;
  private onDrained: (() => void) | undefined;

  constructor(
    private readonly connection: Connection,
    private readonly options: BatcherOptions<Request, Response>,
  ) {}

  submitRequest(request: Request, timeoutMs: number, signal?: AbortSignal): Promise<Response> {
    if (signal?.aborted) return Promise.reject(signal.reason as Error);
    // The deadline must be finite: to the watchdog, Infinity means that no request is pending.
    const deadlineMs = performance.now() + Math.min(timeoutMs, Number.MAX_SAFE_INTEGER);
    const pending = new PendingRequest<Request, Response>(request, deadlineMs, signal);
    const byteCount = this.options.estimateSize(request);
    if (byteCount > MAX_MESSAGE_BYTES) {
      this.failRequest(pending, createInvalidArgumentError('the request exceeds the maximum message size'));
    } else if (timeoutMs > 0) {
      this.enqueueRequest(pending, byteCount);
    } else {
      const message = 'the deadline expired before the request was sent';
      this.failRequest(pending, new ToolcapError(status.DEADLINE_EXCEEDED, message));
    }
    return pending.promise;
  }

  /** Resolves when every request has a response or has timed out. */
  drain(): Promise<void> {
    return new Promise((resolve) => {
      this.onDrained = resolve;
      this.runWatchdog();
    });
  }

  /** Whether the server has yet to respond to a request, including one that has timed out. */
  get hasInFlightRequests(): boolean {
    return this.inFlightBatches.length > 0;
  }

  /** Releases the stream and its timer without waiting for the idle timeout, unless a request is pending. */
  releaseStreamIfIdle(): void {
    const nowMs = performance.now();
    if (this.expireRequests(nowMs) < Infinity) return;
    const isStalled = this.stream !== undefined && this.isStreamStalled();
    this.stalledSinceMs = isStalled ? (this.stalledSinceMs ?? this.lastProgressMs) : undefined;
    this.releaseStream();
    // These streams end before the watchdog can detect a stall, so their durations are added up here.
    if (nowMs - (this.stalledSinceMs ?? nowMs) >= STALL_TIMEOUT_MS) {
      this.stalledSinceMs = undefined;
      this.connection.reconnect();
    }
    this.runWatchdog();
  }

  /** Fails every pending request, and releases the stream and its timer. */
  close(): void {
    const error = createClientClosedError();
    for (const { entries } of [...this.inFlightBatches, ...this.queuedBatches]) {
      for (const pending of entries) this.failRequest(pending, error);
    }
    this.releaseStream();
    this.runWatchdog();
  }

  private enqueueRequest(pending: PendingRequest<Request, Response>, byteCount: number): void {
    const lastBatch = this.queuedBatches.at(-1);
    if (
      lastBatch &&
      lastBatch.entries.length < MAX_BATCH_SIZE &&
      lastBatch.byteCount + byteCount <= MAX_MESSAGE_BYTES
    ) {
      lastBatch.entries.push(pending);
      lastBatch.byteCount += byteCount;
    } else if (this.queuedBatches.length < MAX_QUEUED_BATCHES) {
      this.queuedBatches.push({ entries: [pending], byteCount, sentAtMs: 0, isRetry: false });
    } else {
      this.failRequest(pending, QUEUE_FULL_ERROR);
      return;
    }
    this.scheduleWatchdog(pending.deadlineMs);
    this.scheduleFlush();
  }

  private readonly scheduleFlush = (): void => {
    if (this.isFlushScheduled || this.queuedBatches.length === 0) return;
    this.isFlushScheduled = true;
    setImmediate(this.flushQueue);
  };

  private readonly flushQueue = (): void => {
    this.isFlushScheduled = false;
    if (this.queuedBatches.length === 0) return;
    // Opening a stream starts connecting. It fails immediately if the server is known to be unreachable.
    const stream = (this.stream ??= this.openStream());
    // Requests stay queued until the stream connects, so that an abandoned one is never sent or charged.
    this.isStreamConnected ||= this.connection.isReady;
    if (!this.isStreamConnected) {
      this.connection.notifyWhenReady(this.scheduleFlush);
      return;
    }

    const nowMs = performance.now();
    if (this.inFlightBatches.length === 0) this.lastProgressMs = nowMs;
    while (this.queuedBatches.length > 0 && this.inFlightBatches.length < MAX_IN_FLIGHT_BATCHES) {
      const batch = this.queuedBatches.shift()!;
      batch.entries = batch.entries.filter(isAwaited);
      if (batch.entries.length === 0) continue;
      batch.sentAtMs = nowMs;
      this.inFlightBatches.push(batch);
      stream.write(batch.entries.map((pending) => pending.request));
    }
  };

  private openStream(): ClientDuplexStream<Request[], Result<Response>[]> {
    const streamId = randomUUID();
    let batchIndex = 0;
    const stream = this.connection.openStream(this.options.method, streamId);
    this.isStreamConnected = false;
    this.lastProgressMs = performance.now();
    let finalStatus: StatusObject;
    stream.on('data', (results: Result<Response>[]) => {
      if (stream === this.stream) this.handleResults(results, formatBatchReference(streamId, batchIndex++));
    });
    stream.on('error', () => undefined); // The 'status' event carries the same error.
    stream.on('status', (receivedStatus: StatusObject) => (finalStatus = receivedStatus));
    // Unlike 'status', 'end' is emitted after the last response.
    stream.on('end', () => {
      if (stream !== this.stream) return;
      const { code, details: message } = finalStatus;
      if (code === status.OK) this.requeueInFlightBatches();
      else this.handleStreamFailure(convertGrpcError({ code, message }));
    });
    return stream;
  }

  private handleResults(results: Result<Response>[], batchReference: string): void {
    if (results.length !== this.inFlightBatches[0]?.entries.length) {
      this.handleStreamFailure(createUnavailableError('the response count does not match the request count'));
      return;
    }
    const { entries } = this.inFlightBatches.shift()!;
    for (let i = 0; i < entries.length; i++) {
      const pending = entries[i]!;
      const { response, error } = results[i]!;
      if (error) this.failRequest(pending, convertGrpcError(error), true);
      else if (pending.abandonReason)
        this.options.onLateResponse?.(pending, response, `${batchReference}${i}`);
      else pending.resolve(response);
    }
    this.lastProgressMs = performance.now();
    this.resumeProcessing();
  }

  /** Status OK guarantees that the server did not process the batches still in flight, so all are resent. */
  private requeueInFlightBatches(): void {
    this.queuedBatches.unshift(...this.inFlightBatches);
    this.inFlightBatches = [];
    this.stream = undefined;
    this.resumeProcessing();
  }

  private handleStreamFailure(error: ToolcapError): void {
    const { inFlightBatches, isStreamConnected } = this;
    this.inFlightBatches = [];
    this.stream?.cancel();
    this.stream = undefined;
    if (!isStreamConnected) {
      for (const { entries } of this.queuedBatches.splice(0)) {
        for (const pending of entries) this.failRequest(pending, error);
      }
    }
    this.queuedBatches.unshift(...inFlightBatches.flatMap((batch) => this.failOrRetryBatch(batch, error)));
    this.resumeProcessing();
  }

  /**
   * Handles a `batch` that the server may have processed. Returns its retryable requests as a batch for one
   * retry, and fails the others with `error`.
   */
  private failOrRetryBatch(batch: Batch<Request, Response>, error: ToolcapError): Batch<Request, Response>[] {
    const canRetry = !batch.isRetry && performance.now() - batch.sentAtMs < RETRY_WINDOW_MS;
    const entries: PendingRequest<Request, Response>[] = [];
    for (const pending of batch.entries) {
      if (canRetry && this.options.isRetryable(pending.request)) entries.push(pending);
      else this.failRequest(pending, error, true);
    }
    return entries.length > 0 ? [{ ...batch, entries, isRetry: true }] : [];
  }

  private failRequest(
    pending: PendingRequest<Request, Response>,
    error: ToolcapError,
    isDelivered = false,
  ): void {
    if (pending.abandonReason) return;
    pending.abandonReason = 'failed';
    pending.isDelivered = isDelivered;
    this.options.onFailure(pending, error);
  }

  private resumeProcessing(): void {
    this.scheduleFlush();
    if (this.onDrained) this.scheduleWatchdog(0);
  }

  private scheduleWatchdog(dueMs: number): void {
    if (dueMs >= this.watchdogDueMs) return;
    const nowMs = performance.now();
    this.watchdogDueMs = Math.min(dueMs, nowMs + IDLE_TIMEOUT_MS);
    clearTimeout(this.watchdogTimer);
    // setImmediate lets responses that arrived during an event-loop stall be read before deadlines expire.
    this.watchdogTimer = setTimeout(
      () => setImmediate(this.runWatchdog),
      Math.max(this.watchdogDueMs - nowMs, MIN_WATCHDOG_INTERVAL_MS),
    );
  }

  /** Enforces all request deadlines, the stall timeout and the idle timeout from a single timer. */
  private readonly runWatchdog = (): void => {
    clearTimeout(this.watchdogTimer);
    this.watchdogDueMs = Infinity;
    const nowMs = performance.now();
    const nextDeadlineMs = this.expireRequests(nowMs);
    const inactiveMs = nowMs - this.lastProgressMs;

    if (this.onDrained && nextDeadlineMs === Infinity) {
      this.onDrained();
      this.onDrained = undefined;
    }
    if (this.stream && inactiveMs >= STALL_TIMEOUT_MS && this.isStreamStalled()) {
      this.replaceStalledStream();
    } else if (
      this.isStreamConnected &&
      inactiveMs >= IDLE_TIMEOUT_MS &&
      this.inFlightBatches.length + this.queuedBatches.length === 0
    ) {
      this.releaseStream();
    }
    if (this.stream || this.queuedBatches.length > 0) {
      this.scheduleWatchdog(Math.min(nextDeadlineMs, nowMs + IDLE_TIMEOUT_MS));
    }
  };

  /** Fails the requests whose deadline has passed. Returns the earliest remaining deadline, or Infinity. */
  private expireRequests(nowMs: number): number {
    let nextDeadlineMs = Infinity;
    let error: ToolcapError | undefined;
    const expireBatch = ({ entries }: Batch<Request, Response>, isDelivered: boolean): void => {
      for (const pending of entries) {
        if (pending.deadlineMs <= nowMs) {
          this.failRequest(pending, (error ??= createUnavailableError(TIMEOUT_MESSAGE)), isDelivered);
        } else if (isDelivered || !pending.abandonReason) {
          // Includes aborted calls that were sent: the response may carry a receipt to settle.
          nextDeadlineMs = Math.min(nextDeadlineMs, pending.deadlineMs);
        }
      }
    };
    for (const batch of this.inFlightBatches) expireBatch(batch, true);
    for (const batch of this.queuedBatches) expireBatch(batch, false);
    this.queuedBatches = this.queuedBatches.filter(({ entries }) => entries.some(isAwaited));
    return nextDeadlineMs;
  }

  /** Whether the stream has not connected, or every request of its oldest in-flight batch is abandoned. */
  private isStreamStalled(): boolean {
    return !this.isStreamConnected || this.inFlightBatches[0]?.entries.some(isAwaited) === false;
  }

  private replaceStalledStream(): void {
    // Unsent batches are not failed: they stay queued for the new connection.
    const unsentBatches = this.queuedBatches.splice(0);
    this.handleStreamFailure(createUnavailableError(TIMEOUT_MESSAGE));
    this.queuedBatches.push(...unsentBatches);
    this.connection.reconnect();
    this.scheduleFlush();
  }

  private releaseStream(): void {
    if (this.isStreamConnected && this.inFlightBatches.length === 0) this.stream?.end();
    else this.stream?.cancel();
    this.stream = undefined;
    this.inFlightBatches = [];
  }
}
