// Authentication and error handling for gRPC handlers, and the adapter for unary methods.
import { status, type handleUnaryCall, type Metadata } from '@grpc/grpc-js';
import type { Failure, Result } from '../../../proto/typescript/messages';
import type { Authenticator } from '../../auth/bearer';
import type { BatchSource } from '../../limiter/recent-charges';

export const UNAUTHENTICATED_ERROR: Failure = {
  code: status.UNAUTHENTICATED,
  message: 'the token is missing or incorrect: send "authorization: Bearer TOKEN"',
};

export const isAuthorized = (authenticator: Authenticator | undefined, metadata: Metadata): boolean =>
  !authenticator || authenticator(metadata.get('authorization')[0]?.toString());

/** grpc-js throws on a lone surrogate in `details`, which truncating a field name can produce. */
export const toGrpcStatus = ({ code, message }: Failure): { code: number; details: string } => ({
  code,
  details: message.toWellFormed(),
});

export type RequestHandler<Request, Response> = (
  request: Request,
  deadlineMs: number,
  isCancelled: () => boolean,
  source?: BatchSource,
  /** The `traceparent` header of a unary request. */
  traceHeader?: string,
) => Promise<Result<Response>>;

export interface HandlerContext {
  authenticator: Authenticator | undefined;
  /** Converts an unexpected exception into the failure of one call, so that it does not crash the process. */
  onInternalError(error: unknown): Failure;
}

export function createUnaryHandler<Request, Response>(
  context: HandlerContext,
  handleRequest: RequestHandler<Request, Response>,
): handleUnaryCall<Request, Response> {
  return (call, callback) => {
    if (!isAuthorized(context.authenticator, call.metadata)) {
      callback(toGrpcStatus(UNAUTHENTICATED_ERROR));
      return;
    }
    const traceHeader = call.metadata.get('traceparent')[0]?.toString();
    handleRequest(
      call.request,
      Number(call.getDeadline()),
      () => call.cancelled,
      undefined,
      traceHeader,
    ).then(
      ({ response, error }) => (error ? callback(toGrpcStatus(error)) : callback(null, response)),
      (error: unknown) => callback(toGrpcStatus(context.onInternalError(error))),
    );
  };
}
