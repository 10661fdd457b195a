// JSON.parse rounds numbers such as 9007199254740993, and respells 1.0. These functions keep the text of such a
// number in a string that starts with a marker.
import { randomUUID } from 'node:crypto';

const BACKSLASH = 0x5c;
const NUMBER_MARKER = randomUUID();
/** A number includes a following colon, so that it does not become a valid key. */
const QUOTE_OR_NUMBER = /"|-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?(?:\s*:)?/g;
const MARKED_NUMBER = new RegExp(`"${NUMBER_MARKER}([^"]+)"`, 'g');
/** A double has the value of any decimal with at most 15 digits and an exponent of at most 2 digits. */
const LONG_NUMBER = /\d[\d.]{15}|\d[eE][+-]?\d{3}/;

/** Returns the index of the quote that ends the string at `startIndex`, or the length of `text`. */
export function findStringEnd(text: string, startIndex: number): number {
  for (let index = text.indexOf('"', startIndex + 1); index >= 0; index = text.indexOf('"', index + 1)) {
    let backslashCount = 0;
    while (text.charCodeAt(index - backslashCount - 1) === BACKSLASH) backslashCount++;
    if (backslashCount % 2 === 0) return index;
  }
  return text.length;
}

/** Avoids `replace` with a callback, which holds all matches in memory and cannot skip strings. */
export function parseMarkedJson(text: string): unknown {
  let markedText = '';
  let copiedLength = 0;
  QUOTE_OR_NUMBER.lastIndex = 0;
  for (let match; (match = QUOTE_OR_NUMBER.exec(text));) {
    const { 0: token, index } = match;
    if (token === '"') QUOTE_OR_NUMBER.lastIndex = findStringEnd(text, index) + 1;
    else if (!token.endsWith(':') && String(Number(token)) !== token) {
      markedText += `${text.slice(copiedLength, index)}"${NUMBER_MARKER}${token}"`;
      copiedLength = index + token.length;
    }
  }
  return JSON.parse(markedText + text.slice(copiedLength));
}

export const stringifyExactJson = (value: object): string =>
  JSON.stringify(value).replace(MARKED_NUMBER, '$1');

/** Undefined unless `value` is a marked number. */
export const getMarkedNumber = (value: unknown): string | undefined =>
  typeof value === 'string' && value.startsWith(NUMBER_MARKER)
    ? value.slice(NUMBER_MARKER.length)
    : undefined;

/** Returns the double for a marked number, and any other `value` unchanged. */
export function unmarkNumber<Value>(value: Value): Value | number {
  const numberText = getMarkedNumber(value);
  return numberText === undefined ? value : Number(numberText);
}

/** False if JSON.parse preserves the value of every number in `text`. */
export const mayRoundNumbers = (text: string): boolean => LONG_NUMBER.test(text);
