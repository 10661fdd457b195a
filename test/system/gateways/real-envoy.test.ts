// The Envoy examples in front of a plain HTTP server.
import { readDocPage } from '../../support/docs';
import { encodeBase64Name, sendRequest, startHttpServer } from '../../support/http-api';
import { startRedis } from '../../support/redis';
import { startToolcap } from '../../support/toolcap';
import { describeWithPrograms } from '../programs';
import { createEnvoyExamples, LONG_ENVOY_TIMEOUT, startGateway } from './examples';

const EXTRA_RULES = `
  - { name: blocked, match: { tool: delete }, limit: 0, window: 1h }
  - { name: once, match: { tool: [send, render] }, per: [caller, tool], limit: 1, window: 1h }
`;

describeWithPrograms('envoy').each(createEnvoyExamples())('Envoy with $name', (example) => {
  let redis, toolcap, toolServer, gateway, upstreamRequests;

  beforeAll(async () => {
    redis = await startRedis();
    toolcap = await startToolcap({
      rules: readDocPage('deploy/envoy/rules.yaml') + EXTRA_RULES,
      redis: redis.url,
      args: ['--forward-auth-cost'],
    });
    toolServer = await startHttpServer((request, response) => {
      const { method, url, headers } = request;
      const upstreamRequest = { method, url, headers, names: request.headersDistinct['mcp-name'], body: '' };
      upstreamRequests.push(upstreamRequest);
      request.on('data', (chunk) => (upstreamRequest.body += chunk)).on('end', () => response.end('ran'));
    });
    gateway = await startGateway(example, toolcap, toolServer.port, LONG_ENVOY_TIMEOUT);
  });

  beforeEach(() => (upstreamRequests = []));

  afterAll(async () => {
    toolServer?.close();
    await Promise.all([gateway, toolcap, redis].map((server) => server?.stop()));
  });

  const sendPost = (path, headers) => sendRequest(gateway.port, path, { json: {}, headers });
  const sendMcpRequest = (method, name, headers) =>
    sendPost('/mcp', { 'mcp-method': method, 'mcp-name': name, ...headers });

  test('allows a call from a browser, then refuses the next with 429 and Retry-After', async () => {
    const headers = { host: 'api.example', origin: 'https://app.example', authorization: 'Bearer user' };
    expect(await sendMcpRequest('tools/call', 'send', headers)).toMatchObject({
      status: 200,
      body: 'ran',
      headers: { ratelimit: expect.stringContaining('"once";r=0') },
    });
    expect(await sendMcpRequest('tools/call', 'send', headers)).toMatchObject({
      status: 429,
      headers: {
        'retry-after': expect.stringMatching(/^3\d{3}$/),
        'content-type': 'application/problem+json',
      },
      body: { 'violated-policies': ['once'] },
    });
    expect(upstreamRequests).toMatchObject([
      { body: '{}', headers: { ...headers, 'mcp-protocol-version': '2026-07-28' } },
    ]);
  });

  test('charges a plain HTTP tool under its own name, even with Mcp-Method', async () => {
    for (const [index, headers] of [{}, { 'mcp-method': 'tools/list' }].entries()) {
      expect(await sendPost('/tools/search?q=1', headers)).toMatchObject({
        status: 200,
        headers: { ratelimit: expect.stringContaining(`"reads";r=${59 - index}`) },
      });
    }
  });

  test('ignores client headers that set the caller, tool, attributes or cost', async () => {
    await sendMcpRequest('tools/call', 'render');
    for (const headers of [
      { 'x-toolcap-caller': '127.0.0.9' },
      { 'x-forwarded-for': '127.0.0.9' },
      { 'x-toolcap-tool': 'other' },
      { 'x-toolcap-plan': 'pro' },
      { 'x-toolcap-cost': '0' },
      { 'x-envoy-internal': 'true' },
    ]) {
      const { body } = await sendMcpRequest('tools/call', 'render', headers);
      expect([headers, body['violated-policies']]).toEqual([headers, ['once']]);
    }
    expect(upstreamRequests).toHaveLength(1);
  });

  test('does not proxy a call whose headers are missing or encoded, or whose Mcp-Method is repeated', async () => {
    const responses = [
      await sendPost('/mcp'),
      await sendPost('/mcp', { 'mcp-method': 'tools/call' }),
      await sendMcpRequest('tools/call', encodeBase64Name('delete')),
      await sendMcpRequest(['tools/list', 'tools/call'], 'delete'),
      await sendMcpRequest(['tools/call', 'tools/list'], 'delete'),
      await sendMcpRequest('TOOLS/CALL', 'delete'),
      await sendPost('/tools/delete'),
    ];
    expect(responses.map(({ status }) => `${status}`)).toEqual(
      responses.map(() => expect.stringMatching(/404|429/)),
    );
    expect(upstreamRequests).toEqual([]);
  });

  test('never forwards the values of a repeated Mcp-Name separately', async () => {
    for (const names of [
      ['other', 'delete'],
      ['delete', 'other'],
      ['', 'delete'],
    ])
      await sendMcpRequest('tools/call', names);
    // RLS has no route for a joined name. ext_authz charges it, and an MCP server has no such tool.
    expect(upstreamRequests.map(({ names }) => names)).toEqual(
      example.name === 'RLS' ? [] : [['other,delete'], ['delete,other'], [',delete']],
    );
  });

  test('proxies preflights, GET and other MCP methods without a decision', async () => {
    for (const { status, headers } of [
      await sendRequest(gateway.port, '/tools/delete', { method: 'OPTIONS' }),
      await sendRequest(gateway.port, '/mcp'),
      await sendMcpRequest('resources/read', 'delete'),
    ]) {
      expect([status, headers.ratelimit]).toEqual([200, undefined]);
    }
    expect(upstreamRequests.map(({ url }) => url)).toEqual(['/tools/', '/mcp', '/mcp']);
    expect(upstreamRequests.map(({ names }) => names)).toEqual([undefined, undefined, ['delete']]);
  });

  test.each([
    ['OPTIONS', '/tools/delete'],
    ['DELETE', '/mcp'],
  ])('rejects a body on %s %s', async (method, path) => {
    const request = { method, body: '{}', headers: { 'content-length': 2 } };
    expect((await sendRequest(gateway.port, path, request)).status).toBe(413);
    expect(upstreamRequests).toEqual([]);
  });

  test('responds with 503 while Redis is down, and fails closed while toolcap is down', async () => {
    await redis.stop();
    redis = undefined;
    expect((await sendMcpRequest('tools/call', 'other')).status).toBe(503);
    await toolcap.stop();
    expect((await sendMcpRequest('tools/call', 'other')).status).toBe(example.statusWithoutToolcap);
    expect(upstreamRequests).toEqual([]);
  });
});
