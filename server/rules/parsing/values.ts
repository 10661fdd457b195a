// Schemas that parse the scalar values of a rules file. `Section` prefixes each message with the key.
import { DateTime } from 'luxon';
import { z } from 'zod';
import { MAX_AMOUNT, MAX_STRING_BYTES } from '../../../proto/typescript/messages';
import { formatList, quoteString } from '../../common/format';
import { suggestClosestMatch } from '../../common/suggest';
import { parseEntry } from '../descriptors/descriptor-pattern';
import { IP_TYPE } from '../normalization/field-types';
import { IPV6_BIT_COUNT } from '../../../proto/typescript/ip-address';
import { FIELD_TYPE_NAMES, type FieldType } from '../types';
import { MAX_DECIMALS } from '../units';
import { parseWindowLength } from '../window';
import { hasDollarSign, parseDollars } from './dollars';

export const NO_VALUE_MESSAGE = 'has no value';

const MAX_RULE_NAME_LENGTH = 128;
const MAX_MESSAGE_LENGTH = 500;
const INVISIBLE_PATTERN = /[\p{Cc}\p{Cs}\u200b\ufeff]|^[^\S ]|[^\S ]$/u;
const UNPRINTABLE_PATTERN = /[\p{Cc}\p{Cs}\p{Zl}\p{Zp}\p{Bidi_Control}]/u;

/** `parseValue` converts the string, or throws if it is invalid. `jsonSchema` describes it to editors. */
export function createScalarSchema<Value>(
  parseValue: (text: string) => Value,
  jsonSchema: z.GlobalMeta = {},
) {
  return z
    .string()
    .transform((text, context) => {
      try {
        if (text === '') throw new Error(NO_VALUE_MESSAGE);
        return parseValue(text);
      } catch (error) {
        context.addIssue((error as Error).message);
        // zod discards the return value after an issue is added.
        return undefined as Value;
      }
    })
    .meta(jsonSchema);
}

/** Accepts a list, or a single item as shorthand for a list of one. */
export const createListSchema = <Item extends z.ZodType>(
  itemSchema: Item,
  listSchema = z.array(itemSchema),
) => z.union([listSchema, itemSchema.transform((item) => [item])]);

export function throwInvalidValue(text: string, reason: string): never {
  throw new Error(`${quoteString(text)} ${reason}`);
}

function parseKeyword<Keyword extends string>(text: string, keywords: readonly Keyword[]): Keyword {
  const normalizedText = text.toLowerCase().replace(/[\s_-]/g, '');
  const keyword = keywords.find((candidate) => candidate.replaceAll('_', '') === normalizedText);
  if (keyword) return keyword;
  const hint = suggestClosestMatch(text, keywords) ?? `use ${formatList(keywords, 'or')}`;
  return throwInvalidValue(text, `is unknown; ${hint}`);
}

export const createKeywordSchema = <const Keyword extends string>(keywords: readonly Keyword[]) =>
  createScalarSchema((text) => parseKeyword(text, keywords), { enum: [...keywords] });

export const fieldTypeSchema = createScalarSchema(
  (text): FieldType => {
    const lengthText = /^\s*ip\s*\/(.*)$/i.exec(text)?.[1]?.trim();
    if (lengthText === undefined) {
      const name = parseKeyword(text, FIELD_TYPE_NAMES);
      return name === 'ip' ? IP_TYPE : { name };
    }
    const prefixLength = /^\d+$/.test(lengthText) ? Number(lengthText) : 0;
    return prefixLength >= 1 && prefixLength <= IPV6_BIT_COUNT
      ? { name: 'ip', prefixLength }
      : throwInvalidValue(text, `must have an IPv6 prefix length from 1 to ${IPV6_BIT_COUNT}, as in ip/56`);
  },
  { anyOf: [{ enum: [...FIELD_TYPE_NAMES] }, { pattern: '^ip/[0-9]{1,3}$' }] },
);

export const booleanSchema = createScalarSchema(
  (text) => {
    if (/^(true|yes|on)$/i.test(text.trim())) return true;
    return /^(false|no|off)$/i.test(text.trim()) ? false : throwInvalidValue(text, 'must be true or false');
  },
  { type: 'boolean' },
);

function parseInteger(text: string, minimum: number): number {
  const digits = text.trim().replace(/(?<=\d)[_\s](?=\d{3}(?!\d))/g, '');
  if (/^\d{1,3}([.,]\d{3})+$/.test(digits)) {
    throwInvalidValue(
      text,
      `could be a fraction or thousands; for thousands write ${digits.replace(/\D/g, '_')}`,
    );
  }
  const number = /^\+?\d+(\.\d+)?(e\+?\d+)?$/i.test(digits) ? Number(digits) : NaN;
  if (Number.isInteger(number) && number >= minimum && number <= MAX_AMOUNT) return number;
  return throwInvalidValue(text, `must be an integer from ${minimum} to 10^12`);
}

const describeInteger = (minimum: number, pattern: string) =>
  ({ type: ['integer', 'string'], minimum, maximum: MAX_AMOUNT, pattern }) as const;

export const createIntegerSchema = (minimum: number) =>
  createScalarSchema((text) => parseInteger(text, minimum), describeInteger(minimum, '^[0-9][0-9_]*$'));

/** An integer, or dollars such as `$50`, which become micro-dollars. */
export const createLimitSchema = (minimum: number) =>
  createScalarSchema(
    (text) => {
      const limit = hasDollarSign(text) ? parseDollars(text) : parseInteger(text, minimum);
      return limit >= minimum ? limit : throwInvalidValue(text, 'must be above $0');
    },
    describeInteger(minimum, '^([0-9][0-9_]*|\\$[0-9][0-9_]*(\\.[0-9]{1,6})?)$'),
  );

/** The sign is required, because `80` could be a count and `1` could mean 100%. */
export const percentSchema = createScalarSchema(
  (text) => {
    const percent = Number(
      /^(\d+(?:[.,]0{1,2})?)\s*%$/.exec(text.normalize('NFKC').trim())?.[1]?.replace(',', '.'),
    );
    return percent >= 1 && percent <= 100
      ? percent
      : throwInvalidValue(text, 'must be a whole percentage from 1% to 100%, as in [80%, 100%]');
  },
  { pattern: '^([1-9][0-9]?|100)%$' },
);

export const patternSchema = createScalarSchema(
  (text) => {
    if (Buffer.byteLength(text) > MAX_STRING_BYTES)
      throwInvalidValue(text, `is longer than ${MAX_STRING_BYTES} bytes`);
    // Curly quotes from pasted text would become part of the pattern, which would then never match.
    if (/^[“‘„].*[”’“]$/.test(text)) throwInvalidValue(text, 'is in curly quotes; use straight quotes');
    return INVISIBLE_PATTERN.test(text)
      ? throwInvalidValue(text, 'has an invisible character; retype it')
      : text;
  },
  { type: ['string', 'number', 'boolean'] },
);

export const ruleNameSchema = createScalarSchema(
  (text) => {
    const name = text.normalize().trim();
    if (name.length > MAX_RULE_NAME_LENGTH)
      throwInvalidValue(text, `is longer than ${MAX_RULE_NAME_LENGTH} characters`);
    return name === '' || UNPRINTABLE_PATTERN.test(name)
      ? throwInvalidValue(text, 'must be printable and on one line')
      : name;
  },
  { maxLength: MAX_RULE_NAME_LENGTH },
);

export const messageSchema = createScalarSchema(
  (text) => {
    // YAML's block scalars have line breaks.
    const message = text.trim().replace(/\s+/g, ' ');
    if (message.length > MAX_MESSAGE_LENGTH)
      throw new Error(`is longer than ${MAX_MESSAGE_LENGTH} characters`);
    return message === '' || UNPRINTABLE_PATTERN.test(message)
      ? throwInvalidValue(text, 'must be printable')
      : message;
  },
  { maxLength: MAX_MESSAGE_LENGTH },
);

export const decimalsSchema = createScalarSchema(
  (text) =>
    /^\d$/.test(text.trim()) && Number(text) <= MAX_DECIMALS
      ? Number(text)
      : throwInvalidValue(text, `must be an integer from 0 to ${MAX_DECIMALS}`),
  { type: 'integer', minimum: 0, maximum: MAX_DECIMALS },
);

/** The name of a field or an amount. */
export const nameSchema = createScalarSchema((text) => {
  const normalizedName = text.normalize().trim();
  if (/^[\p{L}_][\p{L}\p{M}\p{N}_.-]{0,63}$/u.test(normalizedName)) return normalizedName;
  if (text.includes(','))
    throwInvalidValue(text, 'is not a single name; write a list in brackets, as in [caller, tool]');
  return throwInvalidValue(
    text,
    'must start with a letter, and be at most 64 letters, digits, "_", "-" and "."',
  );
});

/** Unlike a pattern, it may have any character, because Envoy compares bytes. */
export const descriptorEntrySchema = createScalarSchema((text) => {
  const entry = parseEntry(text);
  return entry.key === '' || text === `${entry.key}=`
    ? throwInvalidValue(text, 'must be KEY or KEY=VALUE')
    : entry;
});

export const aliasSchema = createScalarSchema((text) =>
  /^[^\s\p{C},]{1,128}$/u.test(text)
    ? text.normalize().toLowerCase()
    : throwInvalidValue(text, 'must be at most 128 characters, without spaces or commas'),
);

export const windowLengthSchema = createScalarSchema(parseWindowLength);

/** Keyed by lower-case name. Intl lookups are slow, and a file usually repeats a few time zones. */
const timezoneCache = new Map<string, string>();

export const timezoneSchema = createScalarSchema((text) => {
  const lowerCaseName = text.trim().toLowerCase();
  if (lowerCaseName === 'utc' || lowerCaseName === 'gmt') return 'UTC';
  // Require a `/`, because Intl also accepts ambiguous abbreviations such as CST.
  if (
    !timezoneCache.has(lowerCaseName) &&
    lowerCaseName.includes('/') &&
    DateTime.utc().setZone(lowerCaseName).isValid
  ) {
    const { timeZone } = new Intl.DateTimeFormat('en', { timeZone: lowerCaseName }).resolvedOptions();
    timezoneCache.set(lowerCaseName, timeZone.toLowerCase() === lowerCaseName ? timeZone : text.trim());
  }
  const zone = timezoneCache.get(lowerCaseName);
  if (zone) return zone;
  const hint =
    suggestClosestMatch(text, Intl.supportedValuesOf('timeZone')) ??
    'use UTC or a name such as Europe/Berlin';
  return throwInvalidValue(text, `is not a time zone name; ${hint}`);
});

/** Parses `until` into epoch milliseconds: the end of the day (UTC) for a date, or the given time. */
export const untilSchema = createScalarSchema((text) => {
  const dateTimePattern =
    /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d(?::\d\d(?:\.\d+)?)?) ?(Z|UTC|[+-]\d\d(?::?\d\d)?)?)?$/;
  const [, date = '', time, offset] = dateTimePattern.exec(text.trim().toUpperCase()) ?? [];
  if (time && !offset) throwInvalidValue(text, 'requires an offset from UTC, such as Z or +02:00');
  const expiry = offset
    ? DateTime.fromISO(`${date}T${time!}${offset.replace('UTC', 'Z')}`)
    : DateTime.fromISO(date, { zone: 'utc' }).plus({ days: 1 });
  if (!expiry.isValid)
    throwInvalidValue(text, 'is not a date; expected a value such as 2030-03-31 or 2030-03-31T18:00+02:00');
  return expiry.toMillis();
});
