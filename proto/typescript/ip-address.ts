// Parses and formats IP addresses and CIDR ranges. The formatted text is part of a subject's key.
import { isIPv4, isIPv6 } from 'node:net';
import { IPv4, IPv6 } from 'ipaddr.js';

type IpAddress = IPv4 | IPv6;

/** A single address is a range whose `prefixLength` is the address's bit count. */
export interface IpRange {
  readonly address: IpAddress;
  readonly prefixLength: number;
}

export const IPV6_BIT_COUNT = 128;
const IPV4_BIT_COUNT = 32;
const IPV4_MAPPED_PREFIX_LENGTH = IPV6_BIT_COUNT - IPV4_BIT_COUNT;

/** Captures the host of `[host]`, `[host]:port` or `host:port`. */
const HOST_AND_PORT_PATTERN = /^\[([^\]]+)\](?::\d+)?$|^((?:[^.]+:)?[\d.]+\.\d+):\d+$/;
const HOST_AND_ZONE_PATTERN = /^([^%]+)%[^/]+$/;
const CIDR_PATTERN = /^([^/]+)\/(\d{1,3})$/;
/** 2000::/3, in canonical form. */
const GLOBAL_IPV6_PATTERN = /^[23][\da-f]{3}:/;
/** 6to4 (RFC 3056) gives each IPv4 address a /48 in 2002::/16. */
const SIX_TO_FOUR_PREFIX = '2002:';
const SIX_TO_FOUR_PREFIX_LENGTH = 48;

export const getBitCount = (address: IpAddress): number =>
  address instanceof IPv4 ? IPV4_BIT_COUNT : IPV6_BIT_COUNT;

/** node:net validates `text`, because ipaddr.js also accepts forms such as `7` and `0x7f.1`. */
function parseHost(text: string): IpAddress | undefined {
  if (isIPv4(text)) return IPv4.parse(text);
  const host = HOST_AND_ZONE_PATTERN.exec(text)?.[1] ?? text;
  return isIPv6(host) ? IPv6.parse(host) : undefined;
}

/** Parsing IPv6 takes microseconds, and a call's normalized address is parsed again for its subject and ranges. */
let lastNormalized: { text: string; address: IpAddress } | undefined;

/** Accepts a port, brackets and a zone. Returns an IPv4-mapped address as IPv4. */
export function parseIpAddress(text: string): IpAddress | undefined {
  if (text === lastNormalized?.text) return lastNormalized.address;
  const match = HOST_AND_PORT_PATTERN.exec(text);
  const address = parseHost(match?.[1] ?? match?.[2] ?? text);
  return address instanceof IPv6 && address.isIPv4MappedAddress() ? address.toIPv4Address() : address;
}

export function parseCidr(text: string): IpRange | undefined {
  const [, host, lengthText] = CIDR_PATTERN.exec(text) ?? [];
  const address = host === undefined ? undefined : parseHost(host);
  const prefixLength = Number(lengthText);
  if (!address || prefixLength > getBitCount(address)) return undefined;
  return address instanceof IPv6 && address.isIPv4MappedAddress() && prefixLength >= IPV4_MAPPED_PREFIX_LENGTH
    ? { address: address.toIPv4Address(), prefixLength: prefixLength - IPV4_MAPPED_PREFIX_LENGTH }
    : { address, prefixLength };
}

/** Returns the canonical form (RFC 5952) of an address, and any other `value` unchanged. */
export function normalizeIpAddress(value: string): string {
  const text = value.trim();
  // Fast path: an IPv4 address without a port, brackets or whitespace is already canonical.
  if (text === value && !value.includes(':') && !value.startsWith('[')) return value;
  const address = parseIpAddress(text);
  if (!address) return value;
  lastNormalized = { text: address.toString(), address };
  return lastNormalized.text;
}

/** Returns the network of a global IPv6 address, such as `2001:db8::/64`, and any other value unchanged. */
export function maskIpAddress(normalizedValue: string, maxPrefixLength: number): string {
  if (maxPrefixLength === IPV6_BIT_COUNT || !GLOBAL_IPV6_PATTERN.test(normalizedValue))
    return normalizedValue;
  const address = parseIpAddress(normalizedValue);
  if (!(address instanceof IPv6)) return normalizedValue;
  const prefixLength = normalizedValue.startsWith(SIX_TO_FOUR_PREFIX)
    ? Math.min(maxPrefixLength, SIX_TO_FOUR_PREFIX_LENGTH)
    : maxPrefixLength;
  const groups = address.parts.map((group, i) => {
    const hostBitCount = Math.min(16, Math.max(0, 16 * (i + 1) - prefixLength));
    return (group >> hostBitCount) << hostBitCount;
  });
  return `${new IPv6(groups).toString()}/${prefixLength}`;
}
