import { generateKeyPairSync, sign } from 'node:crypto';
import { discoverOAuthProtectedResourceMetadata } from '@modelcontextprotocol/sdk/client/auth.js';
import { readDocPage } from '../../support/docs';
import { sendRequest, startHttpServer } from '../../support/http-api';
import { buildToolCall, dumpRedis, sendToProxy, startScriptedUpstream } from '../../support/proxy';
import { startRedis } from '../../support/redis';
import { runToolcap, startToolcap } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';

const ISSUER = 'https://id.example';
const env = {
  TOOLCAP_ADMIN_TOKEN: 'admin-token',
  TOOLCAP_TOKEN: 'gateway-token',
  UPSTREAM_KEY: 'upstream-key',
};
const [issuerKeys, rotatedKeys, otherKeys] = [0, 1, 2].map(() => generateKeyPairSync('ed25519'));

let redis, upstream, jwksServer, toolcap, documentedReplica;
beforeAll(async () => {
  // During a key rotation, a token without `kid` matches both keys.
  const keys = [rotatedKeys, issuerKeys].map(({ publicKey }) => publicKey.export({ format: 'jwk' }));
  [redis, upstream, jwksServer] = await Promise.all([
    startRedis(),
    startScriptedUpstream(),
    startHttpServer((_, response) => response.end(JSON.stringify({ keys }))),
  ]);
  const jwt = {
    jwks_url: `http://127.0.0.1:${jwksServer.port}`,
    issuer: ISSUER,
    audience: ['tools', 'https://proxy.example/mcp', 'https://proxy.example/keyed/'],
    attributes: { plan: 'org.plan' },
  };
  const rules = {
    attributes: ['plan'],
    proxy: {
      identity: { api_keys: true, jwt, header: 'x-user' },
      routes: [
        { path: '/mcp', protocol: 'mcp', upstream: upstream.url },
        { path: '/keyed', protocol: 'mcp', upstream: upstream.url, api_key_env: 'UPSTREAM_KEY' },
      ],
    },
    rules: [
      { name: 'pro', match: { plan: 'pro' }, limit: 100, window: '1h' },
      { name: 'free', unless: { plan: 'pro' }, limit: 10, window: '1h' },
      { name: 'everyone', per: [], limit: 1000, window: '1h' },
    ],
  };
  const documentedRules = /```yaml\n(.*?)```/s
    .exec(readDocPage('docs/proxy.md'))[1]
    .replace('http://127.0.0.1:3000', upstream.url);
  [toolcap, documentedReplica] = await Promise.all(
    [rules, documentedRules].map((rules) => startToolcap({ rules, redis: redis.url, env })),
  );
});
afterAll(async () => {
  await Promise.all([toolcap?.stop(), documentedReplica?.stop()]);
  upstream?.close();
  jwksServer?.close();
  await redis?.stop();
});
beforeEach(() => void upstream.resetScript());

const buildAuthorization = (token) => ({ authorization: `Bearer ${token}` });
const callTool = (headers, replica = toolcap) =>
  sendToProxy(replica, '/mcp', { json: buildToolCall(1, 'search'), headers });
const getUsage = async (headers) => (await sendToProxy(toolcap, '/toolcap/usage', { headers })).body;

function createToken(claims, { privateKey } = issuerKeys, header = {}) {
  const defaultClaims = { iss: ISSUER, aud: 'tools', sub: 'ann', exp: Date.now() / 1000 + 600 };
  const parts = [
    { alg: 'EdDSA', ...header },
    { ...defaultClaims, ...claims },
  ].map((part) => Buffer.from(JSON.stringify(part)).toString('base64url'));
  return [...parts, sign(null, Buffer.from(parts.join('.')), privateKey).toString('base64url')].join('.');
}

test.each([
  ['no credential', {}],
  ['an unknown key', buildAuthorization(`tck_${'0'.repeat(16)}_${'0'.repeat(48)}`)],
  ["the identity header without the gateway's token", { 'x-user': 'ann' }],
  ["the gateway's token without the identity header", buildAuthorization(env.TOOLCAP_TOKEN)],
  ['a token from another key', buildAuthorization(createToken({}, otherKeys))],
  ['a token with the algorithm none', buildAuthorization(createToken({}, issuerKeys, { alg: 'none' }))],
  ['a logout token', buildAuthorization(createToken({}, issuerKeys, { typ: 'logout+jwt' }))],
  [
    'a token for another route',
    buildAuthorization(createToken({ aud: ['other', 'https://proxy.example/keyed/'] })),
  ],
  ['a token from another issuer', buildAuthorization(createToken({ iss: 'https://other.example' }))],
  ['a token for another audience', buildAuthorization(createToken({ aud: 'other' }))],
  ['an expired token', buildAuthorization(createToken({ exp: 1 }))],
  ['a token without an expiry', buildAuthorization(createToken({ exp: undefined }))],
  ['a token without a subject', buildAuthorization(createToken({ sub: undefined }))],
])('%s is 401 and reaches no upstream', async (_, headers) => {
  const response = await callTool(headers);
  expect([response.status, upstream.requests]).toEqual([401, []]);
  expect(response.headers['www-authenticate']).toContain(
    `resource_metadata="http://${toolcap.proxy}/.well-known/oauth-protected-resource/mcp"`,
  );
});

test('a challenge without resource metadata has a parameter, as RFC 6750 requires', async () => {
  const responses = [
    await callTool({}, documentedReplica),
    await sendRequest(Number(toolcap.http.split(':')[1]), '/v1/admin/list-keys', { json: {} }),
  ];
  expect(responses.map(({ headers }) => headers['www-authenticate'])).toEqual(
    Array(2).fill('Bearer realm="toolcap"'),
  );
});

test('a JWT gives the caller and its attributes, and is passed to an mcp route', async () => {
  const headers = buildAuthorization(createToken({ org: { plan: 'pro' } }));
  await callTool({ ...headers, 'x-user': 'someone-else' });
  expect(upstream.requests[0].headers).toMatchObject(headers);
  expect(await getUsage(headers)).toMatchObject({
    caller: 'ann',
    usages: [{ rule: 'pro', used: 1, limit: 100 }],
  });
});

test.each(['JWT', 'at+JWT', 'application/at+jwt'])('a token of the type %s is accepted', async (typ) => {
  const token = createToken({ sub: typ }, issuerKeys, { typ });
  expect((await callTool(buildAuthorization(token))).status).toBe(200);
});

test('a route accepts its own URL and a shared audience, and api_key_env replaces the JWT', async () => {
  const statuses = [];
  for (const aud of ['https://proxy.example/keyed/', 'tools', 'https://proxy.example/mcp']) {
    const token = createToken({ aud, sub: 'cy' });
    const headers = { ...buildAuthorization(token), 'x-copy': token };
    statuses.push(
      (await sendToProxy(toolcap, '/keyed', { json: buildToolCall(1, 'search'), headers })).status,
    );
  }
  expect(statuses).toEqual([200, 200, 401]);
  expect(upstream.requests.map(({ headers }) => [headers.authorization, headers['x-copy']])).toEqual(
    Array(2).fill(['Bearer upstream-key', undefined]),
  );
});

test("a gateway's header gives the caller, and its token is not forwarded", async () => {
  const headers = { ...buildAuthorization(env.TOOLCAP_TOKEN), 'x-user': 'bob' };
  await callTool(headers);
  expect(upstream.requests[0].headers.authorization).toBeUndefined();
  expect(await getUsage(headers)).toMatchObject({ caller: 'bob', usages: [{ rule: 'free', used: 1 }] });
});

test("the SDK discovers the issuer, and the upstream's challenge names the proxy's metadata", async () => {
  const resource = `http://${toolcap.proxy}/mcp`;
  expect(await discoverOAuthProtectedResourceMetadata(resource)).toMatchObject({
    resource,
    authorization_servers: [ISSUER],
  });
  const challenge =
    'Bearer error="insufficient_scope", scope="write", resource_metadata="http://upstream/metadata"';
  upstream.respond = (response) => response.writeHead(403, { 'www-authenticate': challenge }).end();
  expect((await callTool(buildAuthorization(createToken({})))).headers['www-authenticate']).toBe(
    challenge.replace('upstream/metadata', `${toolcap.proxy}/.well-known/oauth-protected-resource/mcp`),
  );
});

test.each([
  [undefined, ''],
  ['bearer Error = invalid_token, realm="scope=a"', 'error="invalid_token", '],
  [
    [
      'DPoP error="use_dpop_nonce"',
      'Bearer error="invalid_token", error_description="a, b"',
      'Basic scope="c"',
    ],
    'error="invalid_token", error_description="a, b", ',
  ],
])(
  "the upstream's 401 with the challenge %j has one valid challenge",
  async (challenge, expectedParameters) => {
    upstream.respond = (response) =>
      response.writeHead(401, challenge && { 'www-authenticate': challenge }).end();
    expect((await callTool(buildAuthorization(createToken({ sub: 'di' })))).headers['www-authenticate']).toBe(
      `Bearer ${expectedParameters}resource_metadata="http://${toolcap.proxy}/.well-known/oauth-protected-resource/mcp"`,
    );
  },
);

describe('an API key', () => {
  const runKeyCommand = (...args) => runToolcap(['key', ...args, '--address', toolcap.grpc], { env });
  const sendAdminRequest = (path, json) =>
    sendRequest(Number(toolcap.http.split(':')[1]), `/v1/admin/${path}`, {
      json,
      headers: buildAuthorization(env.TOOLCAP_ADMIN_TOKEN),
    });

  test('works on every replica until it is revoked, and is never stored or forwarded', async () => {
    const key = (await runKeyCommand('create', 'agent-7', '--attr', 'plan=pro')).stdout.trim();
    const [, id, secret] = key.split('_');
    expect((await callTool(buildAuthorization(key), documentedReplica)).status).toBe(200);
    expect((await callTool({ 'x-api-key': key, 'x-copy': key })).status).toBe(200);
    expect(await getUsage(buildAuthorization(key))).toMatchObject({
      caller: 'agent-7',
      usages: [{ rule: 'pro', used: 1 }],
    });
    expect((await callTool(buildAuthorization(key.replace(secret, '0'.repeat(48))))).status).toBe(401);
    expect((await runKeyCommand('list')).stdout).toMatch(new RegExp(`${id} +agent-7 +plan=pro`));

    const { events } = (await sendAdminRequest('list-audit-events', {})).body;
    expect(events[0]).toMatchObject({
      action: 'create_key',
      subject: { caller: 'agent-7', plan: 'pro', key_id: id },
    });
    const storedText = await dumpRedis(redis);
    expect(storedText).toMatch(
      new RegExp(
        `\\{"id":"${id}","digest":"[0-9a-f]{64}","caller":"agent-7","attributes":\\{"plan":"pro"\\},"createdMs":\\d+,"note":""\\}`,
      ),
    );
    expect(
      storedText + JSON.stringify(upstream.requests.map(({ headers }) => headers)) + toolcap.output.stderr,
    ).not.toContain(secret);

    expect((await runKeyCommand('revoke', id)).code).toBe(0);
    for (const replica of [toolcap, documentedReplica]) {
      await waitUntil(async () => (await callTool(buildAuthorization(key), replica)).status === 401);
    }
    expect((await sendAdminRequest('list-audit-events', {})).body.events[0]).toMatchObject({
      action: 'revoke_key',
      subject: { key_id: id },
    });
    expect((await sendAdminRequest('revoke-key', { id })).body).toEqual({ revoked: false });
  });

  test.each([
    [{}, 'caller is required'],
    [{ caller: 'a', attributes: { plna: 'pro' } }, 'is not declared'],
    [{ caller: 'a', attributes: { route: '/mcp' } }, 'is set by the proxy'],
    [{ caller: 'a', expiresAt: 'soon' }, 'expires_at'],
  ])('is not created for %j', async (json, expectedMessage) => {
    expect(await sendAdminRequest('create-key', json)).toMatchObject({
      status: 400,
      body: { error: { message: expect.stringContaining(expectedMessage) } },
    });
  });
});
