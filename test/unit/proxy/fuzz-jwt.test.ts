import { generateKeyPairSync, sign } from 'node:crypto';
import fc from 'fast-check';
import { validateCall } from '../../../proto/typescript/validation';
import { IdentityError } from '../../../server/auth/identity';
import { createJwtVerifier } from '../../../server/auth/jwt';
import { assertProperty, generateJsonText, generateMutatedText, generateOneOf } from '../../support/fuzz';
import { startHttpServer } from '../../support/http-api';

const { publicKey, privateKey } = generateKeyPairSync('ed25519');
const anyText = generateJsonText(['plan', 'sub', 'tools', 'none', 'HS256', 'b64']);
const nowSeconds = Math.floor(Date.now() / 1000);

let jwksServer, verifyToken;
beforeAll(async () => {
  const keys = [{ ...publicKey.export({ format: 'jwk' }), kid: 'key' }];
  jwksServer = await startHttpServer((_, response) => response.end(JSON.stringify({ keys })));
  verifyToken = await createJwtVerifier({
    jwksUrl: `http://127.0.0.1:${jwksServer.port}`,
    issuer: 'issuer',
    audiences: ['tools'],
    callerClaim: 'sub',
    claimsByAttribute: { plan: 'org.plan', role: 'constructor.name' },
  });
});
afterAll(() => jwksServer.close());

function signToken(...texts) {
  const body = texts.map((text) => Buffer.from(text).toString('base64url')).join('.');
  return `${body}.${sign(null, Buffer.from(body), privateKey).toString('base64url')}`;
}

/** Resolves to undefined for an invalid token. Any other error would be a 500 or a 503. */
async function findIdentity(token) {
  try {
    return await verifyToken(token);
  } catch (error) {
    if (error instanceof IdentityError && error.kind === 'invalid') return undefined;
    throw error;
  }
}

const header = generateMutatedText({ alg: generateOneOf('EdDSA'), kid: generateOneOf('key') }, anyText);
const claims = generateMutatedText(
  {
    iss: generateOneOf('issuer'),
    aud: generateOneOf('tools', ['other', 'tools']),
    exp: generateOneOf(nowSeconds + 3600, nowSeconds + 3600.5, 1e308, nowSeconds - 60),
    nbf: generateOneOf(0, 0, 0, nowSeconds + 3600),
    sub: fc.oneof(generateOneOf('ada', 7), anyText),
    org: { plan: fc.oneof(generateOneOf('pro', true), anyText) },
  },
  anyText,
);

test('a signed token is rejected, or is current and gives exactly its claims as a valid call', async () => {
  let identityCount = 0;
  await assertProperty(
    fc.asyncProperty(header, claims, async (headerText, claimsText) => {
      const identity = await findIdentity(signToken(headerText, claimsText));
      if (!identity) return;
      identityCount++;
      const { iss, aud, exp, nbf = 0, sub, org } = JSON.parse(claimsText);
      expect([iss, [aud].flat().includes('tools'), exp > nowSeconds, nbf <= nowSeconds]).toEqual([
        'issuer',
        true,
        true,
        true,
      ]);
      expect(identity.caller).toBe(String(sub));
      expect(identity.attributes).toEqual({ plan: String(org?.plan ?? '') || undefined });
      expect(validateCall({ ...identity, tool: 'any' })).toBeUndefined();
    }),
    600,
  );
  expect(identityCount).toBeGreaterThan(0);
});

test('a token is invalid after any edit of its header or claims, also while the original is cached', async () => {
  const token = signToken(
    '{"alg":"EdDSA"}',
    JSON.stringify({ iss: 'issuer', aud: 'tools', exp: nowSeconds + 3600, sub: 'ada' }),
  );
  expect(await findIdentity(token)).toMatchObject({ caller: 'ada' });
  const insertion = fc.constantFrom('A', '.', '=', ' ', '\0', 'é');
  await assertProperty(
    fc.asyncProperty(fc.nat(token.lastIndexOf('.')), insertion, async (index, insertion) => {
      expect(await findIdentity(token.slice(0, index) + insertion + token.slice(index))).toBeUndefined();
    }),
    200,
  );
});
