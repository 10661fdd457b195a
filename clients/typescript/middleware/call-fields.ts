// Derives a call's caller and tool from a request, so that a client cannot vary them to evade a limit.
import { maskIpAddress, normalizeIpAddress } from '../../../proto/typescript/ip-address';

const IPV6_PREFIX_LENGTH = 64;
/** The caller of a connection that has no IP address, such as a Unix socket. */
const UNKNOWN_CALLER = 'unknown';
const UNMATCHED_ROUTE = '(unmatched)';
const STANDARD_METHODS = new Set(['GET', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS', 'QUERY']);

/** Replaces a global IPv6 address with its network, because one host can use any address in it. */
export function formatCaller(caller: unknown): string {
  if (!caller) return UNKNOWN_CALLER;
  // A JavaScript callback can return another type, which the client rejects by name.
  if (typeof caller !== 'string') return caller as string;
  return maskIpAddress(normalizeIpAddress(caller), IPV6_PREFIX_LENGTH);
}

/** Returns a name such as `GET /items/:id`. HEAD is named GET, because it runs the GET handler. */
export function formatTool(method: string, route: string | undefined): string {
  const methodName = method === 'HEAD' ? 'GET' : STANDARD_METHODS.has(method) ? method : 'OTHER';
  const routeName = route === undefined ? UNMATCHED_ROUTE : route.replace(/\/$/, '') || '/';
  return `${methodName} ${routeName}`;
}
