// Binds the methods of each gRPC service to the limiter.
import { status, type handleUnaryCall, type Server } from '@grpc/grpc-js';
import type { RateLimitRequest } from '../../../proto/typescript/generated/envoy/service/ratelimit/v3/rls';
import { ADMIN_METHODS, type AdminMethod } from '../../admin/methods';
import {
  INVALID_ARGUMENT,
  MAX_BATCH_CALLS,
  type ReceivedCall,
  type Decision,
  type Result,
  type Settlement,
} from '../../../proto/typescript/messages';
import { adminService, limiterService } from '../../../proto/typescript/services';
import { READ_ONLY_TOKEN_MESSAGE, type Authenticator } from '../../auth/bearer';
import type { Limiter } from '../../limiter/limiter';
import type { BatchSource } from '../../limiter/recent-charges';
import { applyTraceHeader } from '../../observability/tracing/traceparent';
import { envoyService, handleRateLimitRequest } from '../envoy/service';
import { createStreamHandler, DEFERRED_DECODING } from './batch-stream';
import type { ConnectionManager } from './connection-manager';
import { createUnaryHandler, isAuthorized, type RequestHandler, type HandlerContext } from './handler';
import type { StreamScheduler } from './stream-scheduler';
import { refundUndeliveredCalls } from './undelivered-calls';

type BatchRequest = ReceivedCall | Settlement;

type BatchFunction<Request, Response> = (
  requests: Request[],
  deadlineMs: number,
  isCancelled: () => boolean,
  source?: BatchSource,
) => Promise<Result<Response>[]>;

const BATCH_SIZE_ERROR = { code: INVALID_ARGUMENT, message: `requests has over ${MAX_BATCH_CALLS} entries` };

const getFirstResult = <Response>(results: Result<Response>[]): Result<Response> => results[0]!;

const toSingleHandler =
  <Request extends BatchRequest, Response>(
    runBatch: BatchFunction<Request, Response>,
  ): RequestHandler<Request, Response> =>
  (request, deadlineMs, isCancelled, _source, traceHeader) =>
    runBatch(applyTraceHeader([request], traceHeader), deadlineMs, isCancelled).then(getFirstResult);

const toBatchHandler =
  <Request extends BatchRequest, Response>(
    runBatch: BatchFunction<Request, Response>,
  ): RequestHandler<Request[], Result<Response>[]> =>
  async (requests, deadlineMs, isCancelled, source, traceHeader) =>
    requests.length > MAX_BATCH_CALLS
      ? { error: BATCH_SIZE_ERROR }
      : {
          response: await runBatch(applyTraceHeader(requests, traceHeader), deadlineMs, isCancelled, source),
        };

export function addLimiterService(
  server: Server,
  limiter: Limiter,
  scheduler: StreamScheduler,
  context: HandlerContext,
): void {
  const decideCalls: BatchFunction<ReceivedCall, Decision> = (calls, deadlineMs, isCancelled, source) =>
    limiter.decide(calls, { deadlineMs, isCancelled, source });
  const settleCalls = (settlements: Settlement[], deadlineMs: number) =>
    limiter.settle(settlements, deadlineMs);
  const { ShouldAllowStream, SettleStream } = limiterService;
  server.addService(
    {
      ...limiterService,
      ShouldAllowStream: { ...ShouldAllowStream, ...DEFERRED_DECODING },
      SettleStream: { ...SettleStream, ...DEFERRED_DECODING },
    },
    {
      ShouldAllow: createUnaryHandler(context, toSingleHandler(decideCalls)),
      ShouldAllowBatch: createUnaryHandler(context, toBatchHandler(decideCalls)),
      ShouldAllowStream: createStreamHandler(
        context,
        scheduler,
        ShouldAllowStream.requestDeserialize,
        toBatchHandler(decideCalls),
        (calls, results, source) => refundUndeliveredCalls(limiter, calls, results, source),
      ),
      Settle: createUnaryHandler(context, toSingleHandler(settleCalls)),
      SettleStream: createStreamHandler(
        context,
        scheduler,
        SettleStream.requestDeserialize,
        toBatchHandler(settleCalls),
      ),
      Renew: createUnaryHandler(context, ({ receipt }: Settlement, deadlineMs) =>
        limiter.renew(receipt, deadlineMs),
      ),
    },
  );
}

export function addEnvoyService(
  server: Server,
  limiter: Limiter,
  connections: ConnectionManager,
  context: HandlerContext,
): void {
  const handleCall = createUnaryHandler(
    context,
    (request: RateLimitRequest, deadlineMs, _isCancelled, _source, traceHeader) =>
      handleRateLimitRequest(limiter, request, deadlineMs, traceHeader).then((response) => ({ response })),
  );
  const ShouldRateLimit: typeof handleCall = (call, callback) => {
    // Envoy treats REFUSED_STREAM after a GOAWAY as an error, whereas gRPC clients retry the request.
    connections.cancelExpiry(call);
    handleCall(call, callback);
  };
  server.addService(envoyService, { ShouldRateLimit });
}

export function addAdminService(
  server: Server,
  limiter: Limiter,
  context: HandlerContext,
  viewerAuthenticator: Authenticator | undefined,
): void {
  function createAdminHandler(method: AdminMethod): handleUnaryCall<object, object> {
    const handleRequest = (request: object) => method.handle(limiter, request);
    const handleAdminCall = createUnaryHandler(context, handleRequest);
    if (!viewerAuthenticator) return handleAdminCall;
    const handleViewerCall = createUnaryHandler(
      { ...context, authenticator: viewerAuthenticator },
      handleRequest,
    );
    return (call, callback) => {
      if (!isAuthorized(viewerAuthenticator, call.metadata)) handleAdminCall(call, callback);
      else if (method.isReadOnly) handleViewerCall(call, callback);
      else callback({ code: status.PERMISSION_DENIED, details: READ_ONLY_TOKEN_MESSAGE });
    };
  }
  const handlers = Object.entries<AdminMethod>(ADMIN_METHODS).map(
    ([name, method]) => [name, createAdminHandler(method)] as const,
  );
  server.addService(adminService, Object.fromEntries(handlers));
}
