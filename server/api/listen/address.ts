import { isIPv6 } from 'node:net';
import { isLoopbackHost } from '../../common/loopback';

export type Address = { host: string; port: number } | { path: string };

const UNIX_ADDRESS_PATTERN = /^unix:(?:\/\/(?=\/))?(.+)$/i;
const TCP_ADDRESS_PATTERN = /^(?:\[([^\]]+)\]|([^:/]*)):(\d{1,5})$/;
const MAX_PORT = 65_535;

/** Returns undefined for `off`. The host defaults to 127.0.0.1. */
export function parseAddress(value: string): Address | undefined {
  if (value.toLowerCase() === 'off') return undefined;
  const path = UNIX_ADDRESS_PATTERN.exec(value)?.[1];
  if (path) return { path };
  const [, ipv6Host, host, port] = TCP_ADDRESS_PATTERN.exec(/^\d+$/.test(value) ? `:${value}` : value) ?? [];
  if (port === undefined || Number(port) > MAX_PORT) throw new Error('Expected HOST:PORT, unix:PATH or off.');
  return { host: ipv6Host ?? (host || '127.0.0.1'), port: Number(port) };
}

export function formatAddress(address: Address): string {
  if ('path' in address) return `unix:${address.path}`;
  return `${isIPv6(address.host) ? `[${address.host}]` : address.host}:${address.port}`;
}

/** Whether only local processes can connect to `address`. */
export const isLoopback = (address: Address): boolean => 'path' in address || isLoopbackHost(address.host);
