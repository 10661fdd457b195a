import type { RouteConfig } from '../../rules/proxy-config';
import type { RouteMetrics } from './proxy-metrics';
import { ProxyError } from './proxy-error';
import type { ProtocolHandler } from './protocol';

export interface Route extends RouteConfig {
  readonly upstreamUrl: URL;
  /** The value of `api_key_env`. */
  readonly apiKey: string | undefined;
  /** Set if the route accepts only some of the `jwt` audiences. */
  readonly audiences: readonly string[] | undefined;
  readonly handler: ProtocolHandler;
  readonly metrics: RouteMetrics;
}

export interface RequestTarget {
  readonly path: string;
  /** Without the `?`. */
  readonly query: string;
}

/** What servers resolve differently: dot segments, empty segments, path parameters and escaped delimiters. */
const AMBIGUOUS_PATH_PATTERN = /^[^/]|\/\/|\/\.\.?(\/|$)|[\\;#]|%(2[5ef]|5c|3[bf]|23|[01])/i;
/** RFC 9112 requires a server to accept a target in absolute form. */
const ORIGIN_PATTERN = /^https?:\/\/[\w.:[\]-]+(\/|$)/i;

/** Rejects an ambiguous path instead of normalizing it, so that the proxy and the upstream cannot disagree. */
export function parseTarget(url: string): RequestTarget {
  const queryIndex = url.indexOf('?');
  let path = queryIndex < 0 ? url : url.slice(0, queryIndex);
  if (!path.startsWith('/')) path = path.replace(ORIGIN_PATTERN, '/');
  if (AMBIGUOUS_PATH_PATTERN.test(path)) {
    throw new ProxyError(400, 'the path has a dot segment, an empty segment or an ambiguous character');
  }
  return { path, query: queryIndex < 0 ? '' : url.slice(queryIndex + 1) };
}

/** Returns the route with the longest `path` that is a prefix of `path`, in whole segments. */
export function findRoute(routesByPath: ReadonlyMap<string, Route>, path: string): Route | undefined {
  let bestRoute = routesByPath.get(path);
  if (bestRoute) return bestRoute;
  for (const route of routesByPath.values()) {
    const isPrefix = route.path === '/' || (path.startsWith(route.path) && path[route.path.length] === '/');
    if (isPrefix && route.path.length > (bestRoute?.path.length ?? 0)) bestRoute = route;
  }
  return bestRoute;
}

/** Returns the part of `path` after the route's own: an empty string, or a string that starts with `/`. */
export const getSubpath = (route: Route, path: string): string =>
  route.path === '/' ? path : path.slice(route.path.length);

export function buildUpstreamPath({ upstreamUrl }: Route, subpath: string, query: string): string {
  const { pathname, search } = upstreamUrl;
  const path = subpath ? pathname.replace(/\/$/, '') + subpath : pathname;
  return path + search + (query && (search ? '&' : '?') + query);
}
