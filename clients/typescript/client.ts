import { validateArgumentsDepth } from '../../proto/typescript/arguments/encoding';
import { buildZeroCosts } from '../../proto/typescript/costs';
import {
  CALL_FIELDS,
  SETTLEMENT_FIELDS,
  validateFieldNames,
  type FieldNames,
} from '../../proto/typescript/fields';
import type { Applied, Call, Decision, Settlement } from '../../proto/typescript/messages';
import { limiterService } from '../../proto/typescript/services';
import { validateCall, validateSettlement, type ValidationError } from '../../proto/typescript/validation';
import { Batcher } from './batcher';
import { Connection, type ConnectionOptions } from './connection';
import { createDegradedDecision } from './degraded';
import {
  createClientClosedError,
  createInvalidArgumentError,
  isUnavailableError,
  type ToolcapError,
} from './errors';
import { ActiveLease, type Lease } from './lease';
import { assertOptionNames, assertPositiveTimeout, validateOptionNames } from './options';
import type { PendingRequest } from './pending-request';
import { estimateCallSize, copyCall, copySettlement } from './requests';
import { retryUntilAllowed } from './retry';
import { Settler } from './settler';

export interface ClientOptions extends ConnectionOptions {
  /** The timeout of each request. Default: 1000. */
  timeoutMs?: number;
  /** The decision when the server does not respond. Default: `refuse`. */
  onUnreachable?: 'refuse' | 'allow';
  /**
   * Called with errors that reject no promise: the cause of a decision made without the server, or dropped
   * settlements. Without it, dropped settlements are printed with `console.warn`.
   */
  onError?: (error: ToolcapError) => void;
}

export interface RequestOptions {
  /** Overrides the client's `timeoutMs`. */
  timeoutMs?: number;
  /** Overrides the client's `timeoutMs` with an absolute deadline: a `Date` or epoch milliseconds. */
  deadline?: Date | number;
  /** If it aborts, the promise rejects with `signal.reason`. */
  signal?: AbortSignal;
}

export interface WaitOptions extends Omit<RequestOptions, 'deadline'> {
  /** The total time to retry a refused call. Default: 30,000 for `waitUntilAllowed`, 0 for `run`. */
  maxWaitMs?: number;
}

export type RunOutcome<Value> =
  | { allowed: true; decision: Decision; value: Value }
  | { allowed: false; decision: Decision; value?: undefined };

const DEFAULT_TIMEOUT_MS = 1000;
const DEFAULT_MAX_WAIT_MS = 30_000;

const CLIENT_OPTIONS: FieldNames<ClientOptions> = {
  address: true,
  token: true,
  tls: true,
  timeoutMs: true,
  onUnreachable: true,
  onError: true,
};
const REQUEST_OPTIONS: FieldNames<RequestOptions> = { timeoutMs: true, deadline: true, signal: true };
const WAIT_OPTIONS: FieldNames<WaitOptions> = { maxWaitMs: true, timeoutMs: true, signal: true };

const validateOptions = (options: unknown, optionNames: Record<string, true>): ValidationError =>
  options === undefined ? undefined : validateOptionNames(options, optionNames);

const validateCallArguments = (
  call: Call,
  options: unknown,
  optionNames: Record<string, true>,
): ValidationError =>
  validateFieldNames('the call', call, CALL_FIELDS) ??
  // Copying a Map would drop its entries.
  (call.attributes instanceof Map ? 'attributes must be an object, not a Map' : undefined) ??
  validateCall(call) ??
  validateArgumentsDepth(call.arguments) ??
  validateOptions(options, optionNames);

export class Client {
  private readonly timeoutMs: number;
  private readonly shouldFailOpen: boolean;
  private readonly onError: ClientOptions['onError'];
  private readonly connection: Connection;
  private readonly callBatcher: Batcher<Call, Decision>;
  private readonly settler: Settler;
  /** The runs and renewals that `close` waits for. */
  private readonly activeTasks = new Set<Promise<unknown>>();
  private readonly closeController = new AbortController();
  private closePromise: Promise<void> | undefined;
  private isAcceptingReceipts = true;
  private lastReportedError: ToolcapError | undefined;

  constructor(options: ClientOptions) {
    assertOptionNames(options, CLIENT_OPTIONS);
    const { timeoutMs = DEFAULT_TIMEOUT_MS, onUnreachable = 'refuse' } = options;
    assertPositiveTimeout(timeoutMs);
    if (!['refuse', 'allow'].includes(onUnreachable)) {
      throw createInvalidArgumentError('onUnreachable must be "refuse" or "allow"');
    }
    this.timeoutMs = timeoutMs;
    this.shouldFailOpen = onUnreachable === 'allow';
    this.onError = options.onError;
    this.connection = new Connection(options);
    this.callBatcher = new Batcher<Call, Decision>(this.connection, {
      method: limiterService.ShouldAllowStream,
      estimateSize: estimateCallSize,
      isRetryable: (call) => Boolean(call.requestId),
      onFailure: (pending, error) => this.decideWithoutServer(pending, error),
      onLateResponse: (pending, decision, callReference) =>
        this.settleAbandonedCall(pending, decision, callReference),
    });
    this.settler = new Settler(this.connection, timeoutMs, options.onError);
  }

  /** Requests a decision for `call`. Calls made in the same event-loop iteration are batched. */
  shouldAllow(call: Call, options?: RequestOptions): Promise<Decision> {
    if (this.closePromise) return Promise.reject(createClientClosedError());
    const validationError = validateCallArguments(call, options, REQUEST_OPTIONS);
    if (validationError) return Promise.reject(createInvalidArgumentError(validationError));
    return this.callBatcher.submitRequest(copyCall(call), this.getTimeoutMs(options), options?.signal);
  }

  /**
   * Retries `call` after each `retryAfterMs`, or with backoff when it waits for a slot. Resolves to the last
   * refusal as soon as a retry cannot succeed within `maxWaitMs`.
   */
  waitUntilAllowed(call: Call, options: WaitOptions = {}): Promise<Decision> {
    const validationError = validateCallArguments(call, options, WAIT_OPTIONS);
    if (validationError) return Promise.reject(createInvalidArgumentError(validationError));
    const { maxWaitMs = DEFAULT_MAX_WAIT_MS, timeoutMs, signal } = options;
    return this.retryCall(copyCall(call), maxWaitMs, timeoutMs, signal);
  }

  /**
   * Runs `work` if `call` is allowed, renews the lease while it runs, and settles when it returns or throws.
   * `call.reserve` defaults to true. A refused call is retried only if `maxWaitMs` is set.
   */
  run<Value>(
    call: Call,
    work: (lease: Lease) => Value | Promise<Value>,
    options: WaitOptions = {},
  ): Promise<RunOutcome<Value>> {
    const validationError = validateCallArguments(call, options, WAIT_OPTIONS);
    if (validationError) return Promise.reject(createInvalidArgumentError(validationError));
    if (call.dryRun) {
      const message = 'dry_run must not be set for run, because the work would not be charged';
      return Promise.reject(createInvalidArgumentError(message));
    }
    const callCopy = copyCall(call);
    callCopy.reserve ??= true;
    return this.trackTask(this.decideAndRun(callCopy, work, options));
  }

  /**
   * Releases a call's slots and corrects its costs. After a rejection with code 14, an abort or an expired
   * deadline, the client retries in the background. Calling `settle` again is also safe.
   */
  settle(settlement: Settlement, options?: RequestOptions): Promise<Applied> {
    const error = this.checkReceiptRequest(settlement, options);
    if (error) return Promise.reject(error);
    return this.settler.sendSettlement(
      copySettlement(settlement),
      this.getTimeoutMs(options),
      options?.signal,
    );
  }

  /** Restarts the TTL of `receipt` and of its leases. */
  renew(receipt: string, options?: RequestOptions): Promise<Applied> {
    const error = this.checkReceiptRequest({ receipt }, options);
    if (error) return Promise.reject(error);
    const timeoutMs = this.getTimeoutMs(options);
    return this.trackTask(
      this.connection.callUnary(limiterService.Renew, { receipt }, timeoutMs, options?.signal),
    );
  }

  /**
   * Stops accepting calls, waits for in-flight calls, runs and settlements, retries failed settlements for at
   * most 5 s, and disconnects.
   */
  close(): Promise<void> {
    return (this.closePromise ??= this.drainAndDisconnect());
  }

  private async drainAndDisconnect(): Promise<void> {
    this.closeController.abort();
    await this.callBatcher.drain();
    while (this.activeTasks.size > 0) await Promise.allSettled(this.activeTasks);
    this.isAcceptingReceipts = false;
    await this.settler.flushSettlements(() => this.callBatcher.hasInFlightRequests);
    this.callBatcher.close();
    this.settler.close();
    this.connection.close();
  }

  private trackTask<Value>(promise: Promise<Value>): Promise<Value> {
    this.activeTasks.add(promise);
    return promise.finally(() => this.activeTasks.delete(promise));
  }

  private getTimeoutMs(options: RequestOptions | undefined): number {
    if (options?.deadline === undefined) return options?.timeoutMs ?? this.timeoutMs;
    return Math.min(Number(options.deadline) - Date.now(), options.timeoutMs ?? Infinity);
  }

  /** Returns the error that `settle` or `renew` must reject with, if any. */
  private checkReceiptRequest(
    settlement: Settlement,
    options: RequestOptions | undefined,
  ): ToolcapError | undefined {
    if (!this.isAcceptingReceipts) return createClientClosedError();
    const validationError =
      validateFieldNames('the settlement', settlement, SETTLEMENT_FIELDS) ??
      validateSettlement(settlement) ??
      validateOptions(options, REQUEST_OPTIONS);
    return validationError ? createInvalidArgumentError(validationError) : undefined;
  }

  private decideWithoutServer(pending: PendingRequest<Call, Decision>, error: ToolcapError): void {
    if (!isUnavailableError(error)) {
      pending.reject(error);
      return;
    }
    pending.resolve(createDegradedDecision(this.shouldFailOpen, pending.isDelivered));
    this.reportError(error);
  }

  /** Undoes a decision that arrived too late. The charge is refunded unless the client allowed the call. */
  private settleAbandonedCall(
    { request, abandonReason }: PendingRequest<Call, Decision>,
    { allowed, receipt }: Decision,
    callReference: string,
  ): void {
    const wasAllowed = abandonReason === 'failed' && this.shouldFailOpen;
    if (!allowed || request.dryRun || (wasAllowed && !receipt)) return;
    const costs = wasAllowed ? {} : buildZeroCosts(request);
    this.settler.retryQueue.addSettlement({ receipt: callReference, ...costs });
    // Unlike the reference, a receipt is valid on every replica. But a retry with `requestId` may be using it.
    if (receipt && !request.requestId) this.settler.retryQueue.addSettlement({ receipt, ...costs });
  }

  /** `call` must be valid, and a copy that the caller cannot mutate. */
  private retryCall(
    call: Call,
    maxWaitMs: number,
    timeoutMs?: number,
    signal?: AbortSignal,
  ): Promise<Decision> {
    const sendRequest = (): Promise<Decision> =>
      this.closePromise
        ? Promise.reject(createClientClosedError())
        : this.callBatcher.submitRequest(call, timeoutMs ?? this.timeoutMs, signal);
    return retryUntilAllowed(sendRequest, call, maxWaitMs, [signal, this.closeController.signal]);
  }

  private async decideAndRun<Value>(
    call: Call,
    work: (lease: Lease) => Value | Promise<Value>,
    { maxWaitMs = 0, timeoutMs = this.timeoutMs, signal }: WaitOptions,
  ): Promise<RunOutcome<Value>> {
    const decision = await this.retryCall(call, maxWaitMs, timeoutMs, signal);
    if (!decision.allowed) return { allowed: false, decision };

    const { receipt } = decision;
    const lease = new ActiveLease(call, decision, signal);
    const sendRenewal = (remainingMs: number) =>
      this.renew(receipt, { timeoutMs: Math.min(remainingMs, timeoutMs) });
    if (receipt) lease.startRenewing(sendRenewal);
    try {
      if (signal?.aborted) {
        lease.refund();
        signal.throwIfAborted();
      }
      return { allowed: true, decision, value: await work(lease) };
    } finally {
      lease.stopRenewing();
      if (receipt && !lease.isDetached) {
        await this.settler.settleRun({ receipt, ...lease.costs, traceparent: call.traceparent }, timeoutMs);
      }
    }
  }

  /**
   * Calls `onError` once for an error that many calls share. It runs in a microtask, so that an exception
   * from it cannot interrupt the batcher.
   */
  private reportError(error: ToolcapError): void {
    const { onError } = this;
    if (onError && error !== this.lastReportedError) queueMicrotask(() => onError(error));
    this.lastReportedError = error;
  }
}

/** Creates a client, which connects on its first call. */
export const createClient = (options: ClientOptions): Client => new Client(options);
