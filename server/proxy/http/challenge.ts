// The WWW-Authenticate header of the Bearer scheme (RFC 6750).
import type { IncomingMessage } from 'node:http';
import { DEFAULT_CHALLENGE } from '../../auth/bearer';
import type { ProxyConfig, RouteConfig } from '../../rules/proxy-config';
import { getMetadataUrl } from './resource-metadata';

/** Matches a scheme, or a parameter whose value is a quoted string or a token. */
const ELEMENT_PATTERN = /([^\s,="]+)(?:[ \t]*=[ \t]*("(?:[^"\\]|\\.)*"|[^\s,"]*))?/g;
const ERROR_PARAMETER_NAMES = new Set(['error', 'error_description', 'scope']);

/** Returns the parameters of the Bearer challenge in `header` that describe the error, each once and quoted. */
export function readErrorParameters(header: string): string[] {
  const parametersByName = new Map<string, string>();
  let scheme: string | undefined;
  for (const [, token, value] of header.matchAll(ELEMENT_PATTERN)) {
    const name = token!.toLowerCase();
    if (value === undefined) scheme = name;
    else if (scheme === 'bearer' && ERROR_PARAMETER_NAMES.has(name) && !value.includes('\\')) {
      parametersByName.set(name, `${name}="${value.replaceAll('"', '')}"`);
    }
  }
  return [...parametersByName.values()];
}

/** Returns a WWW-Authenticate value with `parameters`, and with the route's metadata URL if it has one. */
export function buildChallenge(
  request: IncomingMessage,
  route: RouteConfig | undefined,
  config: ProxyConfig,
  parameters: readonly string[],
): string {
  const metadataUrl = route && getMetadataUrl(request, route, config);
  const allParameters = metadataUrl ? [...parameters, `resource_metadata="${metadataUrl}"`] : parameters;
  return allParameters.length > 0 ? `Bearer ${allParameters.join(', ')}` : DEFAULT_CHALLENGE;
}
