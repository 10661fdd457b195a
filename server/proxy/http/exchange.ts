import type { IncomingMessage, ServerResponse } from 'node:http';
import { Readable } from 'node:stream';
import type { Dispatcher } from 'undici';
import { mergeObjects } from '../../../proto/typescript/merge-objects';
import type { Call, Result } from '../../../proto/typescript/messages';
import type { Reservation } from '../../../proto/typescript/reservation';
import type { Identity } from '../../auth/identity';
import type { ProxySpan } from '../../observability/tracing/proxy-span';
import { applyTraceHeader } from '../../observability/tracing/traceparent';
import type { ProxyConfig } from '../../rules/proxy-config';
import type { ReservationManager } from '../reservations';
import { filterRequestHeaders, type HeaderMap } from './headers';
import type { Outcome } from './proxy-metrics';
import { Relay, type RelayResult, type ResponseFilter } from './relay';
import { readRequestBody, type BodyMemoryLimit } from './request-body';
import { buildUpstreamPath, getSubpath, type RequestTarget, type Route } from './router';
import { parseStrictJson } from './strict-json';
import { appendVia } from './via';

/** undici retains a Buffer until the response ends, so a larger body is passed as a stream. */
const MAX_RETAINED_BODY_BYTES = 16 * 1024;

export interface ExchangeServices {
  readonly dispatcher: Dispatcher;
  readonly reservations: ReservationManager;
  readonly bodyMemory: BodyMemoryLimit;
}

export interface UpstreamRequest {
  /** Appended to the route's `upstream`. Default: none. */
  subpath?: string;
  query?: string;
  /** From `buildUpstreamHeaders`, plus the upstream's credential. */
  headers: HeaderMap;
  /** JSON. */
  body?: Buffer;
  /** A subscription has no idle timeout, and ends as soon as a shutdown starts. */
  isSubscription?: boolean;
}

function createBodyStream(body: Buffer): Readable {
  const stream = new Readable({ read: () => undefined });
  stream.push(body);
  stream.push(null);
  return stream;
}

/** One authenticated request and its response: all that a protocol needs from the proxy. */
export class Exchange {
  readonly subpath: string;
  readonly query: string;
  /** For the metrics. A protocol sets `refused`. */
  outcome: Outcome = 'forwarded';
  relayResult: RelayResult | undefined;
  isSubscription = false;
  private relay: Relay | undefined;
  private bodyByteCount = 0;

  constructor(
    readonly request: IncomingMessage,
    readonly response: ServerResponse,
    { path, query }: RequestTarget,
    readonly route: Route,
    readonly identity: Identity,
    readonly config: ProxyConfig,
    readonly services: ExchangeServices,
    /** Undefined if tracing is off. */
    readonly span: ProxySpan | undefined,
  ) {
    this.subpath = getSubpath(route, path);
    this.query = query;
  }

  /** Do not retain the result after `forwardRequest` is called: a response can stream for hours. */
  async readJsonBody(): Promise<{ bytes: Buffer; json: unknown }> {
    const bytes = await readRequestBody(this.request, (byteCount) => {
      const isAcquired = this.services.bodyMemory.acquireBytes(this.identity.caller, byteCount);
      if (isAcquired) this.bodyByteCount += byteCount;
      return isAcquired;
    });
    return { bytes, json: parseStrictJson(bytes) };
  }

  /** The caller's attributes and the built-in fields. */
  buildAttributes(): Record<string, string> {
    const { identity, route } = this;
    return mergeObjects(identity.attributes, { protocol: route.protocol, route: route.path });
  }

  /** Adds the caller, its attributes and the built-in fields to `call`, and decides it. */
  reserveCall(call: Omit<Call, 'caller' | 'attributes'>): Promise<Result<Reservation>> {
    const { identity, request, response, span } = this;
    const traceparent = span ? span.getChildTraceparent(call.traceparent) : call.traceparent;
    const fullCall = mergeObjects(call, {
      caller: identity.caller,
      attributes: this.buildAttributes(),
      traceparent,
    });
    const result = this.services.reservations.reserveCall(
      applyTraceHeader([fullCall], request.headers.traceparent)[0]!,
      () => response.destroyed,
    );
    if (!span) return result;
    return result.then((reserveResult) => {
      if (reserveResult.response) span.recordDecision(call.tool, reserveResult.response.decision);
      return reserveResult;
    });
  }

  /** Returns the client's headers that may reach the upstream. They include no credential. */
  buildUpstreamHeaders(): HeaderMap {
    const headers = filterRequestHeaders(this.request.headers, this.identity.credential);
    const { headerName } = this.config.identity;
    if (headerName) Reflect.deleteProperty(headers, headerName);
    headers['accept-encoding'] = 'identity';
    headers.via = appendVia(this.request);
    return headers;
  }

  /**
   * Sends `upstreamRequest` and streams the response through `filter`. Never rejects. The response to the
   * client ends, with `error` if there is one, when the protocol's `handleRequest` resolves.
   */
  forwardRequest(upstreamRequest: UpstreamRequest, filter: ResponseFilter = {}): Promise<RelayResult> {
    if (this.response.destroyed) {
      this.relayResult = { end: 'client_closed', wasSent: false, status: undefined, error: undefined };
      return Promise.resolve(this.relayResult);
    }
    const resultPromise = this.createRelay(filter);
    const { route } = this;
    const { subpath = '', query = '', headers, body, isSubscription = false } = upstreamRequest;
    this.isSubscription = isSubscription;
    this.span?.injectHeaders(headers);
    const bodyStream = body && body.length > MAX_RETAINED_BODY_BYTES ? createBodyStream(body) : undefined;
    if (bodyStream) bodyStream.on('end', this.releaseBody);
    else this.releaseBody();
    this.services.dispatcher.dispatch(
      {
        origin: route.upstreamUrl.origin,
        path: buildUpstreamPath(route, subpath, query),
        method: this.request.method!,
        headers: body
          ? mergeObjects(headers, {
              'content-type': 'application/json',
              'content-length': String(body.length),
            })
          : headers,
        body: bodyStream ?? body,
        headersTimeout: route.timeoutMs,
        bodyTimeout: isSubscription ? 0 : route.timeoutMs,
      },
      this.relay!,
    );
    return resultPromise;
  }

  /** Before the shutdown's grace period is over, aborts only a subscription. */
  abortForShutdown(isGracePeriodOver: boolean): void {
    if (isGracePeriodOver || this.isSubscription) this.relay?.abortForShutdown();
    if (isGracePeriodOver && !this.relay) this.response.destroy();
  }

  readonly releaseBody = (): void => {
    if (this.bodyByteCount > 0)
      this.services.bodyMemory.releaseBytes(this.identity.caller, this.bodyByteCount);
    this.bodyByteCount = 0;
  };

  private createRelay(filter: ResponseFilter): Promise<RelayResult> {
    return new Promise((resolve) => {
      this.relay = new Relay(this.route, this.response, filter, (result) =>
        resolve((this.relayResult = result)),
      );
    });
  }
}
