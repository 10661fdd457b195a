import type { Reservation } from '../../../proto/typescript/reservation';
import { admitRequest, assertValidOptions, type MiddlewareOptions } from './request-limiter';
import { settleOnResponseEnd, type NodeResponse, type Socket } from './response-end';

export type { MiddlewareOptions, RequestDescription } from './request-limiter';

interface HonoRoute {
  readonly method: string;
  readonly path: string;
  /** `app.route` wraps the handlers of an application that has its own `onError`. */
  readonly handler: { readonly length: number; readonly __COMPOSED_HANDLER?: HonoRoute['handler'] };
}

/** The subset of Hono's `Context` that the middleware uses. */
export interface HonoContext {
  readonly env: unknown;
  readonly req: {
    readonly method: string;
    readonly path: string;
    readonly matchedRoutes: readonly HonoRoute[];
    readonly routeIndex: number;
    header(name: string): string | undefined;
  };
  res: Response;
  header(name: string, value: string): void;
  body(data: string, status: 429 | 503, headers: Record<string, string>): Response;
}

/** The `env` of `@hono/node-server`. It is absent under `app.request` and on other servers. */
interface NodeBindings {
  readonly incoming?: { readonly socket: Socket };
  readonly outgoing?: NodeResponse & { setHeader(name: string, value: string): unknown };
}

const getParameterCount = ({ length, __COMPOSED_HANDLER: inner }: HonoRoute['handler']): number =>
  inner ? getParameterCount(inner) : length;

const isMiddleware = ({ method, path, handler }: HonoRoute): boolean =>
  getParameterCount(handler) > 1 && (method === 'ALL' || path.endsWith('*'));

/** Without a handler, middleware on a path, such as `serveStatic` or `app.mount`, names the request. */
function findRoute({ matchedRoutes, routeIndex }: HonoContext['req']): string | undefined {
  const laterRoutes = matchedRoutes.slice(routeIndex + 1);
  const route = laterRoutes.find((route) => !isMiddleware(route));
  return (route ?? laterRoutes.findLast(({ path }) => path !== '/*'))?.path;
}

/** Settles `reservation` when the body of the response has been read or cancelled, or has failed. */
function settleOnBodyEnd(reservation: Reservation, context: HonoContext): void {
  const settleCall = (): Promise<void> => reservation.settleCall();
  const { body } = context.res;
  if (!body || context.req.method === 'HEAD') {
    void settleCall();
    return;
  }
  const { readable, writable } = new TransformStream();
  void body.pipeTo(writable).then(settleCall, settleCall);
  context.res = new Response(readable, context.res);
}

/** Creates a middleware for Hono: `app.use(rateLimit({ client }))`. */
export function rateLimit<Context extends HonoContext>(
  options: MiddlewareOptions<Context>,
): (context: Context, next: () => Promise<void>) => Promise<Response | undefined> {
  assertValidOptions(options);
  /** A request can pass this instance several times, as in an application and in one of its routes. */
  const chargedContexts = new WeakSet<Context>();
  return async function toolcapRateLimit(context, next) {
    if (chargedContexts.has(context) || options.skip?.(context) === true) {
      await next();
      return undefined;
    }
    chargedContexts.add(context);
    const { incoming, outgoing } = (context.env ?? {}) as NodeBindings;
    const socket = incoming?.socket;
    const { headers, refusal, reservation } = await admitRequest(options, context, {
      method: context.req.method,
      route: findRoute(context.req),
      peerAddress: socket?.remoteAddress,
      traceparent: context.req.header('traceparent'),
    });
    if (refusal) {
      // Unlike `new Response`, this keeps the headers of earlier middleware, such as CORS.
      return context.body(refusal.body, refusal.status, headers);
    }
    // During the decision, the client may have disconnected or a timeout may have sent a response.
    if (socket?.destroyed || outgoing?.headersSent) {
      void reservation?.settleCall();
      return new Response(null, { status: 503 });
    }
    try {
      if (socket && outgoing) {
        // `context.header` would copy the finished response into a much slower kind.
        for (const name in headers) outgoing.setHeader(name, headers[name]!);
        await next();
        if (reservation) settleOnResponseEnd(reservation, socket, outgoing);
      } else {
        await next();
        for (const name in headers) context.header(name, headers[name]!);
        if (reservation) settleOnBodyEnd(reservation, context);
      }
      return undefined;
    } catch (error) {
      void reservation?.settleCall();
      throw error;
    }
  };
}
