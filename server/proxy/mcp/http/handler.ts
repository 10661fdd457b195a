// The `mcp` protocol: Streamable HTTP, in every revision from 2025-03-26 on.
import type { CallTracker, OpenRequest } from '../../../../clients/typescript/mcp/call-tracker';
import { LIST_CHANGED_METHOD } from '../../../../clients/typescript/mcp/tool-catalog';
import {
  INTERNAL_ERROR,
  INVALID_REQUEST,
  buildErrorResponse,
  getParams,
  isRequest,
  isResponse,
  type Message,
} from '../../../../proto/typescript/mcp/json-rpc';
import { readRevision } from '../../../../proto/typescript/mcp/revision';
import { HEADER_MISMATCH, readTraceparent } from '../../../../proto/typescript/mcp/tool-call';
import { MAX_BATCH_CALLS } from '../../../../proto/typescript/messages';
import { isObject } from '../../../../proto/typescript/validation';
import { buildChallenge, readErrorParameters } from '../../http/challenge';
import type { Exchange } from '../../http/exchange';
import type { HeaderMap } from '../../http/headers';
import type { ProtocolContext, ProtocolHandler } from '../../http/protocol';
import { ProxyError } from '../../http/proxy-error';
import type { RelayResult, ResponseHead } from '../../http/relay';
import { parseExactJson, parseWithExactIds, parseWithExactNumbers, stringifyExactJson } from '../exact-json';
import { BatchMerger } from './batch-merger';
import { CatalogCache } from './catalog-cache';
import { sendLocalResponse, sendPayload } from './local-response';
import { createMessageContext } from './message-context';
import { validateMirroredHeaders } from './mirrored-headers';
import { ResponseObserver } from './response-observer';
import { SessionBinder } from './session-binder';
import { SlotHandoff } from './slot-handoff';
import { TrackerRegistry } from './tracker-registry';

const SESSION_HEADER = 'mcp-session-id';
/** From this revision on, there are no sessions, and closing a request's connection cancels it. */
const FIRST_STATELESS_REVISION = '2026-07-28';

interface ForwardedPost {
  readonly tracker: CallTracker;
  readonly requests: readonly OpenRequest[];
  readonly observer: ResponseObserver;
  readonly relayResult: Promise<RelayResult>;
  readonly isCancelledByDisconnect: boolean;
}

/** A server of an older revision rejects this header, and a newer one also requires the body to name it. */
function isStatelessRevision(headers: HeaderMap, message: Message): boolean {
  const revision = headers['mcp-protocol-version'];
  if (typeof revision !== 'string' || revision < FIRST_STATELESS_REVISION) return false;
  return readRevision(getParams(message)) === revision;
}

class McpHandler implements ProtocolHandler {
  private readonly trackers = new TrackerRegistry();
  private readonly catalogCache = new CatalogCache();

  constructor(
    private readonly sessionBinder: SessionBinder,
    private readonly slotHandoff: SlotHandoff,
  ) {}

  async handleRequest(exchange: Exchange): Promise<void> {
    const { request, subpath } = exchange;
    if (subpath !== '' && subpath !== '/') throw new ProxyError(404, 'no route has this path');
    if (request.method !== 'POST' && request.method !== 'GET' && request.method !== 'DELETE') {
      throw new ProxyError(405, 'the method must be GET, POST or DELETE', { allow: 'GET, POST, DELETE' });
    }
    const sessionId = request.headers[SESSION_HEADER]?.toString();
    const headers = await this.buildUpstreamHeaders(exchange, sessionId);
    if (request.method === 'POST') {
      const post = await this.forwardPost(exchange, headers, sessionId);
      if (post) await this.finishPost(post, sessionId);
      return;
    }
    const findTracker = () => this.trackers.findTracker(sessionId);
    const rewriteHead = (head: ResponseHead) => this.rewriteHead(exchange, head);
    const isSubscription = request.method === 'GET';
    const isResumption = sessionId !== undefined && request.headers['last-event-id'] !== undefined;
    const observer = new ResponseObserver((message) => {
      if (message.method === LIST_CHANGED_METHOD) this.catalogCache.deleteSession(sessionId ?? '');
      const settlement = findTracker()?.observeServerMessage(message);
      if (!isResumption || !isResponse(message)) return settlement;
      return Promise.resolve(settlement).then(() => this.slotHandoff.settleResumedCall(sessionId, message));
    }, rewriteHead);
    const { status = 0 } = await exchange.forwardRequest({ headers, isSubscription }, observer);
    if (request.method === 'DELETE' && status >= 200 && status < 300) findTracker()?.abandonAllRequests();
  }

  buildErrorBody({ status, message }: ProxyError): object {
    return buildErrorResponse(undefined, status < 500 ? INVALID_REQUEST : INTERNAL_ERROR, message);
  }

  /** The tools may still run, so their leases are left to expire. */
  close(): void {
    this.sessionBinder.close();
    this.trackers.abandonAllRequests();
  }

  private async buildUpstreamHeaders(exchange: Exchange, sessionId: string | undefined): Promise<HeaderMap> {
    const { identity, route } = exchange;
    const headers = exchange.buildUpstreamHeaders();
    const token = route.apiKey ?? (identity.source === 'jwt' ? identity.credential : undefined);
    if (token) headers.authorization = `Bearer ${token}`;
    if (sessionId === undefined) return headers;
    const upstreamSessionId = await this.sessionBinder.verifySessionId(sessionId, {
      caller: identity.caller,
      routePath: route.path,
    });
    // On 404, a client starts a new session.
    if (upstreamSessionId === undefined) throw new ProxyError(404, 'this caller has no session with this id');
    headers[SESSION_HEADER] = upstreamSessionId;
    return headers;
  }

  private rewriteHead(
    { request, identity, route, config }: Exchange,
    { status, headers }: ResponseHead,
  ): void {
    const { [SESSION_HEADER]: upstreamSessionId, 'www-authenticate': challenge } = headers;
    if (upstreamSessionId !== undefined) {
      headers[SESSION_HEADER] = this.sessionBinder.signSessionId(String(upstreamSessionId), {
        caller: identity.caller,
        routePath: route.path,
      });
    }
    // The upstream's own metadata would name its URL as the resource, not the proxy's.
    if (challenge !== undefined || status === 401) {
      const parameters = readErrorParameters(String(challenge ?? ''));
      headers['www-authenticate'] = buildChallenge(request, route, config, parameters);
    }
  }

  /** Returns before the response ends, so that the body can be collected. Undefined if nothing was forwarded. */
  private async forwardPost(
    exchange: Exchange,
    headers: HeaderMap,
    sessionId: string | undefined,
  ): Promise<ForwardedPost | undefined> {
    const { bytes, json } = await exchange.readJsonBody();
    const isBatch = Array.isArray(json) && json.length > 0;
    if (isBatch && json.length > MAX_BATCH_CALLS) {
      throw new ProxyError(413, `the batch has over ${MAX_BATCH_CALLS} messages`);
    }
    const hasArgumentRule = exchange.services.reservations.rules.argumentFields.size > 0;
    const parseMessage = hasArgumentRule ? parseWithExactNumbers : parseWithExactIds;
    const messages = (isBatch ? parseExactJson(bytes.toString()) : [parseMessage(bytes, json)]) as Message[];
    if (isObject(json)) exchange.span?.setParent(readTraceparent(getParams(json)));
    const headerError = messages
      .map((message) => validateMirroredHeaders(exchange.request.headers, message))
      .find(Boolean);
    if (headerError) {
      exchange.outcome = 'invalid';
      sendPayload(
        exchange.response,
        400,
        buildErrorResponse(isObject(json) ? json.id : undefined, HEADER_MISMATCH, headerError),
      );
      return undefined;
    }

    const tracker = this.trackers.getOrCreateTracker(sessionId);
    const context = createMessageContext(
      exchange,
      headers,
      tracker,
      this.catalogCache.createSource(exchange, headers, sessionId),
    );
    const pendingAdmissions = messages.map((message) => tracker.admitMessage(message, context));
    this.trackers.registerTracker(tracker, sessionId);
    const forwardedMessages: Message[] = [];
    const ownResponses: Message[] = [];
    for (const [index, pendingAdmission] of pendingAdmissions.entries()) {
      const { shouldForward, response } = await pendingAdmission;
      if (shouldForward) forwardedMessages.push(messages[index]!);
      else if (response) ownResponses.push(response);
    }
    if (forwardedMessages.length < messages.length) {
      exchange.outcome = ownResponses.some(({ result }) => result) ? 'refused' : 'invalid';
    }
    if (forwardedMessages.length === 0) {
      sendLocalResponse(exchange.response, messages, ownResponses, isBatch);
      return undefined;
    }

    const requests = forwardedMessages.filter(isRequest).flatMap(({ id }) => tracker.findRequest(id) ?? []);
    const body =
      forwardedMessages.length === messages.length
        ? bytes
        : Buffer.from(stringifyExactJson(forwardedMessages));
    const observer = this.createObserver(exchange, tracker, ownResponses);
    const isSubscription = !isBatch && messages[0]!.method === 'subscriptions/listen';
    return {
      tracker,
      requests,
      observer,
      isCancelledByDisconnect: sessionId === undefined && isStatelessRevision(headers, messages[0]!),
      relayResult: exchange.forwardRequest({ headers, body, isSubscription }, observer),
    };
  }

  private async finishPost(post: ForwardedPost, sessionId: string | undefined): Promise<void> {
    const { tracker, requests, observer } = post;
    const result = await post.relayResult;
    if (post.isCancelledByDisconnect && result.end === 'client_closed' && result.wasSent) {
      for (const request of requests) await tracker.endRequest(request);
    }
    await observer.endRequests(tracker, requests, result, sessionId !== undefined);
    if (sessionId === undefined || !observer.isResumable) return;
    const openRequests = requests.filter((request) => tracker.findRequest(request.key) === request);
    await this.slotHandoff.publishReceipts(sessionId, openRequests);
  }

  /** Separate from `forwardPost`, whose closures would retain the body. */
  private createObserver(
    exchange: Exchange,
    tracker: CallTracker,
    ownResponses: Message[],
  ): ResponseObserver {
    const merger = ownResponses.length > 0 ? new BatchMerger(ownResponses) : undefined;
    return new ResponseObserver(
      (message) => tracker.observeServerMessage(message),
      (head) => this.rewriteHead(exchange, head),
      merger,
    );
  }
}

export const createMcpHandler = async ({ limiter }: ProtocolContext): Promise<ProtocolHandler> =>
  new McpHandler(await SessionBinder.create(limiter.store), new SlotHandoff(limiter));
