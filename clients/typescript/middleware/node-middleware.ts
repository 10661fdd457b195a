// The control flow of a middleware with a `next` callback on a Node server, as in Express and Fastify.
import {
  admitRequest,
  assertValidOptions,
  type Admission,
  type MiddlewareOptions,
  type RequestFields,
} from './request-limiter';
import { settleOnResponseEnd, type NodeResponse, type Socket } from './response-end';

export interface FrameworkAdapter<Request, Response> {
  readFields(request: Request): RequestFields;
  getSocket(request: Request): Socket;
  getNodeResponse(response: Response): NodeResponse;
  /** Sets the headers, and sends the refusal if there is one. */
  applyAdmission(response: Response, admission: Admission): void;
}

export type NodeMiddleware<Request, Response> = (
  request: Request,
  response: Response,
  next: (error?: Error) => void,
) => void;

export function createNodeMiddleware<Request extends object, Response>(
  options: MiddlewareOptions<Request>,
  adapter: FrameworkAdapter<Request, Response>,
): NodeMiddleware<Request, Response> {
  assertValidOptions(options);
  /** A request can pass this instance several times, as in an application and in its router. */
  const chargedFieldsByRequest = new WeakMap<Request, RequestFields>();

  /** Resolves to whether the next handler must run. */
  async function limitRequest(request: Request, response: Response): Promise<boolean> {
    const fields = adapter.readFields(request);
    const chargedFields = chargedFieldsByRequest.get(request);
    // The rules of a mounted application's own route must also apply.
    const isNewRoute =
      chargedFields?.isRouteProvisional && fields.route !== undefined && fields.route !== chargedFields.route;
    if (chargedFields && !isNewRoute) return true;
    const socket = adapter.getSocket(request);
    const nodeResponse = adapter.getNodeResponse(response);
    const admission = await admitRequest(options, request, fields);
    chargedFieldsByRequest.set(request, fields);
    if (admission.reservation) settleOnResponseEnd(admission.reservation, socket, nodeResponse);
    // During the decision, the client may have disconnected or a timeout may have sent a response.
    if (socket.destroyed || nodeResponse.headersSent) return false;
    adapter.applyAdmission(response, admission);
    return !admission.refusal;
  }

  return function toolcapRateLimit(request, response, next) {
    if (options.skip?.(request) === true) {
      next();
      return;
    }
    limitRequest(request, response).then(
      (shouldContinue) => {
        if (shouldContinue) next();
      },
      // `next` reads a falsy error as success, which would run the handler without a decision.
      (error: unknown) => next((error || new Error('a rateLimit callback threw a falsy value')) as Error),
    );
  };
}
