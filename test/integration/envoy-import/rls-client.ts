import { promisify } from 'node:util';
import { Client, credentials } from '@grpc/grpc-js';
import {
  RateLimitRequest,
  RateLimitResponse,
} from '../../../proto/typescript/generated/envoy/service/ratelimit/v3/rls';
import { encodeMessage } from '../../../proto/typescript/wire';

export function createRlsClient(address) {
  const client = new Client(address, credentials.createInsecure());
  return {
    waitUntilReady: () => promisify(client.waitForReady).call(client, Date.now() + 30_000),
    sendRequest: promisify(client.makeUnaryRequest).bind(
      client,
      '/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit',
      (request) => encodeMessage(RateLimitRequest, request),
      (bytes) => RateLimitResponse.decode(bytes),
    ),
    close: () => client.close(),
  };
}
