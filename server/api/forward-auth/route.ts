import type { IncomingMessage, ServerResponse } from 'node:http';
import { rateLimitHeaders } from '../../../proto/typescript/rate-limit-headers';
import type { Limiter } from '../../limiter/limiter';
import { applyTraceHeader } from '../../observability/tracing/traceparent';
import { MalformedRequestError } from '../gateway/fields';
import { parseCallFromHeaders, buildFieldsByHeader } from './parse-headers';
import { sendRefusal } from './send-refusal';
import { buildMalformedProblem, buildRefusalProblem } from '../../../proto/typescript/problem';
import type { Route } from '../http/route';

export interface ForwardAuthOptions {
  /** The HTTP status of a refusal. nginx converts any error status other than 401 and 403 into a 500. */
  refusalStatus: number;
  /** Whether to read `X-Toolcap-Cost`. If the gateway forwards the client's, the client can set cost 0. */
  trustsCostHeader: boolean;
}

export function createForwardAuthRoute(
  limiter: Limiter,
  { refusalStatus, trustsCostHeader }: ForwardAuthOptions,
): Route {
  let rules = limiter.rules;
  let fieldsByHeader = buildFieldsByHeader(rules, trustsCostHeader);

  function sendAllowed(response: ServerResponse, headers?: Record<string, string>): void {
    response.writeHead(200, { 'cache-control': 'no-store', 'content-length': 0, ...headers }).end();
  }

  async function handleRequest(request: IncomingMessage, response: ServerResponse): Promise<void> {
    if (rules !== limiter.rules) {
      rules = limiter.rules;
      fieldsByHeader = buildFieldsByHeader(rules, trustsCostHeader);
    }
    const call = parseCallFromHeaders(request.rawHeaders, fieldsByHeader);
    if (!call) {
      sendAllowed(response);
      return;
    }
    const calls = applyTraceHeader([call], request.headers.traceparent);
    const { response: decision, error } = (
      await limiter.decide(calls, { canSettle: false, isCancelled: () => response.destroyed })
    )[0]!;
    if (error) sendRefusal(response, refusalStatus, buildMalformedProblem(error.message));
    else if (decision.allowed) sendAllowed(response, rateLimitHeaders(decision));
    else sendRefusal(response, refusalStatus, buildRefusalProblem(decision), rateLimitHeaders(decision));
  }

  return {
    path: '/v1/forward-auth',
    // Envoy's ext_authz appends the client's path.
    matchesSubpaths: true,
    access: 'decision',
    handle: (request, response) =>
      handleRequest(request, response).catch((error: unknown) => {
        if (!(error instanceof MalformedRequestError)) throw error;
        limiter.recordInvalidCall();
        sendRefusal(response, refusalStatus, buildMalformedProblem(error.message));
      }),
  };
}
