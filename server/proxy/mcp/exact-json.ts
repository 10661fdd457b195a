// Parses MCP messages so that `stringifyExactJson` restores every number as it was written.
import { getMarkedNumber, mayRoundNumbers } from '../../../proto/typescript/arguments/exact-numbers';
import { parseMarkedJson } from '../../../proto/typescript/arguments/exact-numbers';
import { isObject } from '../../../proto/typescript/validation';

export { stringifyExactJson } from '../../../proto/typescript/arguments/exact-numbers';

/** Unwraps an integer id. A server responds to id 1.0 with id 1, and the guard must match the two. */
function normalizeId(message: unknown): void {
  if (!isObject(message)) return;
  const id = Number(getMarkedNumber(message.id));
  if (Number.isSafeInteger(id)) message.id = id;
}

export function parseExactJson(text: string): unknown {
  const payload = parseMarkedJson(text);
  if (Array.isArray(payload)) payload.forEach(normalizeId);
  else normalizeId(payload);
  return payload;
}

/** Returns `json`, the result of JSON.parse for `text`, unless it may have rounded an id. That is much faster. */
export function parseWithExactIds(text: string | Buffer, json: unknown): unknown {
  const hasExactId = isObject(json) && (typeof json.id !== 'number' || Number.isSafeInteger(json.id));
  return hasExactId ? json : parseExactJson(text.toString());
}

/** Like `parseWithExactIds`, for every number. */
export function parseWithExactNumbers(bytes: Buffer, json: unknown): unknown {
  const text = bytes.toString();
  return mayRoundNumbers(text) ? parseExactJson(text) : json;
}
