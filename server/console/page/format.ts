// The browser loads only the modules that assets.ts serves, so the page cannot import the server's other formatters.
import { formatDollars, MICROS_PER_DOLLAR, USD_AMOUNT } from '../../../proto/typescript/dollars.js';
import { getRule, getStoreTimeMs } from './session.js';

const DURATION_UNITS = [
  ['d', 86_400],
  ['h', 3600],
  ['min', 60],
  ['s', 1],
] as const;

/** Escapes the invisible and bidirectional control characters in a client-supplied `name`, and spaces at its ends. */
export const escapeInvisibleCharacters = (name: string): string =>
  name.replace(/(?! )[\p{C}\p{Z}]|^ | $/gu, (character) => `\\u{${character.codePointAt(0)!.toString(16)}}`);

export const formatCount = (count: number): string => count.toLocaleString('en-US');

export const formatQuantity = (count: number, noun: string): string =>
  `${formatCount(count)} ${noun}${count === 1 ? '' : 's'}`;

export const formatRoundedDollars = (micros: number): string =>
  formatDollars(micros, micros >= MICROS_PER_DOLLAR ? 2 : micros >= 100 ? 4 : 6);

export const isDollarRule = (ruleName: string): boolean => getRule(ruleName)?.counts === USD_AMOUNT;

/** Formats a quantity in the unit that the rule counts. */
export const formatAmount = (ruleName: string, amount: number): string =>
  isDollarRule(ruleName) ? formatRoundedDollars(amount) : formatCount(amount);

/** The two most significant units, as in `14 min 50 s`. Rounds up to a second. */
export function formatDuration(durationMs: number): string {
  const totalSeconds = Math.max(1, Math.ceil(durationMs / 1000));
  const firstIndex = DURATION_UNITS.findIndex(([, unitSeconds]) => totalSeconds >= unitSeconds);
  return DURATION_UNITS.slice(firstIndex, firstIndex + 2)
    .flatMap(([unit, unitSeconds], i) => {
      const count = Math.floor(
        (i === 0 ? totalSeconds : totalSeconds % DURATION_UNITS[firstIndex]![1]) / unitSeconds,
      );
      return count > 0 ? `${count}\u00a0${unit}` : [];
    })
    .join(' ');
}

/** In the browser's time zone, with the date unless it is today. `time` is epoch milliseconds or RFC 3339. */
export function formatTime(time: number | string): string {
  const date = new Date(time);
  const isToday = date.toDateString() === new Date(getStoreTimeMs()).toDateString();
  return date.toLocaleString(
    [],
    isToday ? { timeStyle: 'medium' } : { dateStyle: 'medium', timeStyle: 'short' },
  );
}

export const formatExpiry = (expiresAt: string): string => (expiresAt ? formatTime(expiresAt) : 'Never');
