// The MCP message handling of the guard, the stdio proxy and the HTTP proxy.
import { unmarkNumber } from '../../../proto/typescript/arguments/exact-numbers';
import {
  INVALID_REQUEST,
  buildErrorResponse,
  getParams,
  isRequest,
  isRequestId,
  isResponse,
  type Message,
  type RequestId,
} from '../../../proto/typescript/mcp/json-rpc';
import {
  buildNotRunResult,
  buildRefusalResult,
  type ErrorResult,
} from '../../../proto/typescript/mcp/refusal';
import { attachRefusedTask, buildRefusedTaskResponse } from '../../../proto/typescript/mcp/refused-task';
import { readRevision } from '../../../proto/typescript/mcp/revision';
import {
  buildToolCallFields,
  isRejectedBeforeRun,
  isRejectionResult,
  type ToolCallFields,
} from '../../../proto/typescript/mcp/tool-call';
import { TOOL_CALL_METHOD, validateMessage } from '../../../proto/typescript/mcp/validation';
import type { Reservation } from '../../../proto/typescript/reservation';
import { isObject } from '../../../proto/typescript/validation';
import { clampTimerDelay } from '../../../proto/typescript/timers';
import { ToolcapError } from '../errors';
import { TaskMonitor, getRunningTaskId } from './task-monitor';
import type { CatalogSource } from './tool-catalog';

/** How long the id of an abandoned request without a slot stays in use. */
const ABANDONED_ID_TTL_MS = 60_000;

/** What the tracker needs from the transport that delivered a message. */
export interface MessageContext {
  /** Decides the tool call. `cancellation.signal` aborts if the client cancels it first. */
  reserveCall(fields: ToolCallFields, cancellation: { readonly signal: AbortSignal }): Promise<Reservation>;
  /** Sends a task poll to the server. Its response must be passed to `consumePollResponse`. */
  readonly sendPoll: (request: Message) => void;
  readonly catalogSource: CatalogSource;
}

/** `response` is set if the tracker responds to the message itself. */
export interface Admission {
  readonly shouldForward: boolean;
  readonly response?: Message;
}

const FORWARD: Admission = { shouldForward: true };
const DROP: Admission = { shouldForward: false };

/** A client's request without a response yet. */
export interface OpenRequest {
  readonly key: string;
  readonly sendPoll: MessageContext['sendPoll'];
  /** Set while a tool call is being decided. */
  abortController?: AbortController;
  /** Set once a tool call is allowed. */
  reservation?: Reservation;
  /** A tool can rethrow the client's error response to a server request, so the client could forge a rejection. */
  hasServerRequest?: boolean;
  /** Set for a tool call. */
  tool?: string;
  /** From the tool call's `_meta`. The polls of its task must repeat it. */
  revision?: string;
  /** Evidence besides the response: the call contradicts `tools/list`, or the SDK has not invoked a tool. */
  isRejectionExpected?: boolean;
  /** Set for `tools/list`. */
  onResponse?: (response: Message) => void;
  isHandlerRunning?: boolean;
  isAbandoned?: boolean;
  expiryTimer?: NodeJS.Timeout;
}

/** Some servers read the ids `1`, `"1"` and `1.5` as the same id, and some respond with the nearest double. */
export function getRequestKey(id: RequestId): string {
  const value = unmarkNumber(id);
  return typeof value === 'number' ? String(Math.trunc(value)) : value;
}

/** Also true under a monthly rule, whose `windowMs` is 0 too. That only delays a settlement. */
export const mayHoldSlot = ({ decision }: Reservation): boolean =>
  decision.receipt !== '' && decision.rules.some(({ windowMs }) => windowMs === 0);

const isRefundable = (
  { hasServerRequest, isRejectionExpected, tool = '' }: OpenRequest,
  response: Message,
): boolean =>
  !hasServerRequest &&
  (isRejectedBeforeRun(response) || (!!isRejectionExpected && isRejectionResult(response, tool)));

/** Only a `ToolcapError` message is known to contain no secret. */
function buildFailureResult(error: unknown): ErrorResult {
  const cause = error instanceof ToolcapError ? ` (${error.message})` : '';
  return buildNotRunResult(
    `its rate limit could not be checked${cause}. Waiting will not help, so tell the user.`,
  );
}

/** Tracks the requests of one connection or session, and holds each tool call's slot until the tool has ended. */
export class CallTracker {
  /** Includes the requests that are not tool calls: a response to a reused id would release a call's slot. */
  private readonly requestsByKey = new Map<string, OpenRequest>();
  private taskMonitor: TaskMonitor | undefined;

  /** `onIdle` is called whenever the last request or task ends. */
  constructor(private readonly onIdle?: () => void) {}

  get isIdle(): boolean {
    return this.requestsByKey.size === 0 && !this.taskMonitor?.hasTasks;
  }

  findRequest(id: unknown): OpenRequest | undefined {
    return isRequestId(id) ? this.requestsByKey.get(getRequestKey(id)) : undefined;
  }

  /** Handles one unvalidated message from the client. Returns a promise only for a tool call. */
  admitMessage(payload: unknown, context: MessageContext): Admission | Promise<Admission> {
    const message = payload as Message;
    const response = validateMessage(payload) ?? buildRefusedTaskResponse(message);
    if (response) return { shouldForward: false, response };
    if (!isRequest(message)) {
      if (message.method === 'notifications/cancelled') {
        const request = this.findRequest(getParams(message).requestId);
        if (request) this.abandonRequest(request);
      }
      if (message.error !== undefined) this.recordServerRequest();
      return message.method === TOOL_CALL_METHOD ? DROP : FORWARD;
    }
    const request: OpenRequest = { key: getRequestKey(message.id), sendPoll: context.sendPoll };
    if (this.requestsByKey.has(request.key)) {
      const errorMessage = 'A request with this id is still running';
      return {
        shouldForward: false,
        response: buildErrorResponse(message.id, INVALID_REQUEST, errorMessage),
      };
    }
    this.requestsByKey.set(request.key, request);
    if (message.method === 'tools/list') {
      const { catalogSource } = context;
      request.onResponse = catalogSource.addPage.bind(catalogSource, getParams(message).cursor);
    }
    return message.method === TOOL_CALL_METHOD ? this.decideCall(message, request, context) : FORWARD;
  }

  /**
   * Handles one message from the server. Send it only after the returned promise resolves: the agent may make
   * its next call as soon as it receives the message.
   */
  observeServerMessage(message: Message): Promise<void> | undefined {
    if (isRequest(message)) this.recordServerRequest();
    const request = isResponse(message) ? this.findRequest(message.id) : undefined;
    if (!request?.reservation) {
      request?.onResponse?.(message);
      if (request && !request.abortController) this.removeRequest(request);
      return this.taskMonitor?.observeMessage(message);
    }
    const taskId = mayHoldSlot(request.reservation) ? getRunningTaskId(message) : undefined;
    if (taskId === undefined) {
      return this.endRequest(request, isRefundable(request, message));
    }
    this.taskMonitor ??= new TaskMonitor(() => this.notifyIfIdle());
    this.taskMonitor.watchTask(taskId, request.sendPoll, request.reservation, request.revision);
    this.removeRequest(request);
    return undefined;
  }

  /** Returns false if `message` is not the response to a task poll, and must be sent to the client. */
  consumePollResponse(message: Message): boolean {
    return this.taskMonitor?.consumePollResponse(message) ?? false;
  }

  stopPollingTask(taskId: unknown): void {
    this.taskMonitor?.stopPolling(taskId);
  }

  /** Settles `request`, unless it has ended already. Returns a promise if the next decision depends on that. */
  endRequest(request: OpenRequest, shouldRefund = false): Promise<void> | undefined {
    const { reservation } = request;
    if (!this.removeRequest(request) || !reservation) return undefined;
    if (shouldRefund) return reservation.refundCall();
    const settlement = reservation.settleCall();
    return mayHoldSlot(reservation) ? settlement : undefined;
  }

  /**
   * For a request that the client cancelled, or whose response may never arrive. The tool may still run, so
   * the slot is held until a late response arrives or its lease expires.
   */
  abandonRequest(request: OpenRequest): void {
    if (request.isAbandoned || this.requestsByKey.get(request.key) !== request) return;
    request.isAbandoned = true;
    const { abortController, reservation } = request;
    if (abortController) {
      this.removeRequest(request);
      abortController.abort();
      return;
    }
    if (request.isHandlerRunning) return;
    reservation?.stopRenewing();
    const ttlMs =
      reservation && mayHoldSlot(reservation) ? reservation.decision.renewWithinMs : ABANDONED_ID_TTL_MS;
    request.expiryTimer = setTimeout(() => void this.endRequest(request), clampTimerDelay(ttlMs)).unref();
  }

  abandonAllRequests(): void {
    for (const request of this.requestsByKey.values()) this.abandonRequest(request);
    this.taskMonitor?.abandonAllTasks();
  }

  /** Releases every slot. For when the server has exited. */
  endAllRequests(): void {
    for (const request of this.requestsByKey.values()) {
      request.abortController?.abort();
      void this.endRequest(request);
    }
    this.taskMonitor?.finishAllTasks();
  }

  private async decideCall(
    message: Message & { id: RequestId },
    request: OpenRequest,
    context: MessageContext,
  ): Promise<Admission> {
    const params = getParams(message);
    const isOpen = (): boolean => this.requestsByKey.get(request.key) === request;
    request.abortController = new AbortController();
    let result: ErrorResult;
    try {
      const fields = buildToolCallFields(params);
      const reservation = await context.reserveCall(fields, request.abortController);
      if (reservation.decision.allowed && isOpen()) {
        request.abortController = undefined;
        request.reservation = reservation;
        request.tool = fields.tool;
        request.revision = readRevision(params);
        request.isRejectionExpected = context.catalogSource
          .findCatalog()
          ?.isInvalidCall(fields.tool, fields.arguments);
        return FORWARD;
      }
      if (reservation.decision.allowed) await reservation.refundCall();
      result = buildRefusalResult(reservation.decision);
    } catch (error) {
      result = buildFailureResult(error);
    }
    if (!this.removeRequest(request)) return DROP;
    const response = {
      jsonrpc: '2.0',
      id: message.id,
      result: isObject(params.task) ? attachRefusedTask(result) : result,
    };
    return { shouldForward: false, response };
  }

  private recordServerRequest(): void {
    for (const request of this.requestsByKey.values()) request.hasServerRequest = true;
  }

  /** Returns false if `request` has ended already. */
  private removeRequest(request: OpenRequest): boolean {
    if (this.requestsByKey.get(request.key) !== request) return false;
    this.requestsByKey.delete(request.key);
    clearTimeout(request.expiryTimer);
    this.notifyIfIdle();
    return true;
  }

  private notifyIfIdle(): void {
    if (this.isIdle) this.onIdle?.();
  }
}
