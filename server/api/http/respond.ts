import type { ServerResponse } from 'node:http';
import { status as grpcStatus } from '@grpc/grpc-js';
import { UNAVAILABLE, type Failure, type Result } from '../../../proto/typescript/messages';

/** An error body has the same shape as a failed result in a batch, which includes a gRPC status code. */
const GRPC_CODE_BY_HTTP_STATUS = {
  400: grpcStatus.INVALID_ARGUMENT,
  401: grpcStatus.UNAUTHENTICATED,
  403: grpcStatus.PERMISSION_DENIED,
  404: grpcStatus.NOT_FOUND,
  405: grpcStatus.UNIMPLEMENTED,
  413: grpcStatus.RESOURCE_EXHAUSTED,
  415: grpcStatus.INVALID_ARGUMENT,
  500: grpcStatus.INTERNAL,
  503: grpcStatus.UNAVAILABLE,
};

/** A route throws this to send an error response. */
export class HttpError extends Error {
  constructor(
    readonly status: keyof typeof GRPC_CODE_BY_HTTP_STATUS,
    message: string,
    readonly headers: Record<string, string> = {},
  ) {
    super(message);
  }
}

export const getFailureStatus = ({ code }: Failure): 400 | 503 => (code === UNAVAILABLE ? 503 : 400);

export function unwrapResult<Response>({ response, error }: Result<Response>): Response {
  if (error) throw new HttpError(getFailureStatus(error), error.message);
  return response;
}

export function sendJson(
  response: ServerResponse,
  status: number,
  body: unknown,
  headers?: Record<string, string>,
): void {
  const json = `${JSON.stringify(body)}\n`;
  response.writeHead(status, {
    'content-type': 'application/json',
    'content-length': Buffer.byteLength(json),
    ...headers,
  });
  response.end(json);
}

export function sendError(response: ServerResponse, { status, message, headers }: HttpError): void {
  sendJson(response, status, { error: { code: GRPC_CODE_BY_HTTP_STATUS[status], message } }, headers);
}
