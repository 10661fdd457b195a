// Checks and builds the headers that repeat parts of the body (revision 2026-07-28). An upstream may route by them.
import type { IncomingHttpHeaders } from 'node:http';
import { getParams, type Message } from '../../../../proto/typescript/mcp/json-rpc';
import { TOOL_CALL_METHOD } from '../../../../proto/typescript/mcp/validation';
import { isObject, type ValidationError } from '../../../../proto/typescript/validation';

/** The key of `params` that Mcp-Name repeats. */
const NAME_KEYS_BY_METHOD = new Map<unknown, string>([
  [TOOL_CALL_METHOD, 'name'],
  ['prompts/get', 'name'],
  ['resources/read', 'uri'],
  ['tasks/get', 'taskId'],
  ['tasks/update', 'taskId'],
  ['tasks/cancel', 'taskId'],
]);

const encodeHeaderValue = (value: string): string =>
  /^(?!=\?base64\?)[!-~]+$/.test(value) ? value : `=?base64?${Buffer.from(value).toString('base64')}?=`;

function decodeHeaderValue(value: string): string {
  const base64 = /^=\?base64\?(.*)\?=$/.exec(value)?.[1];
  return base64 === undefined ? value : Buffer.from(base64, 'base64').toString();
}

export function validateMirroredHeaders(headers: IncomingHttpHeaders, payload: unknown): ValidationError {
  const { 'mcp-method': method, 'mcp-name': name } = headers;
  const message: Message = isObject(payload) ? payload : {};
  if (method !== undefined && method !== message.method) return 'The Mcp-Method header differs from the body';
  const nameKey = NAME_KEYS_BY_METHOD.get(message.method);
  if (name === undefined || nameKey === undefined) return undefined;
  const isSameName = decodeHeaderValue(String(name)) === getParams(message)[nameKey];
  return isSameName ? undefined : 'The Mcp-Name header differs from the body';
}

/** `request` must have a method of `NAME_KEYS_BY_METHOD`. A server of an older revision ignores these headers. */
export const buildMirroredHeaders = (request: Message): Record<string, string> => ({
  'mcp-method': String(request.method),
  'mcp-name': encodeHeaderValue(String(getParams(request)[NAME_KEYS_BY_METHOD.get(request.method)!])),
});
