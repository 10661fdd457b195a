// Parses JSON so that every other parser reads the same value, in bounded time and memory.
import { isUtf8 } from 'node:buffer';
import { findStringEnd } from '../../../proto/typescript/arguments/exact-numbers';
import { ProxyError } from './proxy-error';

const MAX_DEPTH = 256;
/** A parsed value takes up to 100 bytes of heap, however short its text is. */
const MAX_VALUE_COUNT = 1_000_000;
/** The time for each key of one object grows with their number, and a million would block all calls for seconds. */
const MAX_KEY_COUNT = 200_000;
const [QUOTE, COLON, COMMA] = [0x22, 0x3a, 0x2c];
const [OPEN_BRACKET, CLOSE_BRACKET, OPEN_BRACE, CLOSE_BRACE] = [0x5b, 0x5d, 0x7b, 0x7d];

/** Throws if `text` is over MAX_DEPTH, MAX_VALUE_COUNT or MAX_KEY_COUNT. */
function countWrittenKeys(text: string): number {
  let keyCount = 0;
  let valueCount = 0;
  let depth = 0;
  for (let index = 0; index < text.length; index++) {
    const code = text.charCodeAt(index);
    if (code === QUOTE) index = findStringEnd(text, index);
    else if (code === COLON) keyCount++;
    else if (code === COMMA) valueCount++;
    else if (code === CLOSE_BRACE || code === CLOSE_BRACKET) depth--;
    else if (code === OPEN_BRACE || code === OPEN_BRACKET) {
      valueCount++;
      if (++depth > MAX_DEPTH) throw new ProxyError(400, `the body is nested over ${MAX_DEPTH} levels deep`);
    }
  }
  if (valueCount > MAX_VALUE_COUNT) throw new ProxyError(413, `the body has over ${MAX_VALUE_COUNT} values`);
  if (keyCount > MAX_KEY_COUNT) throw new ProxyError(413, `the body has over ${MAX_KEY_COUNT} keys`);
  return keyCount;
}

function countParsedKeys(value: unknown): number {
  if (typeof value !== 'object' || value === null) return 0;
  const children: unknown[] = Array.isArray(value) ? value : Object.values(value);
  let keyCount = Array.isArray(value) ? 0 : children.length;
  for (const child of children) keyCount += countParsedKeys(child);
  return keyCount;
}

/** Rejects duplicate keys, because some parsers keep the first value and others the last. */
export function parseStrictJson(bytes: Buffer): unknown {
  if (!isUtf8(bytes)) throw new ProxyError(400, 'the body is not valid UTF-8');
  const text = bytes.toString();
  const keyCount = countWrittenKeys(text);
  let json: unknown;
  try {
    json = JSON.parse(text);
  } catch {
    // JSON.parse's message quotes the body.
    throw new ProxyError(400, 'the body is not valid JSON');
  }
  if (countParsedKeys(json) !== keyCount) throw new ProxyError(400, 'the body has a duplicate JSON key');
  return json;
}
