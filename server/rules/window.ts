import { quoteString } from '../common/format';
import type { CalendarUnit, Window } from './types';

export const DAY_MS = 86_400_000;
export const MAX_WINDOW_MS = 366 * DAY_MS;
export const CALENDAR_MS: Record<CalendarUnit, number> = {
  day: DAY_MS,
  week: 7 * DAY_MS,
  month: 31 * DAY_MS,
  year: MAX_WINDOW_MS,
};

/** In descending order of `ms`. */
export const DURATION_UNITS = [
  { ms: 7 * DAY_MS, symbol: 'w', name: 'week', pattern: /^(w|wks?|weeks?|weekly)$/ },
  { ms: DAY_MS, symbol: 'd', name: 'day', pattern: /^(d|days?|daily)$/ },
  { ms: 3_600_000, symbol: 'h', name: 'hour', pattern: /^(h|hrs?|hours?|hourly)$/ },
  { ms: 60_000, symbol: 'm', name: 'minute', pattern: /^(m|mins?|minutes?)$/ },
  { ms: 1000, symbol: 's', name: 'second', pattern: /^(s|secs?|seconds?)$/ },
  { ms: 1, symbol: 'ms', name: 'millisecond', pattern: /^(ms|msecs?|millis|milliseconds?)$/ },
] as const;

const MAX_DURATION_LENGTH = 64;
const ONE_MONTH_PATTERN = /^(1\s*)?(mo|mon|months?|monthly)$/i;
const ONE_YEAR_PATTERN = /^(1\s*)?(y|yrs?|years?|yearly)$/i;
const TERM_PATTERN = /(\d+)(?:\.(\d+))?\s*([a-z]+)\s*/giy;

/**
 * Parses a duration such as `500ms`, `1.5h`, `1h30m`, `2 Days` or `hour` into milliseconds. Throws an Error
 * with a suggested fix if `text` is invalid.
 */
export function parseDuration(text: string): number {
  const createError = (reason: string) => new Error(`${quoteString(text)} ${reason}`);
  const createSyntaxError = () =>
    createError('is not a duration; expected a value such as 500ms, 30s, 5m, 1h, 1d or 1w');
  if (text.length > MAX_DURATION_LENGTH) throw createSyntaxError();
  const trimmedText = text.trim();
  if (/^[\d.]+$/.test(trimmedText))
    throw createError(`has no unit; add ms, s, m, h or d, as in ${trimmedText}ms or ${trimmedText}s`);

  const expression = /^[a-z]{3,}$/i.test(trimmedText) ? `1${trimmedText}` : trimmedText;
  const terms = [...expression.matchAll(TERM_PATTERN)];
  if (terms.length === 0 || terms.map(([term]) => term).join('') !== expression) throw createSyntaxError();

  let totalMs = 0;
  for (const [, integerDigits = '', fractionDigits = '', unitName = ''] of terms) {
    if (unitName === 'M')
      throw createError('could mean minutes or months; write m for minutes, or 1mo for a month');
    if (/^(mo|mon|months?|y|yrs?|years?)$/i.test(unitName))
      throw createError('has no fixed length; write it in days');
    if (/^[1-9]\d{0,2}$/.test(integerDigits) && fractionDigits.length === 3) {
      throw createError('could be a fraction or thousands; write it without the decimal point');
    }
    const unit = DURATION_UNITS.find(({ pattern }) => pattern.test(unitName.toLowerCase()));
    if (!unit) throw createSyntaxError();
    const scaledMs = BigInt(integerDigits + fractionDigits) * BigInt(unit.ms);
    const scale = 10n ** BigInt(fractionDigits.length);
    if (scaledMs % scale !== 0n) throw createError('is not an integer number of milliseconds');
    totalMs += Number(scaledMs / scale);
  }
  if (totalMs < 1 || totalMs > MAX_WINDOW_MS) throw createError('must be from 1ms to 366 days');
  return totalMs;
}

/** A window's length in milliseconds, or `1mo` or `1y`, whose lengths vary. */
export type WindowLength = number | '1mo' | '1y';

export function parseWindowLength(text: string): WindowLength {
  if (ONE_MONTH_PATTERN.test(text.trim())) return '1mo';
  return ONE_YEAR_PATTERN.test(text.trim()) ? '1y' : parseDuration(text);
}

export function getWindowLength(window: Window): WindowLength {
  if (window.align !== 'calendar') return window.ms;
  return window.unit === 'month' ? '1mo' : window.unit === 'year' ? '1y' : window.ms;
}

export function getCalendarUnit(length: WindowLength): CalendarUnit | undefined {
  if (length === '1mo') return 'month';
  if (length === '1y') return 'year';
  return (['day', 'week'] as const).find((unit) => CALENDAR_MS[unit] === length);
}

/** Returns the largest unit that divides `ms` exactly. */
export const findLargestUnit = (ms: number) => DURATION_UNITS.find((unit) => ms % unit.ms === 0)!;

/** Formats `window` in the syntax of the rules file, such as `90s` or `1mo`. */
export function formatWindow(window: Window): string {
  const length = getWindowLength(window);
  if (typeof length === 'string') return length;
  const unit = findLargestUnit(length);
  return `${length / unit.ms}${unit.symbol}`;
}
