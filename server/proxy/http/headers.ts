// Selects the headers that cross the proxy.
import type { IncomingHttpHeaders } from 'node:http';

export type HeaderMap = Record<string, string | string[]>;

const HOP_BY_HOP_NAMES = ['connection', 'keep-alive', 'te', 'trailer', 'transfer-encoding', 'upgrade'];
const CREDENTIAL_NAMES = ['authorization', 'x-api-key', 'api-key'];

const DROPPED_REQUEST_NAMES = new Set([
  ...HOP_BY_HOP_NAMES,
  ...CREDENTIAL_NAMES,
  ...['cookie', 'host', 'origin', 'referer', 'expect', 'forwarded', 'http2-settings', 'x-real-ip'],
  ...['content-length', 'content-type', 'content-encoding', 'accept-encoding'],
  // With these, some frameworks run another method or path than the proxy checked.
  ...['x-http-method-override', 'x-http-method', 'x-method-override', 'x-original-url', 'x-rewrite-url'],
]);
/** CGI-style servers read `a_b` as `a-b`, so an underscore could replace a header that the proxy checked. */
const DROPPED_REQUEST_PATTERN = /^proxy-|^x-forwarded-|^(?!mcp-param-).*_/;

const DROPPED_RESPONSE_NAMES = new Set([
  ...HOP_BY_HOP_NAMES,
  ...CREDENTIAL_NAMES,
  ...['set-cookie', 'alt-svc', 'strict-transport-security'],
]);
const DROPPED_RESPONSE_PATTERN = /^proxy-|^access-control-/;

function filterHeaders(
  headers: IncomingHttpHeaders,
  droppedNames: ReadonlySet<string>,
  droppedPattern: RegExp,
  secret: string | undefined,
): HeaderMap {
  const connectionOptions = String(headers.connection)
    .toLowerCase()
    .split(/[\t ,]+/);
  const filteredHeaders: HeaderMap = {};
  for (const name in headers) {
    const value = headers[name];
    if (value === undefined || droppedNames.has(name) || droppedPattern.test(name)) continue;
    if (connectionOptions.includes(name) || (secret && String(value).includes(secret))) continue;
    filteredHeaders[name] = value;
  }
  return filteredHeaders;
}

/** Also drops any header that contains `credential`, the client's key or token. */
export const filterRequestHeaders = (headers: IncomingHttpHeaders, credential: string | undefined) =>
  filterHeaders(headers, DROPPED_REQUEST_NAMES, DROPPED_REQUEST_PATTERN, credential);

/** Also drops any header that contains `apiKey`, the upstream's key. */
export const filterResponseHeaders = (headers: IncomingHttpHeaders, apiKey: string | undefined) =>
  filterHeaders(headers, DROPPED_RESPONSE_NAMES, DROPPED_RESPONSE_PATTERN, apiKey);
