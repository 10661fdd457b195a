import { timingSafeEqual } from 'node:crypto';

/** Whether the value of an `authorization` header grants access. */
export type Authenticator = (authorization: string | undefined) => boolean;

export interface Authenticators {
  /** Undefined if the decision APIs require no token. */
  decision: Authenticator | undefined;
  /** Undefined if the admin API is disabled. */
  admin: Authenticator | undefined;
  /** Accepts the token that may use only the read-only admin methods. */
  viewer?: Authenticator;
}

export const READ_ONLY_TOKEN_MESSAGE =
  'the viewer token is read-only; this method requires TOOLCAP_ADMIN_TOKEN';

/** RFC 6750 requires a parameter after the scheme. */
export const DEFAULT_CHALLENGE = 'Bearer realm="toolcap"';

const SCHEME_PATTERN = /^bearer +/i;

export const readBearerToken = (authorization = ''): string | undefined =>
  SCHEME_PATTERN.test(authorization) ? authorization.replace(SCHEME_PATTERN, '') : undefined;

export function createBearerAuthenticator(token: string): Authenticator {
  const expectedToken = Buffer.from(token);
  return (authorization) => {
    const bearerToken = readBearerToken(authorization);
    if (bearerToken === undefined) return false;
    const actualToken = Buffer.from(bearerToken);
    // Compare even if the lengths differ, so that timing does not reveal the token's length.
    const isSameLength = actualToken.length === expectedToken.length;
    return timingSafeEqual(isSameLength ? actualToken : expectedToken, expectedToken) && isSameLength;
  };
}
