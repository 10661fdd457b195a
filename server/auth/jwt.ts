import type { JWTPayload } from 'jose' with { 'resolution-mode': 'import' };
import { LRUCache } from 'lru-cache';
import { isObject, validateString } from '../../proto/typescript/validation';
import type { JwtConfig } from '../rules/proxy-config';
import { IdentityError, type CredentialVerifier, type Identity } from './identity';

const CLOCK_TOLERANCE_SECONDS = 5;
/** Verifying a signature takes longer than the rest of a request, so the result is cached. */
const MAX_CACHE_TTL_MS = 60_000;
const MAX_CACHE_BYTES = 16 * 1024 * 1024;
/**
 * An issuer signs other kinds of token with the same keys, such as `logout+jwt` (RFC 8725). The `at+jwt` of RFC 9068
 * is not required, because many issuers send `JWT` or no type.
 */
const OTHER_TOKEN_TYPE_PATTERN = /^(?!(application\/)?at\+jwt$).*\+jwt$/i;

/** `name` is a top-level claim, or else a path with dots. Returns undefined if the claim is absent or null. */
function readClaim(claims: Record<string, unknown>, name: string): string | undefined {
  const getOwnValue = (parent: unknown, key: string) =>
    isObject(parent) && Object.hasOwn(parent, key) ? parent[key] : undefined;
  const claim = getOwnValue(claims, name) ?? name.split('.').reduce(getOwnValue, claims);
  if (claim === undefined || claim === null) return undefined;
  const isExactScalar = typeof claim === 'boolean' || Number.isSafeInteger(claim);
  const value = isExactScalar ? JSON.stringify(claim) : claim;
  const error = validateString(value);
  if (error) throw new IdentityError('invalid', `the token's "${name}" claim ${error}`);
  return value as string;
}

function buildIdentity(config: JwtConfig, claims: JWTPayload, credential: string): Identity {
  const caller = readClaim(claims, config.callerClaim);
  if (!caller) throw new IdentityError('invalid', `the token has no "${config.callerClaim}" claim`);
  const attributes: Record<string, string> = {};
  for (const [attribute, claimName] of Object.entries(config.claimsByAttribute)) {
    const value = readClaim(claims, claimName);
    if (value) attributes[attribute] = value;
  }
  return { source: 'jwt', caller, attributes, credential, audiences: [claims.aud ?? []].flat() };
}

/** Throws if `identity` is from a JWT that has none of `acceptedAudiences`. */
export function assertAudience({ audiences }: Identity, acceptedAudiences: readonly string[]): void {
  if (!audiences || audiences.some((audience) => acceptedAudiences.includes(audience))) return;
  throw new IdentityError('invalid', `the token's "aud" claim names another route`);
}

export async function createJwtVerifier(config: JwtConfig): Promise<CredentialVerifier> {
  const { createRemoteJWKSet, jwtVerify, errors } = await import('jose');
  const keySet = createRemoteJWKSet(new URL(config.jwksUrl));
  const options = {
    issuer: config.issuer,
    audience: [...config.audiences],
    requiredClaims: ['exp'],
    clockTolerance: CLOCK_TOLERANCE_SECONDS,
  };
  const identitiesByToken = new LRUCache<string, Identity>({
    maxSize: MAX_CACHE_BYTES,
    sizeCalculation: (_identity, token) => token.length,
  });

  const findKey = (...parameters: Parameters<typeof keySet>) =>
    keySet(...parameters).catch((error: unknown) => {
      const tokenErrors = [
        errors.JWKSNoMatchingKey,
        errors.JWKSMultipleMatchingKeys,
        errors.JOSENotSupported,
      ];
      if (tokenErrors.some((errorClass) => error instanceof errorClass)) throw error;
      throw new IdentityError('unavailable', 'the keys at jwks_url could not be fetched');
    });

  /** `kid` is optional, so several keys can match a token. */
  async function verifyWithMatchingKeys(token: string) {
    try {
      return await jwtVerify(token, findKey, options);
    } catch (error) {
      if (!(error instanceof errors.JWKSMultipleMatchingKeys)) throw error;
      for await (const key of error) {
        try {
          return await jwtVerify(token, key, options);
        } catch (keyError) {
          if (!(keyError instanceof errors.JWSSignatureVerificationFailed)) throw keyError;
        }
      }
      throw error;
    }
  }

  async function verifyToken(token: string): Promise<Identity> {
    const { payload, protectedHeader } = await verifyWithMatchingKeys(token).catch((error: unknown) => {
      if (error instanceof IdentityError) throw error;
      const hasClaim = error instanceof errors.JWTClaimValidationFailed || error instanceof errors.JWTExpired;
      throw new IdentityError(
        'invalid',
        `the token${hasClaim ? `'s "${error.claim}" claim` : ''} is not valid`,
      );
    });
    if (typeof protectedHeader.typ === 'string' && OTHER_TOKEN_TYPE_PATTERN.test(protectedHeader.typ)) {
      throw new IdentityError('invalid', `the token's "typ" header is not that of an access token`);
    }
    const identity = buildIdentity(config, payload, token);
    const ttl = Math.floor(Math.min(payload.exp! * 1000 - Date.now(), MAX_CACHE_TTL_MS));
    if (ttl > 0) identitiesByToken.set(token, identity, { ttl });
    return identity;
  }

  return (token) => identitiesByToken.get(token) ?? verifyToken(token);
}
