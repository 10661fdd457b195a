// The schema of the `proxy` section.
import { z } from 'zod';
import { isLoopbackHost } from '../../common/loopback';
import { PROXY_PROTOCOLS } from '../proxy-config';
import { DAY_MS, parseDuration } from '../window';
import { parseDollars } from './dollars';
import * as value from './values';

const MAX_TIMEOUT_MS = DAY_MS;
const RESERVED_PATH_PATTERN = /^\/(toolcap|\.well-known)(\/|$)/;
const ROUTE_PATH_PATTERN = /^(\/(?!\.\.?(\/|$))[\w.~:@-]+)*\/?$/;

/** The messages omit `text`, because a URL can contain a secret. */
function parseHttpUrl(text: string): URL {
  const url = URL.parse(text.trim());
  if (!url || !/^https?:$/.test(url.protocol)) throw new Error('must be an http:// or https:// URL');
  if (url.username || url.password) throw new Error('must not contain a user name or password');
  return url;
}

const urlSchema = value.createScalarSchema((text) => parseHttpUrl(text).href);

/** Whoever can modify the response can substitute a key, and sign a token for any caller. */
const jwksUrlSchema = value.createScalarSchema((text) => {
  const { protocol, hostname, href } = parseHttpUrl(text);
  if (protocol === 'https:' || isLoopbackHost(hostname.replace(/^\[|\]$/g, ''))) return href;
  throw new Error('must be an https:// URL, unless its host is localhost or a loopback address');
});

const originSchema = value.createScalarSchema((text) => {
  const { origin, href } = parseHttpUrl(text);
  if (href === `${origin}/`) return origin;
  throw new Error(`must be an origin without a path, such as ${origin}`);
});

const routePathSchema = value.createScalarSchema((text) => {
  if (!ROUTE_PATH_PATTERN.test(text)) {
    value.throwInvalidValue(text, 'must be a path such as /mcp, of letters, digits and "_.~:@-"');
  }
  if (RESERVED_PATH_PATTERN.test(text)) value.throwInvalidValue(text, 'is reserved for the proxy');
  return text.replace(/(?<=.)\/$/, '');
});

const headerNameSchema = value.createScalarSchema((text) => {
  if (!/^[a-z\d-]+$/i.test(text)) value.throwInvalidValue(text, 'must be a header name such as x-user-id');
  if (/^(authorization|cookie|(x-)?api-key)$/i.test(text)) {
    value.throwInvalidValue(text, 'contains a secret, which would be logged as the caller');
  }
  return text.toLowerCase();
});

const variableNameSchema = value.createScalarSchema((text) => {
  // The message omits `text`, which may be the key itself.
  if (!/^[A-Z_][A-Z\d_]*$/.test(text)) {
    throw new Error('must be the upper-case name of an environment variable, such as OPENAI_API_KEY');
  }
  if (text.startsWith('TOOLCAP_')) value.throwInvalidValue(text, "is reserved for toolcap's own settings");
  return text;
});

const timeoutSchema = value.createScalarSchema((text) => {
  const timeoutMs = parseDuration(text);
  return timeoutMs <= MAX_TIMEOUT_MS ? timeoutMs : value.throwInvalidValue(text, 'must be at most 1d');
});

const textSchema = value.createScalarSchema((text) => text);
const priceValueSchema = value.createScalarSchema(parseDollars, { type: ['number', 'string'], minimum: 0 });

export const jwtSchema = z.strictObject({
  jwks_url: jwksUrlSchema.describe("The URL of the issuer's public keys."),
  issuer: textSchema.describe('The required iss claim.'),
  audience: value
    .createListSchema(textSchema, z.array(textSchema).min(1, 'is an empty list'))
    .describe('The accepted aud claims.'),
  caller: textSchema.optional().describe('The claim that names the caller. Default: sub.'),
  attributes: z.record(z.string(), textSchema).optional().describe('Maps a declared attribute to a claim.'),
});

export const identitySchema = z.strictObject({
  api_keys: value.booleanSchema.optional().describe('Accepts the keys of toolcap key create.'),
  jwt: jwtSchema.optional().describe('Accepts bearer tokens of this issuer.'),
  header: headerNameSchema.optional().describe('The header in which a trusted gateway names the caller.'),
});

export const routeSchema = z.strictObject({
  path: routePathSchema.describe('The path on the proxy, such as /mcp. It is the value of the field route.'),
  protocol: value.createKeywordSchema(PROXY_PROTOCOLS).describe('The API of the upstream.'),
  upstream: urlSchema.describe('The URL that path maps to.'),
  api_key_env: variableNameSchema.optional().describe("The environment variable with the upstream's key."),
  max_reserved_output_tokens: value
    .createIntegerSchema(1)
    .optional()
    .describe('openai and anthropic only: the maximum output tokens that one request reserves.'),
  timeout: timeoutSchema.optional().describe('How long the upstream may send nothing. Default: 10m.'),
});

export const priceSchema = z.strictObject({
  input: priceValueSchema.describe('US dollars per million input tokens.'),
  output: priceValueSchema.describe('US dollars per million output tokens.'),
  cache_read: priceValueSchema.optional().describe('For input tokens read from the cache. Default: input.'),
  cache_write: priceValueSchema.optional().describe('For input tokens written to the cache. Default: input.'),
});

export const proxySchema = z.strictObject({
  identity: identitySchema.describe('How the proxy identifies the caller.'),
  routes: z.array(routeSchema).min(1).describe('The upstreams.'),
  prices: z.record(z.string(), priceSchema).optional().describe('Maps a model to its prices.'),
  public_url: originSchema
    .optional()
    .describe("The origin at which clients reach the proxy. Default: from the request's Host header."),
  allowed_origins: value
    .createListSchema(originSchema)
    .optional()
    .describe('The web pages that may call the proxy. Default: none.'),
});
