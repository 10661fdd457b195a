import { DateTime } from 'luxon';
import { DateParser, type DateOrder } from './date-parser';
import { convertSerialDate, formatSerialDateError, isLikelySerialDate } from './serial-date';

/** The power of ten that converts each unit to milliseconds. */
const EPOCH_UNIT_EXPONENTS = { s: 3, ms: 0, us: -3, ns: -6 };
const EPOCH_UNITS_BY_DIGIT_COUNT: Partial<Record<number, 's' | 'us' | 'ns'>> = {
  10: 's',
  16: 'us',
  19: 'ns',
};
/** `excel` is a spreadsheet serial date. */
export const EPOCH_UNITS = ['s', 'ms', 'us', 'ns', 'excel'] as const;

export interface TimeOptions {
  dateOrder?: DateOrder;
  /** Applies to timestamps without an offset. */
  timezone?: string;
  epochUnit?: (typeof EPOCH_UNITS)[number];
}

const MINUTE_MS = 60_000;
const MAX_TIME_MS = Date.UTC(2200, 0, 1);
const MAX_TEXT_LENGTH = 100;
const INVALID_TIME_MESSAGE =
  'is not a date with a time of day; expected a format such as 2027-01-31T12:59:00Z';
const EXPONENT_MESSAGE =
  'is not a date: scientific notation may have dropped digits; export the column as text or as integers';
const OUT_OF_RANGE_MESSAGE = 'is not between the years 1970 and 2200';

const NUMBER_PATTERN = /^(\d+)(?:[.,](\d+))?$/;
const GROUPED_NUMBER_PATTERN = /^\d{1,3}([,.'\s])\d{3}(\1\d{3})+$/;
const EXPONENT_NUMBER_PATTERN = /^\d[.,]\d+e\+?\d+$/i;
/** YYYYMMDD, then optionally hhmm or hhmmss. As epoch milliseconds, 8 and 12 digits are before 1977. */
const DIGITS_ONLY_DATE_PATTERN = /^(20\d\d(?:0[1-9]|1[0-2])[0-3]\d)(?:([0-2]\d)([0-5]\d)([0-5]\d)?)?$/;
const COMPACT_ISO_PATTERN = /^(\d{8}T\d\d)(\d\d)(\d\d)/;
/** The format of `Date.toISOString`, and of the decision log. */
const ISO_UTC_PATTERN = /^\d{4}-\d\d-\d\dT\d\d:\d\d:[0-5]\d\.\d{3}Z$/;
const ISO_MINUTE_LENGTH = '2027-01-31T12:59:'.length;
const DATE_TIME_PATTERN = new RegExp(
  [
    /^\[?(.+?)(?:T|_|(?<=\/\d{4}):|,?\s+(?:at\s|@\s)?)/,
    /(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d+))?)?\s*(?:([ap])\.?m\.?)?/,
    /\s*(Z|UTC|GMT)?(?:([+-])(\d\d?):?([0-5]\d)?)?(?: UTC| \(.*\))?\]?$/,
  ]
    .map(({ source }) => source)
    .join(''),
  'i',
);

const isDateInteger = (text: string): boolean =>
  /^\d{5}([.,]0+)?$/.test(text)
    ? isLikelySerialDate(parseInt(text, 10))
    : text.length === 8 && DIGITS_ONLY_DATE_PATTERN.test(text);

/** Error messages omit the input, which the caller prepends: `time "…" is not a date`. */
export class TimeParser {
  /** True once a timestamp without an offset has been parsed as UTC because `options.timezone` is unset. */
  hasAssumedUtc = false;
  /** Set for an access log, whose numeric times are recent dates, so that their length gives their unit. */
  shouldInferEpochUnit = false;
  private readonly dateParser: DateParser;
  private firstText: string | undefined;
  /** True while every timestamp is an integer that could be a date without a time of day. */
  private hasOnlyDateIntegers = true;
  // Consecutive rows usually share their day and minute, and calendar conversions are slow.
  private cachedDay = { text: '', startMs: undefined as number | undefined };
  private cachedIsoMinute = { text: '', startMs: NaN };
  private cachedMinute = { wallMs: NaN, startMs: NaN };

  constructor(private readonly options: TimeOptions) {
    this.dateParser = new DateParser(options.dateOrder);
  }

  parseTime(input: string): number {
    if (!ISO_UTC_PATTERN.test(input)) return this.parseAnyFormat(input);
    const minuteText = input.slice(0, ISO_MINUTE_LENGTH);
    const msInMinute = Math.round(Number(input.slice(ISO_MINUTE_LENGTH, -1)) * 1000);
    if (minuteText !== this.cachedIsoMinute.text)
      this.cachedIsoMinute = { text: minuteText, startMs: this.parseAnyFormat(input) - msInMinute };
    return this.cachedIsoMinute.startMs + msInMinute;
  }

  private parseAnyFormat(input: string): number {
    if (input.length > MAX_TEXT_LENGTH) throw new Error(INVALID_TIME_MESSAGE);
    const text = GROUPED_NUMBER_PATTERN.test(input) ? input.replace(/\D/g, '') : input;
    this.firstText ??= text;
    this.hasOnlyDateIntegers &&= isDateInteger(text);
    const [, integerPart, fraction = ''] = NUMBER_PATTERN.exec(text) ?? [];
    const timeMs = integerPart ? this.parseNumber(integerPart, fraction) : this.parseDateTime(text);
    if (timeMs < 0 || timeMs >= MAX_TIME_MS) throw new Error(OUT_OF_RANGE_MESSAGE);
    return timeMs;
  }

  /**
   * Returns an error message if all timestamps look like dates without a time of day. One such integer proves
   * nothing, because a trace may count milliseconds from 0.
   */
  getDateOnlyError(): string | undefined {
    const { firstText, hasOnlyDateIntegers, options } = this;
    if (firstText === undefined || !hasOnlyDateIntegers || options.epochUnit) return undefined;
    const dateFormat = DIGITS_ONLY_DATE_PATTERN.test(firstText)
      ? 'a YYYYMMDD date'
      : 'a spreadsheet serial date';
    return (
      `every time, such as "${firstText}", looks like ${dateFormat} without a time of day; ` +
      'export full timestamps, or set --epoch-unit ms if they are milliseconds'
    );
  }

  private parseNumber(integerPart: string, fraction: string): number {
    const { epochUnit } = this.options;
    if (epochUnit === 'excel') return this.parseSerialDate(Number(`${integerPart}.${fraction}`));
    if (!epochUnit) {
      const [, date, hours, minutes, seconds = '00'] = DIGITS_ONLY_DATE_PATTERN.exec(integerPart) ?? [];
      if (hours) return this.parseDateTime(`${date!}T${hours}:${minutes!}:${seconds}.${fraction || '0'}`);
    }
    const inferredUnit = this.shouldInferEpochUnit
      ? EPOCH_UNITS_BY_DIGIT_COUNT[integerPart.length]
      : undefined;
    return this.parseEpoch(integerPart, fraction, epochUnit ?? inferredUnit);
  }

  private parseSerialDate(serialDate: number): number {
    const wallMs = convertSerialDate(serialDate);
    if (wallMs < 0 || wallMs >= MAX_TIME_MS) throw new Error(OUT_OF_RANGE_MESSAGE);
    const msInMinute = wallMs % MINUTE_MS;
    return this.convertWallTime(wallMs - msInMinute) + msInMinute;
  }

  private parseEpoch(
    integerPart: string,
    fraction: string,
    epochUnit?: keyof typeof EPOCH_UNIT_EXPONENTS,
  ): number {
    const isFractional = /[1-9]/.test(fraction) && integerPart.length < 12;
    if (!epochUnit && (integerPart.length === 10 || integerPart.length > 13 || isFractional)) {
      const value = Number(`${integerPart}.${fraction}`);
      if (isLikelySerialDate(value)) throw new Error(formatSerialDateError(value));
      throw new Error('does not look like epoch milliseconds; set --epoch-unit to s, ms, us or ns');
    }
    // Truncate as a string, because a double cannot represent epoch nanoseconds exactly.
    const digitCount = Math.max(0, integerPart.length + EPOCH_UNIT_EXPONENTS[epochUnit ?? 'ms']);
    return Number((integerPart + fraction).padEnd(digitCount, '0').slice(0, digitCount));
  }

  private parseDateTime(text: string): number {
    const parts = DATE_TIME_PATTERN.exec(text.replace(COMPACT_ISO_PATTERN, '$1:$2:$3'));
    if (!parts) throw new Error(EXPONENT_NUMBER_PATTERN.test(text) ? EXPONENT_MESSAGE : INVALID_TIME_MESSAGE);
    const [
      ,
      date = '',
      hours,
      minutes,
      seconds = 0,
      fraction = '',
      meridiem,
      utcSuffix,
      sign,
      offsetHours,
      offsetMinutes = 0,
    ] = parts;
    if (date !== this.cachedDay.text)
      this.cachedDay = { text: date, startMs: this.dateParser.parseDate(date) };
    const { startMs } = this.cachedDay;
    if (
      startMs === undefined ||
      Number(hours) > (meridiem ? 12 : 23) ||
      Number(minutes) > 59 ||
      Number(seconds) > 60
    ) {
      throw new Error(INVALID_TIME_MESSAGE);
    }
    const hourOfDay = meridiem
      ? (Number(hours) % 12) + (meridiem.toLowerCase() === 'p' ? 12 : 0)
      : Number(hours);
    const wallMs = startMs + (hourOfDay * 60 + Number(minutes)) * MINUTE_MS;
    const totalOffsetMinutes = sign
      ? Number(`${sign}1`) * (Number(offsetHours) * 60 + Number(offsetMinutes))
      : 0;
    const minuteMs =
      utcSuffix || sign ? wallMs - totalOffsetMinutes * MINUTE_MS : this.convertWallTime(wallMs);
    return minuteMs + Number(seconds) * 1000 + Number(fraction.padEnd(3, '0').slice(0, 3));
  }

  private convertWallTime(wallMs: number): number {
    const { timezone } = this.options;
    if (!timezone) {
      this.hasAssumedUtc = true;
      return wallMs;
    }
    if (wallMs !== this.cachedMinute.wallMs) {
      const wallTime = DateTime.fromMillis(wallMs, { zone: 'utc' });
      const zonedTime = wallTime.setZone(timezone, { keepLocalTime: true });
      if (
        zonedTime.getPossibleOffsets().length > 1 ||
        zonedTime.toFormat('HHmm') !== wallTime.toFormat('HHmm')
      ) {
        throw new Error(
          `is repeated or skipped by a clock change in ${timezone}; export timestamps with offsets`,
        );
      }
      this.cachedMinute = { wallMs, startMs: zonedTime.toMillis() };
    }
    return this.cachedMinute.startMs;
  }
}
