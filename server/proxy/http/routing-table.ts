// Resolves a `proxy` section into what requests need: protocol handlers, upstream keys and verifiers.
import type { IncomingMessage } from 'node:http';
import { isDeepStrictEqual } from 'node:util';
import { isDnsRebinding } from '../../api/http/browser-protection';
import type { Authenticator } from '../../auth/bearer';
import type { CredentialVerifier, IdentitySources } from '../../auth/identity';
import { createJwtVerifier } from '../../auth/jwt';
import type { ProxyConfig, ProxyProtocol, RouteConfig } from '../../rules/proxy-config';
import { createApiKeyVerifier } from '../api-key-verifier';
import { PROTOCOL_LOADERS, type ProtocolContext, type ProtocolHandler } from './protocol';
import { ProxyError } from './proxy-error';
import type { ProxyMetrics } from './proxy-metrics';
import { selectAudiences } from './resource-metadata';
import type { Route } from './router';

export interface RoutingTable {
  readonly config: ProxyConfig;
  readonly routesByPath: ReadonlyMap<string, Route>;
  readonly identitySources: IdentitySources;
  /** Throws if a web page could have sent the identity header. */
  readonly validateHost: ((request: IncomingMessage) => void) | undefined;
}

export interface RoutingContext extends ProtocolContext {
  readonly metrics: ProxyMetrics;
  readonly readToken: (variable: string) => string | undefined;
  readonly authenticateGateway: Authenticator | undefined;
  readonly isLoopbackOnly: boolean;
}

function rejectDnsRebinding(request: IncomingMessage): void {
  if (!isDnsRebinding(request)) return;
  throw new ProxyError(403, 'the Host header must be localhost or an IP address (DNS rebinding protection)');
}

export class RoutingTableBuilder {
  private readonly handlersByProtocol = new Map<ProxyProtocol, ProtocolHandler>();
  private verifyApiKey: CredentialVerifier | undefined;

  constructor(private readonly context: RoutingContext) {}

  /** Throws if an upstream's key is missing. Keeps the cached keys of `previousTable` if `jwt` is unchanged. */
  async buildTable(config: ProxyConfig, previousTable: RoutingTable | undefined): Promise<RoutingTable> {
    const { authenticateGateway, isLoopbackOnly, limiter } = this.context;
    const { hasApiKeys, jwt, headerName } = config.identity;
    const routesByPath = new Map<string, Route>();
    for (const route of config.routes)
      routesByPath.set(route.path, await this.buildRoute(route, selectAudiences(route, config)));
    const verifyJwt = isDeepStrictEqual(jwt, previousTable?.config.identity.jwt)
      ? previousTable?.identitySources.verifyJwt
      : jwt && (await createJwtVerifier(jwt));
    return {
      config,
      routesByPath,
      identitySources: {
        verifyApiKey: hasApiKeys
          ? (this.verifyApiKey ??= await createApiKeyVerifier(limiter.store))
          : undefined,
        verifyJwt,
        headerName,
        authenticateGateway,
      },
      validateHost: isLoopbackOnly && !authenticateGateway ? rejectDnsRebinding : undefined,
    };
  }

  async closeHandlers(): Promise<void> {
    for (const handler of this.handlersByProtocol.values()) await handler.close?.();
  }

  private async buildRoute(config: RouteConfig, audiences: Route['audiences']): Promise<Route> {
    const { path, protocol, upstream, apiKeyEnv } = config;
    const apiKey = apiKeyEnv && this.context.readToken(apiKeyEnv);
    if (apiKeyEnv && !apiKey) {
      throw new Error(
        `The route ${path} has api_key_env ${apiKeyEnv}. Set ${apiKeyEnv} or ${apiKeyEnv}_FILE.`,
      );
    }
    const handler = this.handlersByProtocol.get(protocol) ?? (await PROTOCOL_LOADERS[protocol](this.context));
    this.handlersByProtocol.set(protocol, handler);
    const metrics = this.context.metrics.getRouteMetrics(path);
    return { ...config, upstreamUrl: new URL(upstream), apiKey, audiences, handler, metrics };
  }
}
