import { mergeObjects } from '../../../proto/typescript/merge-objects';
import { COST_FIELDS, validateFieldNames, type FieldNames } from '../../../proto/typescript/fields';
import type { Call } from '../../../proto/typescript/messages';
import {
  getParams,
  isRequestId,
  isResponse,
  type Message,
  type RequestId,
} from '../../../proto/typescript/mcp/json-rpc';
import type { ToolCallFields } from '../../../proto/typescript/mcp/tool-call';
import { TOOL_CALL_METHOD } from '../../../proto/typescript/mcp/validation';
import type { Reservation } from '../../../proto/typescript/reservation';
import type { Client } from '../client';
import { createInvalidArgumentError } from '../errors';
import { assertOptionNames } from '../options';
import { BatchCollector } from './batch-collector';
import { CallTracker, type Admission } from './call-tracker';
import { reserveWithClient } from '../client-reservation';
import { createCatalogSource, LIST_CHANGED_METHOD } from './tool-catalog';

/** Transport metadata of a message. Over HTTP, `authInfo` comes from the verified access token. */
export interface MessageInfo {
  authInfo?: { clientId: string; scopes: string[]; extra?: Record<string, unknown> };
}

/** The subset of the MCP SDK's `Transport` that the guard uses. */
export interface Transport {
  start(): Promise<void>;
  send(message: object, options?: object): Promise<void>;
  close(): Promise<void>;
  onmessage?(message: unknown, info?: MessageInfo): void;
  onerror?: (error: Error) => void;
  onclose?: () => void;
  readonly sessionId?: string;
  setProtocolVersion?: (version: string) => void;
  setSupportedProtocolVersions?: (versions: string[]) => void;
}

export interface ToolRequest extends MessageInfo {
  /** `clientId` identifies the OAuth application. The token verifier puts the user in `extra.sub`. */
  authInfo?: MessageInfo['authInfo'] & { extra?: { sub?: string } };
  tool: string;
  /** Unvalidated input from the agent. */
  arguments: unknown;
}

type CallDescription = Pick<Call, 'cost' | 'attributes' | 'amounts'>;

export interface GuardOptions {
  client: Client;
  /**
   * The caller, or a function that returns it. Never derive it from what the MCP client reports about itself.
   * Without a caller, the tool does not run.
   */
  caller: string | ((request: ToolRequest) => string | undefined);
  /** Returns the call's `cost`, `attributes` and `amounts`, for rules that need them. */
  describe?: (request: ToolRequest) => CallDescription | Promise<CallDescription>;
}

const GUARD_OPTIONS: FieldNames<GuardOptions> = { client: true, caller: true, describe: true };
const DESCRIPTION_FIELDS: FieldNames<CallDescription> = { ...COST_FIELDS, attributes: true };

/** Decides a tool call. `signal` aborts if the client cancels the call first. */
export type ReserveToolCall = (
  fields: ToolCallFields,
  request: ToolRequest,
  signal: AbortSignal,
) => Promise<Reservation>;

/** Wraps an MCP server's transport, and forwards only the tool calls that toolcap allows. */
export class GuardedTransport {
  onmessage: Transport['onmessage'];
  onerror: Transport['onerror'];
  onclose: Transport['onclose'];
  private readonly tracker = new CallTracker();
  private readonly catalogSource = createCatalogSource();
  private readonly pendingDecisions = new Set<Promise<void>>();
  private readonly batchCollector = new BatchCollector(
    (responses) => void this.innerTransport.send(responses).catch(this.reportError),
  );

  constructor(
    private readonly innerTransport: Transport,
    private readonly reserveToolCall: ReserveToolCall,
  ) {
    // Adopt the callbacks already set on `innerTransport`, so that they receive only checked calls.
    this.onmessage = innerTransport.onmessage?.bind(innerTransport);
    this.onerror = innerTransport.onerror;
    this.onclose = innerTransport.onclose;
  }

  get sessionId(): string | undefined {
    return this.innerTransport.sessionId;
  }

  setProtocolVersion(version: string): void {
    this.innerTransport.setProtocolVersion?.(version);
  }

  setSupportedProtocolVersions(versions: string[]): void {
    this.innerTransport.setSupportedProtocolVersions?.(versions);
  }

  start(): Promise<void> {
    this.innerTransport.onmessage = (message, info) => this.handlePayload(message, info);
    this.innerTransport.onerror = this.reportError;
    this.innerTransport.onclose = () => {
      this.tracker.abandonAllRequests();
      this.onclose?.();
    };
    return this.innerTransport.start();
  }

  close(): Promise<void> {
    return this.innerTransport.close();
  }

  async send(message: object, options?: object): Promise<void> {
    if (this.tracker.consumePollResponse(message)) return;
    if ((message as Message).method === LIST_CHANGED_METHOD) this.catalogSource.findCatalog()?.clearTools();
    const settlement = this.tracker.observeServerMessage(message);
    if (settlement) await settlement;
    if (!isResponse(message) || !this.batchCollector.completeRequest(message.id, message)) {
      await this.innerTransport.send(message, options);
    }
  }

  /** Resolves when every tool call received so far has been forwarded, refused or cancelled. */
  async decided(): Promise<void> {
    await Promise.all(this.pendingDecisions);
  }

  /** Runs the handler of the call `id`, which keeps its slot until `handler` returns, even if it is cancelled. */
  async runHandler(id: RequestId, handler: () => unknown): Promise<unknown> {
    const request = this.tracker.findRequest(id);
    if (!request) return handler();
    request.isHandlerRunning = true;
    try {
      return await handler();
    } finally {
      request.isHandlerRunning = false;
      if (request.isAbandoned) void this.tracker.endRequest(request);
    }
  }

  /** For a server that reports whether it has invoked the tool of the call `id`. This replaces the catalog. */
  setToolInvoked(id: unknown, isInvoked: boolean): void {
    const request = this.tracker.findRequest(id);
    if (request) request.isRejectionExpected = !isInvoked;
  }

  /** Releases the slots of all calls. Call it only if no tool can still be running. */
  releaseAllSlots(): void {
    this.tracker.endAllRequests();
  }

  private handlePayload(payload: unknown, info?: MessageInfo): void {
    const isBatch = Array.isArray(payload) && payload.length > 0;
    if (isBatch) this.batchCollector.registerBatch(payload);
    for (const message of (isBatch ? payload : [payload]) as Message[]) this.handleMessage(message, info);
  }

  private handleMessage(message: Message, info?: MessageInfo): void {
    const admission = this.tracker.admitMessage(message, {
      reserveCall: (fields, { signal }) =>
        this.reserveCall(
          fields,
          mergeObjects(info, { tool: fields.tool, arguments: getParams(message).arguments }),
          signal,
        ),
      sendPoll: (request) => this.onmessage?.(request, info),
      catalogSource: this.catalogSource,
    });
    if (admission instanceof Promise) {
      const pendingDecision: Promise<void> = admission
        .then((result) => this.applyAdmission(result, message, info))
        .catch(this.reportError)
        .finally(() => this.pendingDecisions.delete(pendingDecision));
      this.pendingDecisions.add(pendingDecision);
      return;
    }
    this.applyAdmission(admission, message, info);
    if (admission.response) return;
    if (message.method === TOOL_CALL_METHOD)
      this.reportError(new Error('Dropped a tools/call message without an id'));
    const { requestId } = getParams(message);
    if (message.method === 'notifications/cancelled' && isRequestId(requestId))
      this.batchCollector.completeRequest(requestId);
  }

  private applyAdmission({ shouldForward, response }: Admission, message: Message, info?: MessageInfo): void {
    if (shouldForward) this.onmessage?.(message, info);
    else if (response) this.sendResponse(response);
  }

  private async reserveCall(
    fields: ToolCallFields,
    request: ToolRequest,
    signal: AbortSignal,
  ): Promise<Reservation> {
    try {
      return await this.reserveToolCall(fields, request, signal);
    } catch (error) {
      if (!signal.aborted) this.reportError(error);
      throw error;
    }
  }

  /** Sends a response that the guard generated instead of the MCP server. */
  private sendResponse(response: Message): void {
    if (isRequestId(response.id) && this.batchCollector.completeRequest(response.id, response)) return;
    this.innerTransport.send(response).catch(this.reportError);
  }

  private readonly reportError = (error: unknown): void => this.onerror?.(error as Error);
}

/** Wraps `transport` with rate limiting. Connect the MCP server to the returned transport. */
export function guardTransport(transport: Transport, options: GuardOptions): GuardedTransport {
  assertOptionNames(options, GUARD_OPTIONS);
  return new GuardedTransport(transport, async (fields, request, signal) => {
    const { client, caller, describe } = options;
    const callerName = typeof caller === 'string' ? caller : caller(request);
    const description = (describe && (await describe(request))) ?? {};
    const descriptionError = validateFieldNames('the description', description, DESCRIPTION_FIELDS);
    if (descriptionError) throw createInvalidArgumentError(descriptionError);
    const { cost, attributes, amounts } = description;
    const call = mergeObjects(fields, { caller: callerName ?? '', cost, attributes, amounts });
    return reserveWithClient(client, call, signal);
  });
}
