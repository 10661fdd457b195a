// Converts a pattern into patterns that match the normalized form of the values that it matches. A function
// throws if there are no such patterns; the message continues a sentence that starts with the pattern.
import type { FieldType } from '../types';
import { normalizeValue } from './field-types';
import { normalizeIpAddress, parseCidr, parseIpAddress } from '../../../proto/typescript/ip-address';
import { normalizeCharacters, normalizeUrlPath } from './url-path';

const IPV6_GROUPS_PATTERN = /^(?:[\da-f]{1,4}:){1,7}(?=\*+$)/i;
const IPV6_WILDCARD_PATTERN = /^(?=.*:.*:)[\da-f:*]+$/i;
const ANY_PORT_OR_ZONE_PATTERN = /^(.*[^:*]\.\d+|\[.*\]):\*+$|^(.*)%\*+$/;
const IPV4_MAPPED_PREFIX_PATTERN = /^::ffff:(?=[\d*]+\.)/i;
const IPV4_MAPPED_WILDCARD_PATTERN = /^(?:::|(?:0+:){5})ffff:/i;
/** A zero group, or the leading zeros of a group that ends in a wildcard. */
const ZERO_GROUP_PATTERN = /(?:^|:)0(?:0*(?::|$)|[\da-f]*\*)/i;
/** An address or address pattern with a port or a zone. */
const PORT_OR_ZONE_PATTERN =
  /^(?:(?:::ffff:)?[\d*]+\.[\d.*]+|\[[\da-f:.*]+\]):[\d*]+$|^\[?[\da-f*]*:[\da-f:.*]*%/i;
const BRACKETED_WILDCARD_PATTERN = /^\[[\da-f:.*]+\]?$/i;
/** Two or more dots or colons, and then a prefix length or netmask. */
const CIDR_LIKE_PATTERN = /^(?:\d+(?:\.\d+){2,}|[\da-f.]*(?::[\da-f.]*){2,})\/[\d.]*$/i;
const DOT_SEGMENT_PATTERN = /(?:^|\/)\.\.?(?:\/|$)/;
/** Only slashes before a wildcard, two slashes after one, or a final slash directly after one. */
const EMPTY_SEGMENT_PATTERN = /^\/{2,}\*|\*.*\/\/|\*\/$/s;

export const isMalformedCidr = (pattern: string): boolean =>
  CIDR_LIKE_PATTERN.test(pattern) && !parseCidr(pattern);

function normalizeIpPattern(pattern: string): string[] {
  const [, hostBeforePort, hostBeforeZone] = ANY_PORT_OR_ZONE_PATTERN.exec(pattern) ?? [];
  const host = hostBeforePort ?? hostBeforeZone;
  if (host && parseIpAddress(host)) return [normalizeIpAddress(host)];
  if (PORT_OR_ZONE_PATTERN.test(pattern)) throw new Error('has a port or zone, which the type ip drops');
  if (!pattern.includes('*')) return [normalizeIpAddress(pattern)];
  if (BRACKETED_WILDCARD_PATTERN.test(pattern)) throw new Error('has brackets, which the type ip drops');
  if (IPV4_MAPPED_PREFIX_PATTERN.test(pattern)) return [pattern.replace(IPV4_MAPPED_PREFIX_PATTERN, '')];
  if (IPV4_MAPPED_WILDCARD_PATTERN.test(pattern)) {
    throw new Error('matches IPv4-mapped addresses, which the type ip converts to IPv4');
  }
  // The canonical form may compress the groups that the pattern lists, so only a range matches them all.
  const groups = IPV6_GROUPS_PATTERN.exec(pattern)?.[0];
  if (groups) return [pattern, `${groups}:/${16 * (groups.split(':').length - 1)}`];
  if (!IPV6_WILDCARD_PATTERN.test(pattern)) return [pattern];
  if (ZERO_GROUP_PATTERN.test(pattern)) throw new Error('has zeros that the type ip may remove');
  return [pattern.toLowerCase().replace(/(?<=^|:)0+/g, '')];
}

/** Returns the reason, if normalizing `pattern` would make it match unrelated paths, as `../*` becomes `*`. */
export function getPathPatternError(pattern: string): string | undefined {
  if (/[?#]/.test(pattern)) return 'has a query or fragment, which url_path drops';
  if (pattern.includes(';')) return 'has a ; parameter, which url_path drops';
  const path = normalizeCharacters(pattern);
  const isAbsoluteLiteral = path.startsWith('/') && !path.includes('*');
  if (!isAbsoluteLiteral && (DOT_SEGMENT_PATTERN.test(path) || EMPTY_SEGMENT_PATTERN.test(path))) {
    return 'has an empty or dot segment, which url_path removes';
  }
  return undefined;
}

export function normalizePathPattern(pattern: string): string[] {
  const error = getPathPatternError(pattern);
  if (error) throw new Error(error);
  const path = normalizeUrlPath(pattern);
  // `/api/*` matches `/api/`, whose normalized form is `/api`.
  const paths = [path, path.replace(/(?<=[^*])\/\*+$/, '')];
  // HTTP clients percent-encode spaces and non-ASCII characters.
  return [...paths, ...paths.map((variant) => variant.replace(/[^!-~]+/g, encodeURIComponent))];
}

export function normalizePattern(type: FieldType, pattern: string): string[] {
  if (type.name === 'ip') return normalizeIpPattern(pattern);
  if (type.name === 'url_path') return normalizePathPattern(pattern);
  return [normalizeValue(type, pattern) || pattern];
}
