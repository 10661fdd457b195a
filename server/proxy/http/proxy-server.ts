// Routes and authenticates each request of the proxy listener, passes it to its protocol, and ends its response.
import type { IncomingMessage, ServerResponse } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { Agent } from 'undici';
import { getFailureStatus, sendJson } from '../../api/http/respond';
import { IdentityError, identifyCaller, type Identity } from '../../auth/identity';
import { assertAudience } from '../../auth/jwt';
import { SlotList } from '../../common/slot-list';
import type { Limiter } from '../../limiter/limiter';
import type { ProxySpan } from '../../observability/tracing/proxy-span';
import type { Tracing } from '../../observability/tracing/tracing';
import { ReservationManager } from '../reservations';
import { getCallerUsage } from './caller-usage';
import { buildChallenge } from './challenge';
import { Exchange, type ExchangeServices } from './exchange';
import { handleCors } from './origin';
import { ProxyError } from './proxy-error';
import type { Outcome, RouteMetrics } from './proxy-metrics';
import { BodyMemoryLimit } from './request-body';
import { buildResourceMetadata, METADATA_PATH } from './resource-metadata';
import { findRoute, parseTarget, type Route } from './router';
import type { RoutingTable } from './routing-table';

const USAGE_PATH = '/toolcap/usage';
/** Below the service's drain timeout, so that the aborted requests can still be settled. */
const SHUTDOWN_GRACE_MS = 6000;
const SHUTDOWN_POLL_MS = 20;
const FAILURE_LOG_INTERVAL_MS = 1000;

function getErrorOutcome({ status }: ProxyError): Outcome {
  if (status === 401) return 'unauthenticated';
  if (status === 429) return 'refused';
  if (status === 502 || status === 504) return 'upstream_error';
  return status < 500 ? 'invalid' : 'proxy_error';
}

function sendError(response: ServerResponse, error: ProxyError, route: Route | undefined): void {
  if (response.headersSent) {
    // Closing without the final chunk signals that the response is incomplete.
    response.socket?.destroySoon();
    setTimeout(() => response.destroy(), SHUTDOWN_GRACE_MS).unref();
    return;
  }
  const body = route?.handler.buildErrorBody(error) ?? { error: { message: error.message } };
  sendJson(response, error.status, body, error.headers as Record<string, string>);
}

function endRequestSpan(span: ProxySpan, response: ServerResponse, route: Route, outcome: Outcome): void {
  const status = response.headersSent ? response.statusCode : undefined;
  span.endSpan(outcome, outcome.endsWith('_error') || (status ?? 0) >= 500, {
    'http.request.method': response.req.method,
    'http.route': route.path,
    'http.response.status_code': status,
    'toolcap.protocol': route.protocol,
  });
}

export class ProxyServer {
  /** Undefined while the rules file has no `proxy` section. */
  table: RoutingTable | undefined;
  private readonly services: ExchangeServices;
  private readonly exchanges = new SlotList<Exchange>();
  private nextFailureLogMs = 0;

  constructor(
    private readonly limiter: Limiter,
    private readonly unroutedMetrics: RouteMetrics,
    private readonly log: Logger,
    private readonly tracing: Tracing | undefined,
  ) {
    this.services = {
      dispatcher: new Agent(),
      reservations: new ReservationManager(limiter),
      bodyMemory: new BodyMemoryLimit(),
    };
  }

  async handleRequest(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { table } = this;
    let route: Route | undefined;
    let exchange: Exchange | undefined;
    let slot: number | undefined;
    let outcome: Outcome | undefined;
    let span: ProxySpan | undefined;
    try {
      if (!table) throw new ProxyError(404, 'the rules file has no proxy section');
      const target = parseTarget(request.url!);
      const isOwnPath = target.path === USAGE_PATH || target.path.startsWith(METADATA_PATH);
      route = isOwnPath ? undefined : findRoute(table.routesByPath, target.path);
      if (handleCors(request, response, table.config)) response.end();
      else if (!route) await this.handleOwnPath(request, response, target.path, table);
      else {
        span = this.tracing?.createProxySpan(`${request.method!} ${route.path}`, request.headers.traceparent);
        const identity = await this.authenticateRequest(request, route, table);
        exchange = new Exchange(
          request,
          response,
          target,
          route,
          identity,
          table.config,
          this.services,
          span,
        );
        slot = this.exchanges.addItem(exchange);
        await route.handler.handleRequest(exchange);
        const { end, error } = exchange.relayResult ?? {};
        if (error && !(end === 'shutdown' && exchange.isSubscription && response.headersSent)) throw error;
        outcome = end === 'client_closed' ? end : exchange.outcome;
        response.end();
      }
    } catch (cause) {
      const error = this.reportFailure(cause, route);
      outcome = response.destroyed ? 'client_closed' : getErrorOutcome(error);
      sendError(response, error, route);
    }
    if (outcome) (route?.metrics ?? this.unroutedMetrics).requestCounts[outcome]++;
    if (span) endRequestSpan(span, response, route!, outcome!);
    if (slot !== undefined) this.exchanges.deleteSlot(slot);
    exchange?.releaseBody();
  }

  /** Resolves when every request has ended. Those that outlast SHUTDOWN_GRACE_MS are aborted. */
  async drainRequests(): Promise<void> {
    const deadlineMs = performance.now() + SHUTDOWN_GRACE_MS;
    while (this.exchanges.size > 0) {
      for (const exchange of this.exchanges.listItems())
        exchange.abortForShutdown(performance.now() > deadlineMs);
      await sleep(SHUTDOWN_POLL_MS);
    }
  }

  flushSettlements(): Promise<void> {
    return this.services.reservations.flushSettlements();
  }

  private async authenticateRequest(
    request: IncomingMessage,
    route: Route | undefined,
    { identitySources, config, validateHost }: RoutingTable,
  ): Promise<Identity> {
    try {
      const identity = await identifyCaller(request, identitySources);
      if (identity.source === 'header') validateHost?.(request);
      if (route?.audiences) assertAudience(identity, route.audiences);
      return identity;
    } catch (error) {
      if (!(error instanceof IdentityError)) throw error;
      if (error.kind === 'unavailable') throw new ProxyError(503, error.message, { 'retry-after': '1' });
      const parameters = error.kind === 'invalid' ? ['error="invalid_token"'] : [];
      const challenge = buildChallenge(request, route, config, parameters);
      throw new ProxyError(401, error.message, { 'www-authenticate': challenge });
    }
  }

  private async handleOwnPath(
    request: IncomingMessage,
    response: ServerResponse,
    path: string,
    table: RoutingTable,
  ): Promise<void> {
    let body: object | undefined = buildResourceMetadata(request, path, table.config);
    if (!body && path !== USAGE_PATH) throw new ProxyError(404, 'no route has this path');
    if (request.method !== 'GET') throw new ProxyError(405, 'the method must be GET', { allow: 'GET' });
    if (!body) {
      const identity = await this.authenticateRequest(request, undefined, table);
      const { response: usage, error } = await getCallerUsage(this.limiter, identity, table.config);
      if (error) throw new ProxyError(getFailureStatus(error), error.message);
      body = usage;
    }
    sendJson(response, 200, body, { 'cache-control': 'no-store' });
  }

  private reportFailure(cause: unknown, route: Route | undefined): ProxyError {
    if (!(cause instanceof ProxyError)) {
      this.log.error({ err: cause, route: route?.path }, 'a proxy route failed');
      return new ProxyError(500, "internal error; see the server's log");
    }
    if (cause.status >= 500 && performance.now() >= this.nextFailureLogMs) {
      this.nextFailureLogMs = performance.now() + FAILURE_LOG_INTERVAL_MS;
      this.log.warn({ route: route?.path, cause: cause.message }, 'a proxy request failed');
    }
    return cause;
  }
}
