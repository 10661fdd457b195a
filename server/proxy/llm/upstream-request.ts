import { parseMarkedJson, stringifyExactJson } from '../../../proto/typescript/arguments/exact-numbers';
import type { Exchange, UpstreamRequest } from '../http/exchange';
import { toObject, type JsonObject } from './json-fields';

/** With these, a client would select the account that the upstream's key bills. */
const ACCOUNT_HEADERS = [
  'openai-organization',
  'openai-project',
  'anthropic-workspace-id',
  'anthropic-user-profile-id',
];
const USAGE_OPTION_PREFIX = Buffer.from('{"stream_options":{"include_usage":true},');

export function buildUpstreamRequest(exchange: Exchange, body?: Buffer): UpstreamRequest {
  const { route, subpath, query } = exchange;
  const headers = exchange.buildUpstreamHeaders();
  for (const name of ACCOUNT_HEADERS) if (name in headers) Reflect.deleteProperty(headers, name);
  if (route.apiKey && route.protocol === 'anthropic') headers['x-api-key'] = route.apiKey;
  else if (route.apiKey) headers.authorization = `Bearer ${route.apiKey}`;
  return { subpath, query, headers, body };
}

/** Sets `stream_options.include_usage` in `bytes`, whose parsed form is `body`. Numbers keep their digits. */
export function addUsageOption(bytes: Buffer, body: JsonObject): Buffer {
  if (!('stream_options' in body)) {
    return Buffer.concat([USAGE_OPTION_PREFIX, bytes.subarray(bytes.indexOf('{') + 1)]);
  }
  const exactBody = toObject(parseMarkedJson(bytes.toString()));
  exactBody.stream_options = { ...toObject(exactBody.stream_options), include_usage: true };
  return Buffer.from(stringifyExactJson(exactBody));
}
