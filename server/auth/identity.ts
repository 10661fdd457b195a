// Determines the caller of a proxy request.
import { isUtf8 } from 'node:buffer';
import type { IncomingMessage } from 'node:http';
import type { Attributes } from '../../proto/typescript/messages';
import { validateString } from '../../proto/typescript/validation';
import { readBearerToken, type Authenticator } from './bearer';

export const API_KEY_PREFIX = 'tck_';

export interface Identity {
  readonly source: 'api_key' | 'jwt' | 'header';
  readonly caller: string;
  readonly attributes: Attributes;
  /** The key or token that the request sent. */
  readonly credential: string | undefined;
  /** The `aud` claim of a JWT. */
  readonly audiences?: readonly string[];
}

/** `unavailable` means that the credential could not be checked. `message` contains no secret. */
export class IdentityError extends Error {
  constructor(
    readonly kind: 'missing' | 'invalid' | 'unavailable',
    message: string,
  ) {
    super(message);
  }
}

/** Throws or rejects with an `IdentityError`. */
export type CredentialVerifier = (credential: string) => Identity | Promise<Identity>;

export interface IdentitySources {
  readonly verifyApiKey: CredentialVerifier | undefined;
  readonly verifyJwt: CredentialVerifier | undefined;
  readonly headerName: string | undefined;
  /** If set, `headerName` is trusted only in a request with the gateway's token. */
  readonly authenticateGateway: Authenticator | undefined;
}

function readHeaderIdentity(request: IncomingMessage, headerName: string): Identity {
  const [value, secondValue] = request.headersDistinct[headerName] ?? [];
  if (!value) throw new IdentityError('missing', `the ${headerName} header is required`);
  // Node decodes headers as Latin-1.
  const bytes = Buffer.from(value, 'latin1');
  const caller = bytes.toString();
  const encodingError = isUtf8(bytes) ? undefined : 'is not valid UTF-8';
  const error = secondValue === undefined ? (encodingError ?? validateString(caller)) : 'is repeated';
  if (error) throw new IdentityError('invalid', `the ${headerName} header ${error}`);
  return { source: 'header', caller, attributes: {}, credential: undefined };
}

export function identifyCaller(
  request: IncomingMessage,
  { verifyApiKey, verifyJwt, headerName, authenticateGateway }: IdentitySources,
): Identity | Promise<Identity> {
  const { authorization, 'x-api-key': apiKeyHeader } = request.headers;
  const bearerToken = readBearerToken(authorization);
  const credentials = [bearerToken, apiKeyHeader].filter((value) => typeof value === 'string');
  const apiKey = credentials.find((credential) => credential.startsWith(API_KEY_PREFIX));
  if (verifyApiKey && apiKey) return verifyApiKey(apiKey);
  if (headerName && authenticateGateway?.(authorization)) return readHeaderIdentity(request, headerName);
  if (verifyJwt && credentials[0]) return verifyJwt(credentials[0]);
  if (headerName && !authenticateGateway) return readHeaderIdentity(request, headerName);
  throw credentials[0]
    ? new IdentityError('invalid', 'the key or token is not valid')
    : new IdentityError('missing', 'send a key or token as "Authorization: Bearer TOKEN"');
}
