import { encodeBase64Name, startHttpServer, sendRequest } from '../../support/http-api';
import { startToolcap } from '../../support/toolcap';
import { GATEWAY_EXAMPLES, readAliases, startGateway } from './examples';

const rules = {
  attributes: ['plan', 'team'],
  rules: [
    {
      name: 'cap',
      match: { tool: ['search', 'fetch', 'send', 'render'] },
      per: ['caller', 'tool'],
      limit: 1,
      window: '1h',
      overrides: [{ match: [{ plan: 'pro' }, { team: 'staff' }], limit: 100 }],
    },
    { name: 'blocked', match: { tool: 'delete' }, limit: 0, window: '1h' },
  ],
};

const TRAEFIK_TOOLS = { 'list "search"': 'list "search" "fetch" "send" "render" "delete" "other"' };

describe.each(GATEWAY_EXAMPLES)('the $name example', (gatewayExample) => {
  const { flags, statusWithoutToolcap } = gatewayExample;
  let toolcap, toolServer, gateway, port, upstreamRequests;

  beforeAll(async () => {
    // With --forward-auth-cost, only the gateway prevents a client from setting a cost of 0.
    toolcap = await startToolcap({
      rules: { ...rules, aliases: readAliases(gatewayExample) },
      args: [...flags, '--forward-auth-cost'],
    });
    // Like many tool servers, this one ignores the method.
    toolServer = await startHttpServer((request, response) => {
      const { method, url, headers } = request;
      const upstreamRequest = { method, url, headers, body: '' };
      upstreamRequests.push(upstreamRequest);
      request.on('data', (chunk) => (upstreamRequest.body += chunk));
      request.on('end', () => response.setHeader('access-control-allow-origin', '*').end('ran'));
    });
    gateway = await startGateway(gatewayExample, toolcap, toolServer.port, TRAEFIK_TOOLS);
    port = gateway.port;
  });

  beforeEach(() => (upstreamRequests = []));

  afterAll(async () => {
    toolServer?.close();
    await toolcap?.stop();
    await gateway?.stop();
  });

  const sendPost = (path, headers) => sendRequest(port, path, { json: {}, headers });
  const sendMcpRequest = (method, name, headers) =>
    sendPost('/mcp', { 'mcp-method': method, 'mcp-name': name, ...headers });

  test('allows a call from a browser, then refuses the next with 429 and Retry-After', async () => {
    const browserHeaders = {
      host: 'api.example',
      origin: 'https://app.example',
      'sec-fetch-site': 'cross-site',
    };
    expect(await sendPost('/tools/search?q=1', browserHeaders)).toMatchObject({ status: 200, body: 'ran' });
    const { status, headers, body } = await sendPost('/tools/search', browserHeaders);
    expect([status, headers['ratelimit-policy']]).toEqual([429, '"cap";q=1;w=3600']);
    expect(Number(headers['retry-after'])).toBeGreaterThan(3500);
    expect(headers['content-type']).toBe('application/problem+json');
    expect(body.detail).toMatch(/over the limit of the rule "cap"/);
    expect(upstreamRequests).toMatchObject([{ url: '/tools/search?q=1' }]);
  });

  test('ignores client headers that set the caller, tool, attributes or cost, or that skip the check', async () => {
    await sendPost('/tools/fetch');
    upstreamRequests = [];
    for (const headers of [
      { 'x-toolcap-caller': 'other' },
      { 'x-toolcap-caller': ['other', 'another'], 'x-forwarded-for': '127.0.0.9' },
      { 'x-toolcap-tool': 'other' },
      { 'x-toolcap-plan': 'pro' },
      { 'X-TOOLCAP-TEAM': 'staff' },
      { 'x-toolcap-cost': '1000' },
      { connection: 'x-toolcap-caller, x-toolcap-tool' },
    ]) {
      for (const response of [
        await sendPost('/tools/fetch', headers),
        await sendMcpRequest('tools/call', 'fetch', headers),
      ]) {
        expect([headers, response.status, response.headers['retry-after']]).toEqual([
          headers,
          429,
          expect.any(String),
        ]);
      }
    }
    expect((await sendPost('/tools/fetch', { 'mcp-method': 'tools/list', 'mcp-name': 'other' })).status).toBe(
      429,
    );
    expect(upstreamRequests).toEqual([]);
  });

  test('charges a call whose client sends a cost of 0', async () => {
    expect((await sendPost('/tools/send', { 'x-toolcap-cost': '0' })).status).toBe(200);
    expect((await sendPost('/tools/send', { 'x-toolcap-cost': '0' })).status).toBe(429);
  });

  test('does not proxy a blocked tool under a non-canonical name', async () => {
    const nameVariants = [
      'delete',
      'd%65lete',
      'DELETE',
      'delete/',
      '/delete',
      'x/../delete',
      'delete%0a',
      'delete;x',
    ];
    for (const name of nameVariants) expect([404, 429]).toContain((await sendPost(`/tools/${name}`)).status);
    expect((await sendMcpRequest('tools/call', encodeBase64Name('delete'))).status).toBe(429);
    expect(upstreamRequests).toEqual([]);
    await sendPost('/tools/delete/../other');
    expect(upstreamRequests).toMatchObject([{ url: '/tools/other' }]);
  });

  test('refuses a malformed MCP call with the cause', async () => {
    for (const [response, expectedDetail] of [
      [await sendPost('/mcp'), /tool is required/],
      [await sendMcpRequest('tools/call', 'x'.repeat(2000)), /over 1024 bytes/],
      [await sendMcpRequest('tools/call', 'gr\xf6\xdfe'), /not valid UTF-8/],
    ]) {
      expect([response.status, response.body.detail]).toEqual([429, expect.stringMatching(expectedDetail)]);
    }
    expect(upstreamRequests).toEqual([]);
  });

  test('does not proxy a call whose headers exceed the toolcap size limit', async () => {
    // The connection may be reset before the status is read.
    await sendPost('/tools/other', { cookie: 'c'.repeat(129 * 1024) }).catch(() => undefined);
    expect(upstreamRequests).toEqual([]);
  });

  test('sends the MCP server the pinned protocol version and only the checked headers', async () => {
    expect((await sendMcpRequest('tools/list', '', { 'mcp-protocol-version': '2025-03-26' })).status).toBe(
      200,
    );
    await sendMcpRequest(['tools/list', 'tools/call'], 'delete');
    await sendMcpRequest('tools/call', ['other', 'delete']);
    for (const { headers } of upstreamRequests) {
      expect(headers['mcp-protocol-version']).toBe('2026-07-28');
      expect(`${headers['mcp-method']} ${headers['mcp-name']}`).not.toMatch(/tools\/call.*delete/);
    }
  });

  test('a CORS preflight is not charged or refused, and reaches the tool server but not the tool', async () => {
    const headers = { origin: 'https://app.example', 'access-control-request-method': 'POST' };
    for (const path of ['/tools/render?q=1', '/tools/render', '/tools/delete', '/mcp']) {
      expect(await sendRequest(port, path, { method: 'OPTIONS', headers })).toMatchObject({
        status: 200,
        headers: { 'access-control-allow-origin': '*' },
      });
    }
    const firstUrl = gatewayExample.name === 'Traefik' ? '/tools/?q=1' : '/tools/';
    expect(upstreamRequests.map(({ url }) => url)).toEqual([firstUrl, '/tools/', '/tools/', '/mcp']);
    expect(upstreamRequests).toMatchObject(Array(4).fill({ method: 'OPTIONS', headers }));
    expect((await sendPost('/tools/render')).status).toBe(200);
  });

  test('every other method on a tool is checked, also with preflight headers', async () => {
    const headers = { origin: 'https://app.example', 'access-control-request-method': 'POST' };
    for (const method of ['GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE']) {
      expect([method, (await sendRequest(port, '/tools/delete', { method, headers })).status]).toEqual([
        method,
        429,
      ]);
    }
    for (const path of ['/uncharged/tools/delete', '/uncharged/mcp', '/tools/']) {
      expect((await sendPost(path)).status).toBe(404);
    }
    expect(upstreamRequests).toEqual([]);
  });

  test.each(['OPTIONS', 'GET', 'HEAD', 'DELETE'])(
    '%s on /mcp is not charged, and cannot carry a call',
    async (method) => {
      const mcpHeaders = { 'mcp-method': 'tools/call', 'mcp-name': 'delete', 'mcp-session-id': 'session' };
      const upgradeHeaders = { connection: 'upgrade', upgrade: 'websocket' };
      const response = await sendRequest(port, '/mcp', {
        method,
        headers: { ...mcpHeaders, ...upgradeHeaders },
      });
      expect(response.status).toBe(200);
      // Caddy aborts a request with a body, which can still arrive from the previous test.
      const upstreamRequest = upstreamRequests.find((request) => request.method === method);
      expect(upstreamRequest).toMatchObject({ url: '/mcp', headers: mcpHeaders });
      expect(upstreamRequest.headers.upgrade).toBeUndefined();

      const body = JSON.stringify({
        jsonrpc: '2.0',
        id: 1,
        method: 'tools/call',
        params: { name: 'delete' },
      });
      for (const framing of [{ 'content-length': body.length }, { 'transfer-encoding': 'chunked' }]) {
        const headers = { ...mcpHeaders, ...framing, 'x-http-method-override': 'POST' };
        await sendRequest(port, '/mcp', { method, body, headers });
      }
      expect(upstreamRequests.filter((request) => request.body.length > 1)).toEqual([]);
    },
  );

  test('PUT and PATCH on /mcp are checked', async () => {
    const headers = { 'mcp-method': 'tools/call', 'mcp-name': 'delete', 'x-forwarded-method': 'OPTIONS' };
    for (const method of ['PUT', 'PATCH']) {
      expect((await sendRequest(port, '/mcp', { method, json: {}, headers })).status).toBe(429);
    }
  });

  test('fails closed while toolcap is down', async () => {
    await toolcap.stop();
    expect((await sendPost('/tools/other')).status).toBe(statusWithoutToolcap);
    expect((await sendMcpRequest('tools/call', 'other')).status).toBe(statusWithoutToolcap);
    expect(upstreamRequests.filter(({ method }) => method === 'POST')).toEqual([]);
  });
});
