// Validates the fields that admin requests share. Each function throws an InvalidRequestError that names the field.
import { MAX_PAGE_SIZE, type PageRequest } from '../../proto/typescript/admin-messages';
import { MAX_AMOUNT, UNAVAILABLE, type Result } from '../../proto/typescript/messages';
import { validateAmount, validateString, type ValidationError } from '../../proto/typescript/validation';
import { quoteString } from '../common/format';
import { suggestClosestMatch } from '../common/suggest';
import { createInvalidResult, STORE_UNAVAILABLE } from '../limiter/result';
import type { Rule, RuleSet } from '../rules/types';
import { toWholeUnits } from '../rules/units';
import { StoreUnavailableError } from '../store/tables/command';

const DEFAULT_PAGE_SIZE = 100;
const RFC_3339_PATTERN = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)$/i;

export class InvalidRequestError extends Error {}

/** Its message names the command that the store's ACL denies. */
export class PermissionError extends StoreUnavailableError {}

/** Converts the errors that a handler may throw into results. */
export const defineHandler =
  <Arguments extends unknown[], Response>(handleRequest: (...args: Arguments) => Promise<Response>) =>
  async (...args: Arguments): Promise<Result<Response>> => {
    try {
      return { response: await handleRequest(...args) };
    } catch (error) {
      if (error instanceof InvalidRequestError) return createInvalidResult(error.message);
      if (error instanceof PermissionError) return { error: { code: UNAVAILABLE, message: error.message } };
      if (error instanceof StoreUnavailableError) return STORE_UNAVAILABLE;
      throw error;
    }
  };

function assertValid(field: string, error: ValidationError): void {
  if (error) throw new InvalidRequestError(`${field} ${error}`);
}

export function parseString(field: string, value = ''): string {
  assertValid(field, validateString(value));
  return value;
}

export function parseAmount(field: string, value: number | undefined): number {
  assertValid(field, value === undefined ? 'is required' : validateAmount(value));
  return value!;
}

/** An amount in the whole units of `rule`. */
export function parseRuleUnits(field: string, value: number | undefined, rule: Rule): number {
  const maxUnits = toWholeUnits(rule, MAX_AMOUNT);
  if (parseAmount(field, value) > maxUnits) assertValid(field, `must be at most ${maxUnits} for this rule`);
  return value!;
}

export function parseBoolean(field: string, value: unknown = false): boolean {
  assertValid(field, typeof value === 'boolean' ? undefined : 'must be true or false');
  return value === true;
}

/** NaN if `text` is invalid. Luxon is too slow for an import, which parses two times for each row. */
function parseTime(text: string): number {
  // Date.parse would read February 30 as a day in March.
  const day = Number(text.slice(8, 10));
  const isValidDay = day <= 28 || new Date(text.slice(0, 10)).getUTCDate() === day;
  return RFC_3339_PATTERN.test(text) && isValidDay ? Date.parse(text.toUpperCase()) : NaN;
}

/** Infinity if `text` is empty. */
export function parseExpiry(text: string | undefined, nowMs: number): number {
  if (parseString('expires_at', text) === '') return Infinity;
  const expiresMs = parseTime(text!);
  if (Number.isNaN(expiresMs)) {
    assertValid(
      'expires_at',
      `must be an RFC 3339 time such as 2030-01-31T00:00:00Z, not ${quoteString(text!)}`,
    );
  }
  if (expiresMs <= nowMs) assertValid('expires_at', `${text!} is in the past`);
  return expiresMs;
}

export const formatTime = (timeMs: number): string =>
  timeMs === Infinity ? '' : new Date(timeMs).toISOString();

const rulesByName = new WeakMap<RuleSet, Map<string, Rule>>();

export function findRule(ruleSet: RuleSet, name: string | undefined): Rule {
  if (parseString('rule', name) === '') assertValid('rule', 'is required');
  const rules = rulesByName.get(ruleSet) ?? new Map(ruleSet.rules.map((rule) => [rule.name, rule]));
  rulesByName.set(ruleSet, rules);
  const rule = rules.get(name!);
  if (rule) return rule;
  const suggestion = suggestClosestMatch(name!, [...rules.keys()]);
  throw new InvalidRequestError(
    `rule ${quoteString(name!)} does not exist${suggestion ? `; ${suggestion}` : ''}`,
  );
}

export function parsePageSize({ pageSize = 0 }: PageRequest): number {
  if (!Number.isInteger(pageSize) || pageSize < 0)
    assertValid('page_size', 'must be an integer of at least 0');
  return Math.min(pageSize || DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE);
}

export const encodePageToken = (cursor: unknown): string =>
  Buffer.from(JSON.stringify(cursor)).toString('base64url');

type TypeGuard<Value> = (value: unknown) => value is Value;

// A schema library would stay in the memory of every server, so cursors have type guards.
export const isIndex = (value: unknown): value is number => Number.isSafeInteger(value) && Number(value) >= 0;

export const createPairGuard =
  <First, Second>(isFirst: TypeGuard<First>, isSecond: TypeGuard<Second>) =>
  (value: unknown): value is [First, Second] =>
    Array.isArray(value) && value.length === 2 && isFirst(value[0]) && isSecond(value[1]);

/** Undefined for the first page. */
export function parsePageToken<Cursor>(
  { pageToken }: PageRequest,
  isCursor: TypeGuard<Cursor>,
): Cursor | undefined {
  if (parseString('page_token', pageToken) === '') return undefined;
  try {
    const cursor: unknown = JSON.parse(Buffer.from(pageToken!, 'base64url').toString());
    if (isCursor(cursor)) return cursor;
  } catch {
    // Invalid JSON gets the same error.
  }
  throw new InvalidRequestError('page_token is not a next_page_token of this method');
}
