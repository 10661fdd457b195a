// The HTTP response to a POST of which the proxy forwards nothing.
import type { ServerResponse } from 'node:http';
import {
  INVALID_REQUEST,
  buildErrorResponse,
  isRequest,
  type Message,
} from '../../../../proto/typescript/mcp/json-rpc';
import { stringifyExactJson } from '../exact-json';

export function sendPayload(response: ServerResponse, status: number, payload: object): void {
  response.writeHead(status, { 'content-type': 'application/json' }).end(stringifyExactJson(payload));
}

/** `ownResponses` are the proxy's responses to `messages`. MCP permits 202 only for an accepted message. */
export function sendLocalResponse(
  response: ServerResponse,
  messages: readonly Message[],
  ownResponses: readonly Message[],
  isBatch: boolean,
): void {
  const [firstResponse] = ownResponses;
  if (firstResponse) {
    const status = ownResponses.some(({ id }) => id !== undefined) ? 200 : 400;
    sendPayload(response, status, isBatch ? ownResponses : firstResponse);
  } else if (messages.some(isRequest)) {
    // A request that was cancelled before its decision has no response.
    response.writeHead(200, { 'content-type': 'text/event-stream' }).end();
  } else {
    sendPayload(response, 400, buildErrorResponse(undefined, INVALID_REQUEST, 'tools/call requires an id'));
  }
}
