import type { IncomingMessage, ServerResponse } from 'node:http';
import { findExpressRoute, type RoutedRequest } from './express-route';
import { createNodeMiddleware, type NodeMiddleware } from './node-middleware';
import type { MiddlewareOptions } from './request-limiter';

export type { MiddlewareOptions, RequestDescription } from './request-limiter';

/** The subset of Express's `Request` that the middleware uses. */
export interface ExpressRequest extends IncomingMessage {
  readonly path: string;
  readonly ip?: string | undefined;
}

/** Creates a middleware for Express 4 or 5: `app.use(rateLimit({ client }))`. */
export const rateLimit = <Request extends ExpressRequest>(
  options: MiddlewareOptions<Request>,
): NodeMiddleware<Request, ServerResponse> =>
  createNodeMiddleware(options, {
    readFields(request) {
      const match = findExpressRoute(request as unknown as RoutedRequest);
      return {
        method: request.method ?? '',
        route: match?.pattern,
        isRouteProvisional: match?.isProvisional,
        peerAddress: request.socket.remoteAddress,
        traceparent: request.headers.traceparent,
      };
    },
    getSocket: (request) => request.socket,
    getNodeResponse: (response) => response,
    applyAdmission(response, { headers, refusal }) {
      for (const name in headers) response.setHeader(name, headers[name]!);
      if (!refusal) return;
      response.statusCode = refusal.status;
      response.end(refusal.body);
    },
  });
