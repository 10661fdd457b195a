// Rejects messages that a lenient MCP server could parse as a different tool call than the guard does.
import { unmarkNumber } from '../arguments/exact-numbers';
import { isObject, validateString, type ValidationError } from '../validation';
import {
  INVALID_PARAMS,
  INVALID_REQUEST,
  buildErrorResponse,
  isRequestId,
  getParams,
  type Message,
} from './json-rpc';

export const TOOL_CALL_METHOD = 'tools/call';
const INFINITE_IDS = new Set<unknown>([Infinity, -Infinity]);

/**
 * Finds a key that equals one of `names` except for case. Go's JSON decoder, among others, reads `Method` as
 * `method`.
 */
const findCaseVariantKey = (object: object, ...names: string[]): string | undefined =>
  Object.keys(object).find((key) => !names.includes(key) && names.includes(key.toUpperCase().toLowerCase()));

function validateEnvelope(message: Message): ValidationError {
  const { jsonrpc, id, method } = message;
  const variantKey = findCaseVariantKey(message, 'id', 'method', 'params');
  if (variantKey) return `Unknown field "${variantKey}"`;
  // A JavaScript server could coerce ["tools/call"] to a string when it looks up the handler.
  if (method !== undefined && typeof unmarkNumber(method) !== 'string') return 'method must be a string';
  // A JavaScript server would respond with the id null.
  if (INFINITE_IDS.has(unmarkNumber(id))) return 'id is too large';
  if (method !== TOOL_CALL_METHOD) return undefined;
  // A server drops a call that fails the checks below without responding, which would leak its slot.
  const isValidEnvelope = jsonrpc === '2.0' && (id === undefined || isRequestId(id));
  if (!isValidEnvelope) return 'tools/call requires jsonrpc "2.0" and a string or number id';
  const params = getParams(message);
  const argumentsKey = findCaseVariantKey(params, 'arguments');
  if (argumentsKey) return `Unknown field "${argumentsKey}"`;
  // A string would be read as JSON text, which the server may not do.
  if (typeof params.arguments === 'string') return 'arguments must be an object';
  const { _meta: meta } = params;
  return meta === undefined || isObject(meta) ? undefined : '_meta must be an object';
}

function validateToolName(params: Record<string, unknown>): ValidationError {
  if (findCaseVariantKey(params, 'name')) return 'is ambiguous';
  return params.name ? validateString(unmarkNumber(params.name)) : 'is required';
}

/** Returns the JSON-RPC error response for an invalid `message`, or undefined if it is valid. */
export function validateMessage(message: unknown): Message | undefined {
  if (!isObject(message)) {
    return buildErrorResponse(undefined, INVALID_REQUEST, 'A message must be an object');
  }
  const envelopeError = validateEnvelope(message);
  if (envelopeError) return buildErrorResponse(message.id, INVALID_REQUEST, envelopeError);
  const nameError = message.method === TOOL_CALL_METHOD && validateToolName(getParams(message));
  return nameError
    ? buildErrorResponse(message.id, INVALID_PARAMS, `The tool's name ${nameError}`)
    : undefined;
}
