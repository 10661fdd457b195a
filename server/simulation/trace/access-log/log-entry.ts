// Finds the parts of an HTTP request among the names that Apache, nginx, Envoy and Caddy log them under.
import { normalizeIpAddress } from '../../../../proto/typescript/ip-address';
import { isObject } from '../../../../proto/typescript/validation';
import { normalizeUrlPath } from '../../../rules/normalization/url-path';
import { normalizeAlphanumeric } from '../column-resolver';
import { flattenValues, type FlatValues } from '../flatten-values';
import { isBlank } from '../value-parsers';
import { parseCombinedLine } from './combined-format';

const parseNames = (names: string): string[] => names.split(' ').map(normalizeAlphanumeric);

// In order of priority. Punctuation is ignored, so `request_uri` is also Caddy's `request.uri`.
export const TIME_NAMES = parseNames(
  'msec start_time time timestamp ts time_iso8601 time_local datetime date',
);
const TARGET_NAMES = parseNames('request_uri path uri request_path x_envoy_origin_path url');
const METHOD_NAMES = parseNames('request_method method');
const STATUS_NAMES = parseNames('status response_code status_code');
const ADDRESS_NAMES = parseNames(
  'request.client_ip request.remote_ip request.remote_addr remote_addr remote_address remote_ip client_ip ' +
    'downstream_remote_address downstream_remote_address_without_port downstream_direct_remote_address',
);
const COPIED_FIELDS = Object.entries({
  status: STATUS_NAMES,
  host: parseNames('host request.host authority http_host'),
  user: parseNames('user remote_user user_id'),
  useragent: parseNames('user_agent http_user_agent request.headers.user_agent'),
});

const REQUEST_LINE_PATTERN = /^([A-Z][A-Z_-]*) (\S+)(?: HTTP\/[\d.]+)?$/;
const ORIGIN_PATTERN = /^https?:\/\/[^/?]*/i;

export function findValue(entry: FlatValues, names: readonly string[]): unknown {
  for (const name of names) if (!isBlank(entry.get(name))) return entry.get(name);
  return undefined;
}

function findString(entry: FlatValues, names: readonly string[]): string | undefined {
  const value = findValue(entry, names);
  return typeof value === 'string' ? value : undefined;
}

function parseJsonObject(text: string): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return isObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

/** Returns undefined unless `text` is a JSON object or a line of the combined format. */
export function parseLogLine(text: string): FlatValues | undefined {
  const values = /^\s*\{/.test(text) ? parseJsonObject(text) : parseCombinedLine(text);
  const entry = values && flattenValues(values);
  entry?.forEach((value, name) => value === '-' && entry.set(name, undefined));
  return entry;
}

/** True if `entry` has the keys of an access log, even without values. */
export function isAccessEntry(entry: FlatValues): boolean {
  const hasAnyName = (names: readonly string[]) => names.some((name) => entry.has(name));
  const hasRequest = hasAnyName(TARGET_NAMES) || entry.has('request');
  return hasRequest && (hasAnyName(STATUS_NAMES) || hasAnyName(ADDRESS_NAMES));
}

/** Caddy's error and debug lines repeat the request of an access line. */
export function isDiagnosticEntry(entry: FlatValues): boolean {
  const logger = findString(entry, ['logger']);
  return logger !== undefined && /^(http|admin)\./.test(logger) && !logger.startsWith('http.log.access');
}

/**
 * Adds `remote_address`, `method`, `path`, `host`, `user`, `user_agent` and `status` to `entry`. Returns false if it has
 * no request, as when the client sent something other than HTTP.
 */
export function addRequestFields(entry: FlatValues): boolean {
  const [, method, lineTarget] = REQUEST_LINE_PATTERN.exec(findString(entry, ['request']) ?? '') ?? [];
  const target = findString(entry, TARGET_NAMES) ?? lineTarget;
  if (target === undefined) return false;
  const address = findString(entry, ADDRESS_NAMES);
  entry.set('remoteaddress', address && normalizeIpAddress(address));
  entry.set('method', findValue(entry, METHOD_NAMES) ?? method);
  entry.set('path', normalizeUrlPath(target.replace(ORIGIN_PATTERN, '')) || '/');
  for (const [name, sourceNames] of COPIED_FIELDS) entry.set(name, findValue(entry, sourceNames));
  return true;
}
