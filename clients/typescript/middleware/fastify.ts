import { createNodeMiddleware, type NodeMiddleware } from './node-middleware';
import type { MiddlewareOptions } from './request-limiter';
import type { NodeResponse, Socket } from './response-end';

export type { MiddlewareOptions, RequestDescription } from './request-limiter';

/** The subset of Fastify's request that the hook uses. */
export interface FastifyRequest {
  readonly method: string;
  readonly url: string;
  readonly ip: string;
  readonly headers: Record<string, string | string[] | undefined>;
  readonly routeOptions: { readonly url?: string | undefined };
  readonly raw: { readonly socket: Socket };
}

/** The subset of Fastify's reply that the hook uses. */
export interface FastifyReply {
  readonly raw: NodeResponse;
  headers(values: Record<string, string>): unknown;
  code(status: number): unknown;
  send(payload: Buffer): unknown;
}

/** Creates a hook for Fastify: `app.addHook('onRequest', rateLimit({ client }))`. */
export const rateLimit = <Request extends FastifyRequest>(
  options: MiddlewareOptions<Request>,
): NodeMiddleware<FastifyRequest, FastifyReply> =>
  // With `Request` in the return type, Fastify's route options would infer it as `never`.
  createNodeMiddleware(options as MiddlewareOptions<FastifyRequest>, {
    readFields: ({ method, headers, routeOptions, raw }) => ({
      method,
      route: routeOptions.url,
      peerAddress: raw.socket.remoteAddress,
      traceparent: headers.traceparent,
    }),
    getSocket: (request) => request.raw.socket,
    getNodeResponse: (reply) => reply.raw,
    applyAdmission(reply, { headers, refusal }) {
      reply.headers(headers);
      if (!refusal) return;
      reply.code(refusal.status);
      // Fastify would append a charset to the content type of a string.
      reply.send(Buffer.from(refusal.body));
    },
  });
