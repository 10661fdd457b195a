// The types of the parsed `proxy` section, and the names that it declares.
import { USD_AMOUNT } from '../../proto/typescript/dollars';

export const PROXY_PROTOCOLS = ['mcp', 'openai', 'anthropic'] as const;
export type ProxyProtocol = (typeof PROXY_PROTOCOLS)[number];

export const PROXY_FIELDS: readonly string[] = ['protocol', 'route'];
export const PROXY_AMOUNTS: readonly string[] = ['input_tokens', 'output_tokens', 'tokens', USD_AMOUNT];

export interface JwtConfig {
  readonly jwksUrl: string;
  readonly issuer: string;
  readonly audiences: readonly string[];
  readonly callerClaim: string;
  readonly claimsByAttribute: Readonly<Record<string, string>>;
}

export interface IdentityConfig {
  readonly hasApiKeys: boolean;
  readonly jwt: JwtConfig | undefined;
  /** In lower case. */
  readonly headerName: string | undefined;
}

export interface RouteConfig {
  readonly line: number;
  /** Has no trailing slash, unless it is `/`. */
  readonly path: string;
  readonly protocol: ProxyProtocol;
  readonly upstream: string;
  readonly apiKeyEnv: string | undefined;
  readonly maxReservedOutputTokens: number | undefined;
  readonly timeoutMs: number;
}

/** In micro-dollars per million tokens. */
export interface ModelPrice {
  readonly input: number;
  readonly output: number;
  readonly cacheRead: number | undefined;
  readonly cacheWrite: number | undefined;
}

export interface ProxyConfig {
  readonly identity: IdentityConfig;
  readonly routes: readonly RouteConfig[];
  readonly pricesByModel: ReadonlyMap<string, ModelPrice>;
  /** The origin at which clients reach the proxy. If undefined, each request's Host header gives it. */
  readonly publicOrigin: string | undefined;
  readonly allowedOrigins: readonly string[];
}
