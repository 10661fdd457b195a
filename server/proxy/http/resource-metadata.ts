// OAuth protected resource metadata (RFC 9728), from which an MCP client discovers the token issuer.
import type { IncomingMessage } from 'node:http';
import type { ProxyConfig, RouteConfig } from '../../rules/proxy-config';
import { getPublicOrigin } from './origin';

export const METADATA_PATH = '/.well-known/oauth-protected-resource';

const getResourcePath = ({ path }: RouteConfig): string => (path === '/' ? '' : path);

/** Returns undefined unless `path` is the metadata path of an `mcp` route that accepts JWTs. */
export function buildResourceMetadata(request: IncomingMessage, path: string, config: ProxyConfig) {
  const { jwt } = config.identity;
  const route = config.routes.find(
    (candidate) => candidate.protocol === 'mcp' && path === METADATA_PATH + getResourcePath(candidate),
  );
  if (!jwt || !route) return undefined;
  return {
    resource: getPublicOrigin(request, config) + getResourcePath(route),
    authorization_servers: [jwt.issuer],
    bearer_methods_supported: ['header'],
  };
}

export const getMetadataUrl = (
  request: IncomingMessage,
  route: RouteConfig,
  config: ProxyConfig,
): string | undefined =>
  route.protocol === 'mcp' && config.identity.jwt
    ? getPublicOrigin(request, config) + METADATA_PATH + getResourcePath(route)
    : undefined;

/**
 * Each `mcp` route is a resource of its own, so an upstream must not be able to use the tokens that it receives on
 * another route. Returns the audiences that are not another route's URL, or undefined if `route` accepts all.
 */
export function selectAudiences(route: RouteConfig, { identity, routes }: ProxyConfig): string[] | undefined {
  if (route.protocol !== 'mcp' || !identity.jwt) return undefined;
  const { audiences } = identity.jwt;
  // The URL of a resource also covers the paths below it.
  const otherPaths = routes
    .filter((other) => other.protocol === 'mcp' && !`${route.path}/`.startsWith(`${getResourcePath(other)}/`))
    .map(({ path }) => path);
  const ownAudiences = audiences.filter(
    (audience) => !otherPaths.includes(URL.parse(audience)?.pathname.replace(/\/$/, '') ?? ''),
  );
  // Without an audience of its own, the route shares those of the others.
  return ownAudiences.length > 0 && ownAudiences.length < audiences.length ? ownAudiences : undefined;
}
