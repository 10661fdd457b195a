import fc from 'fast-check';
import { buildFixedWindowRule } from '../../support/limiter-harness';
import { createVirtualLimiter } from '../../support/virtual';
import { encodeBase64Name, encodeUtf8Header, startHttpApi } from '../../support/http-api';

const rules = {
  attributes: ['plan', 'tenant_id'],
  aliases: { caller: ['X-User-Id'] },
  costs: { render: 3 },
  rules: [
    buildFixedWindowRule(4, 60, { name: 'cap', match: { tool: ['sea*', '*rch', 'render', 'größe'] } }),
    buildFixedWindowRule(1, 60, {
      name: 'tenant',
      match: { tool: 'export' },
      per: ['tenant_id'],
      overrides: [{ match: { plan: 'pro' }, limit: 7 }],
    }),
    buildFixedWindowRule(0, 60, { name: 'blocked', match: { tool: 'delete' }, on_store_failure: 'allow' }),
    buildFixedWindowRule(0, 60, { name: 'gesperrt für alle', match: { tool: 'löschen' } }),
    buildFixedWindowRule(100, 60, { name: 'tokens', match: { tool: 'chat' }, postpaid: true }),
    { name: 'slow', match: { tool: 'slow' }, algorithm: 'token_bucket', limit: 3, window: '10s', burst: 1 },
    { name: 'max-limit', match: { tool: 'max-limit' }, algorithm: 'token_bucket', limit: 1e12, window: '1d' },
  ],
};
let virtualLimiter, http, costHeaderServer;

beforeAll(async () => {
  virtualLimiter = await createVirtualLimiter({ rules });
  http = await startHttpApi(virtualLimiter.limiter);
  costHeaderServer = await startHttpApi(virtualLimiter.limiter, {
    trustsCostHeader: true,
    refusalStatus: 403,
  });
});
beforeEach(() => (virtualLimiter.clock.now = (Math.floor(virtualLimiter.clock.now / 60_000) + 1) * 60_000));
afterAll(() => [http, costHeaderServer, virtualLimiter].forEach((resource) => resource.close()));

const sendHeaders = (headers, server = http) => server.send('/v1/forward-auth', { headers });
const requestTool = (tool, headers, server) =>
  sendHeaders({ 'x-toolcap-caller': 'ann', 'x-toolcap-tool': tool, ...headers }, server);
const sendMcpHeaders = (method, name, headers) =>
  requestTool('', { 'mcp-method': method, 'mcp-name': name, ...headers });
const getRemaining = async (response) => Number(/;r=(\d+)/.exec((await response).headers.ratelimit)[1]);

test('a tool that two patterns match is charged once, and then refused with a problem+json body', async () => {
  for (const remaining of [3, 2, 1, 0]) expect(await getRemaining(requestTool('search'))).toBe(remaining);
  expect(await requestTool('search')).toMatchObject({
    status: 429,
    headers: {
      'retry-after': '60',
      ratelimit: '"cap";r=0;t=60',
      'ratelimit-policy': '"cap";q=4;w=60',
      'content-type': 'application/problem+json',
    },
    body: { type: expect.stringMatching(/#quota-exceeded$/), 'violated-policies': ['cap'] },
  });
});

test('the retry delay is rounded up', async () => {
  expect((await requestTool('slow')).status).toBe(200);
  expect(await requestTool('slow')).toMatchObject({
    headers: { 'retry-after': '4' },
    body: { retryAfterMs: 3334 },
  });
});

test('the largest limit is exact after 30 idle days', async () => {
  expect(await getRemaining(requestTool('max-limit'))).toBe(999_999_999_999);
  virtualLimiter.clock.now += 30 * 86_400_000;
  expect(await getRemaining(requestTool('max-limit'))).toBe(999_999_999_999);
});

test('limit 0 refuses without Retry-After, even if the store is down', async () => {
  const storeSpy = jest
    .spyOn(virtualLimiter.store, 'run')
    .mockImplementation(async (operations) => operations.map(() => undefined));
  const responses = [await requestTool('delete')];
  storeSpy.mockRestore();
  responses.push(await requestTool('delete'), await requestTool(encodeUtf8Header('löschen')));
  for (const { status, headers, body } of responses) {
    expect([status, headers['retry-after'], body.reason]).toEqual([429, undefined, 'REASON_NEVER_FITS']);
  }
});

test('a store failure gets a 503 and an outage type, or a status header if the gateway requires 403', async () => {
  const storeSpy = jest
    .spyOn(virtualLimiter.store, 'run')
    .mockImplementation(async (operations) => operations.map(() => undefined));
  const responses = [await requestTool('search'), await requestTool('search', {}, costHeaderServer)];
  storeSpy.mockRestore();
  const body = { type: expect.stringMatching(/#temporary-reduced-capacity$/), retryAfterMs: 1000 };
  expect(responses).toMatchObject([
    { status: 503, headers: { 'retry-after': '1' }, body },
    { status: 403, headers: { 'retry-after': '1', 'x-toolcap-status': '503' }, body },
  ]);
  expect(responses[0].body['violated-policies']).toBeUndefined();
});

test('with status 403, a header contains the problem as ASCII JSON', async () => {
  const { headers, body } = await requestTool(encodeUtf8Header('löschen'), {}, costHeaderServer);
  expect(JSON.parse(headers['x-toolcap-problem'])).toEqual(body);
  expect(headers['x-toolcap-problem']).toContain('f\\u00fcr');
  expect(headers['x-toolcap-status']).toBeUndefined();
});

test('the detail states the remaining capacity if a smaller call would pass', async () => {
  await requestTool('render');
  expect((await requestTool('render')).body.detail).toBe(
    'This call is over the limit of the rule "cap". Retry in 60 s. ' +
      '"cap" has 1 of 4 remaining, so a smaller call would pass now.',
  );
  expect(await getRemaining(requestTool('search'))).toBe(0);
  expect((await requestTool('render')).body.detail).not.toContain('smaller');
});

test("the client's path may follow the route, as Envoy's ext_authz sends it", async () => {
  const headers = { 'x-toolcap-caller': 'ann', 'x-toolcap-tool': 'search' };
  const statuses = [];
  for (const suffix of ['/', '/tools/search?q=/a', '//mcp', '/../should-allow', '/%zz', '-other']) {
    statuses.push((await http.send(`/v1/forward-auth${suffix}`, { json: {}, headers })).status);
  }
  expect(statuses).toEqual([200, 200, 200, 200, 429, 404]);
  expect((await http.send('/v1/should-allow/other', { json: {} })).status).toBe(404);
});

test('the cost header is read only if trustsCostHeader is set', async () => {
  expect(await getRemaining(requestTool('render', { 'x-toolcap-cost': '0' }))).toBe(1);
  expect(await getRemaining(requestTool('render', { 'x-toolcap-cost': '1' }, costHeaderServer))).toBe(0);
  for (const cost of ['-1', '1e2', '0x1', '1.0', '1, 1', '9'.repeat(400)]) {
    const { status, body } = await requestTool('chat', { 'x-toolcap-cost': cost }, costHeaderServer);
    expect([status, body.detail]).toEqual([403, expect.stringMatching(/cost must be an integer/i)]);
  }
});

test('a postpaid cost above the remaining capacity is recorded', async () => {
  virtualLimiter.clock.now += 10_000;
  await requestTool('chat', { 'x-toolcap-cost': '250' }, costHeaderServer);
  const nextResponse = await requestTool('chat', { 'x-toolcap-cost': '0' }, costHeaderServer);
  expect(nextResponse).toMatchObject({ status: 403, body: { retryAfterMs: 50_000 } });
});

test('every encoding of a name maps to the same subject as in the other APIs', async () => {
  await virtualLimiter.limiter.decide([{ caller: '安娜', tool: 'größe' }]);
  const caller = encodeUtf8Header('安娜');
  expect(
    await getRemaining(requestTool(encodeUtf8Header('größe'), { 'x-toolcap-caller': [caller, caller] })),
  ).toBe(2);
  expect(
    await getRemaining(sendHeaders({ 'X-USER-ID': caller, 'Mcp-Name': encodeBase64Name('größe') })),
  ).toBe(1);
  expect(
    await getRemaining(
      sendMcpHeaders('Tools/Call', encodeUtf8Header('größe'), { 'x-toolcap-caller': caller }),
    ),
  ).toBe(0);
});

test('declared attributes are read, and a rules reload updates their aliases', async () => {
  expect(
    await getRemaining(requestTool('export', { 'x-toolcap-tenant-id': 'a', 'x-toolcap-plan': 'pro' })),
  ).toBe(6);
  expect(await getRemaining(requestTool('export', { 'x-toolcap-tenant_id': 'b' }))).toBe(0);
  virtualLimiter.setRules({ ...rules, aliases: { tenant_id: ['x-org'] } });
  const responseAfterReload = await requestTool('export', { 'x-org': 'a', 'x-toolcap-plan': 'pro' });
  virtualLimiter.setRules(rules);
  expect(await getRemaining(responseAfterReload)).toBe(5);
});

test('an MCP request that is not a tool call is allowed, unless the gateway sets the tool', async () => {
  expect((await sendMcpHeaders('tools/list', '')).status).toBe(200);
  expect((await sendMcpHeaders('prompts/get', 'delete')).status).toBe(200);
  expect((await requestTool('delete', { 'mcp-method': 'tools/list' })).status).toBe(429);
});

test('forwarded browser headers, a query string and any method are accepted', async () => {
  const headers = {
    'x-toolcap-caller': 'ann',
    'x-toolcap-tool': 'search',
    host: 'api.example:8443',
    origin: 'https://app.example',
    'sec-fetch-site': 'cross-site',
    cookie: 'c'.repeat(100_000),
  };
  for (const method of ['GET', 'POST', 'OPTIONS', 'HEAD']) {
    expect((await http.send('/v1/forward-auth?q=1', { method, headers })).status).toBe(200);
  }
});

const excessHeaders = Object.fromEntries(Array.from({ length: 3000 }, (_, index) => [`x-${index}`, '1']));

test.each([
  ['no caller', { 'x-toolcap-caller': '' }, /caller is required/],
  ['no tool', { 'mcp-name': '' }, /tool is required/],
  ['no per field', { 'mcp-name': 'export' }, /tenant_id/],
  ['an oversized caller', { 'x-toolcap-caller': 'a'.repeat(1025) }, /caller is over 1024 bytes/],
  ['an oversized tool', { 'mcp-name': 'a'.repeat(60_000) }, /tool is over 1024 bytes/],
  ['two callers', { 'x-toolcap-caller': ['ann', 'bob'] }, /caller is given twice/],
  ['a conflicting alias', { 'x-user-id': 'bob' }, /caller is given twice/],
  ['two names', { 'mcp-name': ['other', 'search'] }, /Mcp-Name is given twice/],
  ['a conflicting tool', { 'x-toolcap-tool': 'other' }, /tool is given twice/],
  ['two methods', { 'mcp-method': ['tools/list', 'tools/call'] }, /Mcp-Method is given twice/],
  ['comma-separated methods', { 'mcp-method': 'tools/list, tools/call' }, /Mcp-Method is not/],
  ['an encoded method', { 'mcp-method': encodeBase64Name('tools/call') }, /Mcp-Method is not/],
  ['Latin-1', { 'mcp-name': 'größe' }, /not valid UTF-8/],
  ['invalid base64', { 'mcp-name': '=?base64?c2Vh!cmNo?=' }, /not valid base64/],
  ['base64 of invalid UTF-8', { 'mcp-name': '=?base64?/w==?=' }, /not valid UTF-8/],
  ['too many headers', { host: 'localhost', ...excessHeaders }, /over 500 headers/],
])('a request with %s is refused with an error detail', async (_, headers, expectedMessage) => {
  const response = await sendMcpHeaders('tools/call', 'search', headers);
  expect([response.status, response.body.detail]).toEqual([429, expect.stringMatching(expectedMessage)]);
  expect(response.headers['x-toolcap-detail']).toBe(response.body.detail);
  expect(await getRemaining(requestTool('search'))).toBe(3);
});

test('headers above 128 KiB get a 431, which no gateway treats as allowed', async () => {
  expect((await requestTool('search', { cookie: 'c'.repeat(129 * 1024) })).status).toBe(431);
});

test('additional client headers cannot bypass an exhausted limit', async () => {
  for (let callIndex = 0; callIndex < 4; callIndex++) await requestTool('search');
  const name = fc.constantFrom(
    ...['caller', 'tool', 'plan', 'tenant-id', 'cost', 'domain', '__proto__'].map(
      (field) => `X-Toolcap-${field}`,
    ),
    ...['x-user-id', 'Mcp-Name', 'Mcp-Method', 'constructor', 'Origin', 'X-Forwarded-Host'],
  );
  const byte = fc.integer({ min: 32, max: 255 }).filter((code) => code !== 127);
  const bytes = fc.array(byte).map((codes) => String.fromCharCode(...codes));
  const value = fc.oneof(
    fc.constantFrom('', '0', 'ann', 'bob', 'search', 'other', 'tools/list', 'tools/call', 'x'.repeat(2000)),
    bytes,
    bytes.map((headerValue) => `=?base64?${headerValue}?=`),
    fc.string({ unit: 'binary' }).map(encodeBase64Name),
  );
  const gatewayHeaderSets = [
    [['x-toolcap-tool', 'search']],
    [
      ['mcp-method', 'tools/call'],
      ['mcp-name', 'search'],
    ],
  ];
  const property = fc.asyncProperty(
    fc.constantFrom(...gatewayHeaderSets),
    fc.array(fc.tuple(name, value), { maxLength: 4 }),
    fc.nat(4),
    async (gatewayHeaders, clientHeaders, insertIndex) => {
      const lines = clientHeaders.toSpliced(insertIndex, 0, ['x-toolcap-caller', 'ann'], ...gatewayHeaders);
      const headers = Object.create(null);
      for (const [header, headerValue] of lines) (headers[header.toLowerCase()] ??= []).push(headerValue);
      expect((await sendHeaders(headers)).status).toBe(429);
    },
  );
  await fc.assert(property, { seed: 6, numRuns: 500 });
});
