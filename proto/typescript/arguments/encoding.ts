// Encodes a tool's arguments as canonical JSON of a bounded size. See docs/arguments.md.
import { hash } from 'node:crypto';
import type { Call } from '../messages';
import { isObject, type ValidationError } from '../validation';
import { formatDecimal, parseDecimal } from './decimal';
import { getMarkedNumber } from './exact-numbers';

/** In UTF-16 code units, so that the UTF-8 is within MAX_ARGUMENTS_BYTES. */
const MAX_ENCODED_LENGTH = 16 * 1024;
const MAX_DEPTH = 128;
const DIGEST_PATTERN = /^sha256-[0-9a-f]{24}$/;

/** Replaces a value that is too large to send. `length` is set for an array. */
interface OmittedValue {
  readonly $omitted: string;
  readonly length?: number;
}

export const computeArgumentDigest = (text: string): string => `sha256-${hash('sha256', text).slice(0, 24)}`;

export const isArgumentDigest = (value: unknown): boolean =>
  typeof value === 'string' && DIGEST_PATTERN.test(value);

export function isOmittedValue(value: unknown): value is OmittedValue {
  if (!isObject(value) || !isArgumentDigest(value.$omitted)) return false;
  const hasLength = Number.isSafeInteger(value.length) && (value.length as number) > 0;
  return Object.keys(value).length === (hasLength ? 2 : 1);
}

/** The canonical text of a number. Undefined for any other value. */
export function getNumberText(value: unknown): string | undefined {
  if (Number.isSafeInteger(value) || typeof value === 'bigint') return String(value);
  const text = Number.isFinite(value) ? String(value) : getMarkedNumber(value);
  // Without an exponent, a double's shortest spelling is already canonical.
  if (typeof value === 'number' && !text?.includes('e')) return text;
  return text && formatDecimal(parseDecimal(text)!);
}

const exceedsDepth = (value: unknown, depth: number): boolean =>
  typeof value === 'object' &&
  value !== null &&
  (depth === 0 || Object.values(value).some((child) => exceedsDepth(child, depth - 1)));

/** Also rejects a circular object. */
export const validateArgumentsDepth = (value: unknown): ValidationError =>
  exceedsDepth(value, MAX_DEPTH) ? `arguments is nested over ${MAX_DEPTH} levels deep` : undefined;

function encodeOmittedValue(value: unknown, text: string): string {
  const digest = computeArgumentDigest(typeof value === 'string' ? value : text);
  return JSON.stringify({ $omitted: digest, length: Array.isArray(value) ? value.length : undefined });
}

const MIN_OMITTED_LENGTH = encodeOmittedValue('', '').length;

/** Omits the longest of `values` until the texts, with `overhead`, fit MAX_ENCODED_LENGTH or none gets shorter. */
function encodeMembers(values: readonly unknown[], overhead: number): string[] {
  const texts = [...values].map(encodeArguments);
  let excess = texts.reduce((sum, text) => sum + text.length + 1, overhead) - MAX_ENCODED_LENGTH;
  if (excess <= 0) return texts;
  const indexes = [...texts.keys()].filter((index) => texts[index]!.length > MIN_OMITTED_LENGTH);
  for (const index of indexes.sort((a, b) => texts[b]!.length - texts[a]!.length)) {
    const replacement = encodeOmittedValue(values[index], texts[index]!);
    if (excess <= 0 || replacement.length >= texts[index]!.length) break;
    excess -= texts[index]!.length - replacement.length;
    texts[index] = replacement;
  }
  return texts;
}

function encodeObject(object: Record<string, unknown>): string {
  const keys = Object.keys(object)
    .filter((key) => object[key] !== undefined)
    .sort();
  const labels = keys.map((key) => `${JSON.stringify(key)}:`);
  const overhead = labels.reduce((sum, label) => sum + label.length, 1);
  const texts = encodeMembers(
    keys.map((key) => object[key]),
    overhead,
  );
  return `{${texts.map((text, index) => labels[index]! + text).join()}}`;
}

function encodeValue(value: unknown): string {
  if (typeof value === 'string') return getNumberText(value) ?? JSON.stringify(value);
  if (Array.isArray(value)) return `[${encodeMembers(value, 1).join()}]`;
  if (isObject(value) && typeof value.toJSON !== 'function') return encodeObject(value);
  // In an array, undefined and a function are encoded as null.
  return getNumberText(value) ?? JSON.stringify([value]).slice(1, -1);
}

/** Sorts keys, gives each number one spelling, and omits what does not fit. `value` must have a valid depth. */
export function encodeArguments(value: unknown): string {
  const isLongString = typeof value === 'string' && value.length > MAX_ENCODED_LENGTH;
  const text = isLongString ? value : encodeValue(value);
  return text.length > MAX_ENCODED_LENGTH ? encodeOmittedValue(value, text) : text;
}

export const toArgumentsText = (value: Call['arguments']): string | undefined =>
  typeof value === 'object' ? encodeArguments(value) : value;
