// The mcp route against a scripted upstream: unusual requests, sessions and faults.
import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { encodeBase64Name } from '../../support/http-api';
import { buildToolCall, buildToolResult, dumpRedis, formatEvent } from '../../support/proxy';
import { openProxyStream, sendToProxy, startScriptedUpstream } from '../../support/proxy';
import { startRedis } from '../../support/redis';
import { createTempDirectory, findFreePort } from '../../support/temp-resources';
import { serializeRules, startToolcap } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';

const UPSTREAM_KEY = 'upstream-secret-key';
const SSE_HEADERS = { 'content-type': 'text/event-stream' };

let redis, upstream, rules, toolcap, secondReplica, caller, decisionLogPath;
const startReplica = (args = []) => startToolcap({ rules, redis: redis.url, args, env: { UPSTREAM_KEY } });

beforeAll(async () => {
  [redis, upstream] = await Promise.all([startRedis(), startScriptedUpstream()]);
  const route = { protocol: 'mcp', upstream: `${upstream.url}/rpc` };
  rules = {
    proxy: {
      identity: { header: 'X-User' },
      allowed_origins: 'https://app.example',
      routes: [
        { ...route, path: '/mcp' },
        { ...route, path: '/keyed', api_key_env: 'UPSTREAM_KEY' },
        { ...route, path: '/short-timeout', timeout: '300ms' },
        { ...route, path: '/down', upstream: `http://127.0.0.1:${await findFreePort()}` },
      ],
    },
    rules: [
      { name: 'writes', match: { tool: 'write' }, limit: 2, window: '1h' },
      { name: 'blocked', match: { tool: 'blocked', protocol: 'mcp' }, limit: 0, window: '1h' },
      { name: 'slot', match: { tool: 'slow' }, algorithm: 'concurrency', limit: 1, window: '1h' },
      { name: 'lease', match: { tool: 'brief' }, algorithm: 'concurrency', limit: 1, window: '1s' },
      { name: 'spend', counts: 'usd_micros', limit: '$1', window: '1h' },
    ],
  };
  decisionLogPath = join(createTempDirectory(), 'decisions.jsonl');
  [toolcap, secondReplica] = await Promise.all([
    startReplica(['--decision-log', decisionLogPath]),
    startReplica(),
  ]);
});
afterAll(async () => {
  await Promise.all([toolcap?.stop(), secondReplica?.stop()]);
  upstream?.close();
  await redis?.stop();
});
beforeEach(() => {
  caller = expect.getState().currentTestName;
  upstream.resetScript();
});
afterEach(async () => {
  for (const { response } of upstream.requests) response.destroy();
  await waitUntil(async () => !/^toolcap_proxy_open_streams\S+ [^0]/m.test(await toolcap.scrapeMetrics()));
});

const send = ({ path = '/mcp', replica = toolcap, headers = {}, ...init }) =>
  sendToProxy(replica, path, { ...init, headers: { 'x-user': caller, ...headers } });
const openStream = (json, { path = '/mcp', replica = toolcap, headers = {} } = {}) =>
  openProxyStream(replica, path, { json, headers: { 'x-user': caller, ...headers } });
const getUsed = async (ruleName) =>
  (await send({ path: '/toolcap/usage' })).body.usages.find(({ rule }) => rule === ruleName).used;
const startEventStream = (response) => response.writeHead(200, SSE_HEADERS).flushHeaders();

async function createSession() {
  upstream.respond = (response) => response.writeHead(200, { 'mcp-session-id': 'session.1' }).end();
  const { headers } = await send({ json: { jsonrpc: '2.0', id: 0, method: 'initialize' } });
  upstream.resetScript();
  return { 'mcp-session-id': headers['mcp-session-id'] };
}

describe('no spelling of a refused call reaches the upstream', () => {
  const json = buildToolCall(1, 'blocked');
  const body = JSON.stringify(json);
  test.each([
    ['the plain call', { json }, 200],
    ['a trailing slash', { json, path: '/mcp/' }, 200],
    ['a query', { json, path: '/mcp?a=b' }, 200],
    [
      'escapes in the method and the name',
      { body: body.replace('/call', '\\/\\u0063all').replace('"bl', '"\\u0062l') },
      200,
    ],
    ['a target in absolute form', { json, path: 'http://localhost/mcp?a=b' }, 200],
    ['a dot segment in absolute form', { json, path: 'http://localhost/a/../mcp' }, 400],
    ['a batch', { json: [json] }, 200],
    ['a nested batch', { json: [[json]] }, 400],
    ['a notification', { json: { ...json, id: undefined } }, 400],
    ['a duplicate name', { body: body.replace('"blocked"', '"blocked","name":"free"') }, 400],
    ['a duplicate, escaped method', { body: body.replace(/}$/, ',"\\u006dethod":"ping"}') }, 400],
    ['a method key in another case', { json: { ...json, method: 'ping', METHOD: 'tools/call' } }, 200],
    ['a second JSON value', { body: `{"jsonrpc":"2.0","method":"ping"}${body}` }, 400],
    ['a byte order mark', { body: `\ufeff${body}` }, 400],
    ['UTF-16', { body: Buffer.from(body, 'utf16le') }, 400],
    ['another charset', { body, headers: { 'content-type': 'application/json; charset=utf-7' } }, 415],
    ['another content type', { body, headers: { 'content-type': 'text/plain' } }, 415],
    ['gzip', { body: gzipSync(body), headers: { 'content-encoding': 'gzip' } }, 415],
    ['another method', { json, method: 'PUT' }, 405],
    ['a subpath', { json, path: '/mcp/messages' }, 404],
    ['another case in the path', { json, path: '/MCP' }, 404],
    ['an escaped path', { json, path: '/%6dcp' }, 404],
    ['a dot segment', { json, path: '/mcp/../mcp' }, 400],
    ['an escaped dot segment', { json, path: '/mcp/%2E%2e/rpc' }, 400],
    ['an empty segment', { json, path: '//mcp' }, 400],
    ['a path parameter', { json, path: '/mcp;a' }, 400],
    ['another Mcp-Name', { json, headers: { 'mcp-method': 'tools/call', 'mcp-name': 'free' } }, 400],
    [
      "another prompt's Mcp-Name",
      { json: { ...json, method: 'prompts/get' }, headers: { 'mcp-name': 'free' } },
      400,
    ],
    [
      "another resource's Mcp-Name",
      { json: { ...json, method: 'resources/read', params: { uri: 'a:b' } }, headers: { 'mcp-name': 'a:c' } },
      400,
    ],
    ['an Mcp-Name in Base64', { json, headers: { 'mcp-name': encodeBase64Name('blocked') } }, 200],
    [
      'a tool only in the headers',
      { json: { ...json, method: 'ping' }, headers: { 'mcp-method': 'tools/call' } },
      400,
    ],
    ['a foreign Origin', { json, headers: { origin: 'https://other.example' } }, 403],
    ['no identity', { json, headers: { 'x-user': '' } }, 401],
    ['two identities', { json, headers: { 'x-user': ['a', 'b'] } }, 401],
    ['deep nesting', { body: '['.repeat(100_000) }, 400],
    ['too many values', { body: `[${'{},'.repeat(600_000)}{}]` }, 413],
    ['over 32 MiB', { body: body.padEnd(2 ** 25 + 1), headers: { 'transfer-encoding': 'chunked' } }, 413],
  ])('%s', async (_, init, expectedStatus) => {
    expect((await send(init)).status).toBe(expectedStatus);
    expect(upstream.requests).toEqual([]);
  });

  test('the body of a GET or DELETE is dropped', async () => {
    const headers = { 'content-length': body.length, 'x-http-method-override': 'POST' };
    for (const method of ['GET', 'DELETE']) await send({ method, body, headers });
    expect(
      upstream.requests.map((request) => [request.body, request.headers['x-http-method-override']]),
    ).toEqual([
      ['', undefined],
      ['', undefined],
    ]);
  });
});

test('an allowed call is forwarded byte for byte, without credentials or hop-by-hop headers', async () => {
  const body = `{ "jsonrpc":"2.0", "id":1, "method":"tools/call", "params":{"name":"write","arguments":{"n":1.0,"text":"${'é'.repeat(50_000)}"}}}`;
  const headers = {
    ...{ authorization: 'Bearer a', 'x-api-key': 'b', cookie: 'c', connection: 'a,\tx-hop', 'x-hop': 'd' },
    ...{ mcp_session_id: 'e', 'x-forwarded-for': 'f', 'mcp-param-region_id': 'g', traceparent: 'h' },
  };
  expect((await send({ body, headers, path: '/mcp?sessionId=i' })).body).toEqual(buildToolResult(1));
  expect(upstream.requests[0]).toMatchObject({ url: '/rpc', body });
  expect(upstream.requests[0].headers).toEqual({
    host: `127.0.0.1:${upstream.port}`,
    connection: 'keep-alive',
    'content-type': 'application/json',
    'content-length': String(Buffer.byteLength(body)),
    'accept-encoding': 'identity',
    via: '1.1 toolcap',
    'mcp-param-region_id': 'g',
    traceparent: 'h',
  });
});

test('a refusal has the exact id of its request', async () => {
  const body = JSON.stringify(buildToolCall(1, 'blocked')).replace('1', '9007199254740993');
  const response = await fetch(`http://${toolcap.proxy}/mcp`, {
    method: 'POST',
    body,
    headers: { 'x-user': 'a', 'content-type': 'application/json' },
  });
  expect(await response.text()).toContain('"id":9007199254740993,"result"');
});

test("the upstream's key is in no response", async () => {
  upstream.respond = (response) =>
    response.writeHead(400, { 'x-echo': `Bearer ${UPSTREAM_KEY}` }).end(`bad key ${UPSTREAM_KEY}`);
  const response = await send({ path: '/keyed', json: buildToolCall(1, 'free') });
  expect(upstream.requests[0].headers.authorization).toBe(`Bearer ${UPSTREAM_KEY}`);
  expect([response.status, response.headers['x-echo'], response.body]).toEqual([
    400,
    undefined,
    'bad key [redacted]',
  ]);
});

test('an allowed Origin gets CORS headers', async () => {
  const headers = { origin: 'https://app.example', 'x-user': '' };
  expect(await send({ method: 'OPTIONS', headers })).toMatchObject({
    status: 204,
    headers: { 'access-control-allow-origin': 'https://app.example' },
  });
});

test("the upstream's Vary header does not replace Origin", async () => {
  upstream.respond = (response) => response.writeHead(200, { vary: 'accept' }).end();
  expect((await send({ headers: { origin: 'https://app.example' } })).headers.vary).toBe('accept, origin');
});

test('the Via header is extended, and ends a forwarding loop', async () => {
  const sendAfterHops = (hopCount) =>
    send({ json: buildToolCall(1, 'write'), headers: { via: Array(hopCount).fill('1.1 toolcap') } });
  expect([(await sendAfterHops(9)).status, (await sendAfterHops(10)).status]).toEqual([200, 502]);
  expect(upstream.requests.map(({ headers }) => headers.via)).toEqual([
    Array(10).fill('1.1 toolcap').join(', '),
  ]);
  expect(await getUsed('writes')).toBe(1);
});

describe('a partly refused batch gets every response', () => {
  const json = [1, 2, 3].map((id) => buildToolCall(id, 'write'));
  const refusal = { id: 3, result: { isError: true } };

  test('as JSON', async () => {
    expect((await send({ json })).body).toMatchObject([refusal, buildToolResult(1), buildToolResult(2)]);
    expect(JSON.parse(upstream.requests[0].body)).toEqual(JSON.parse(JSON.stringify(json.slice(0, 2))));
  });

  test('as JSON, if the upstream sends one object or none', async () => {
    const refusedCall = buildToolCall(3, 'blocked');
    const notification = { jsonrpc: '2.0', method: 'notifications/initialized' };
    expect((await send({ json: [notification, refusedCall] })).body).toMatchObject([refusal]);
    upstream.respond = (response) => response.end(JSON.stringify(buildToolResult(1)));
    expect((await send({ json: [json[0], refusedCall] })).body).toMatchObject([refusal, buildToolResult(1)]);
  });

  test('as events', async () => {
    upstream.respond = (response, calls) =>
      response
        .writeHead(200, SSE_HEADERS)
        .end(calls.map(({ id }) => formatEvent(buildToolResult(id))).join(''));
    const { body } = await send({ json });
    expect(body.match(/"id":\d/g)).toEqual(['"id":3', '"id":1', '"id":2']);
  });
});

describe('in a session', () => {
  let headers;
  beforeEach(async () => (headers = await createSession()));
  const cancellation = { jsonrpc: '2.0', method: 'notifications/cancelled', params: { requestId: 1 } };

  test('only its caller can use it, on any replica', async () => {
    const json = buildToolCall(1, 'free');
    for (const method of ['POST', 'GET', 'DELETE']) {
      const init = { method, json: method === 'POST' ? json : undefined };
      expect((await send({ ...init, headers: { ...headers, 'x-user': 'another' } })).status).toBe(404);
    }
    expect((await send({ json, headers: { 'mcp-session-id': 'session.1' } })).status).toBe(404);
    expect(upstream.requests).toEqual([]);
    expect((await send({ json, headers, replica: secondReplica })).status).toBe(200);
    expect(upstream.requests[0].headers['mcp-session-id']).toBe('session.1');
  });

  test('nothing that the client sends releases a slot before the response', async () => {
    upstream.respond = startEventStream;
    const stream = await openStream(buildToolCall(1, 'slow'), { headers });
    const [{ response }] = upstream.requests;
    upstream.resetScript();
    expect((await send({ headers, json: { jsonrpc: '2.0', id: 1, method: 'ping' } })).body.error.code).toBe(
      -32600,
    );
    for (const json of [cancellation, buildToolResult(1)]) await send({ headers, json });
    await send({ headers, method: 'DELETE' });
    expect(await getUsed('slot')).toBe(1);
    response.write(formatEvent(buildToolResult(1)));
    await once(stream, 'data');
    expect(await getUsed('slot')).toBe(0);
    response.end();
  });

  test('after a disconnect, the response on a resumed stream releases the slot', async () => {
    upstream.respond = startEventStream;
    (await openStream(buildToolCall(1, 'slow'), { headers })).destroy();
    await once(upstream.requests[0].response, 'close');
    const resumedStream = await openStream(undefined, { headers: { ...headers, 'last-event-id': '7' } });
    expect(await getUsed('slot')).toBe(1);
    upstream.requests[1].response.write(formatEvent(buildToolResult(1)));
    await once(resumedStream, 'data');
    expect(await getUsed('slot')).toBe(0);
    resumedStream.destroy();
  });

  test('a lease is renewed while the call runs, and expires after a cancellation', async () => {
    upstream.respond = (response, { id }) =>
      id ? startEventStream(response) : response.writeHead(202).end();
    const stream = await openStream(buildToolCall(1, 'brief'), { headers });
    await waitUntil(() => readFileSync(decisionLogPath, 'utf8').includes('"event":"renew"'));
    await send({ headers, json: cancellation });
    await waitUntil(async () => (await getUsed('lease')) === 0);
    stream.destroy();
  });

  test('a task holds its slot until a poll finds it finished', async () => {
    upstream.respond = (response, { id, method }) => {
      const result =
        method === 'tasks/get'
          ? { taskId: 't', status: 'completed' }
          : { task: { taskId: 't', status: 'working' } };
      setImmediate(() => response.end(JSON.stringify({ jsonrpc: '2.0', id, result })));
    };
    await send({ headers, json: buildToolCall(1, 'slow') });
    await waitUntil(async () => (await getUsed('slot')) === 0);
    expect(upstream.requests[1]).toMatchObject({
      headers: { 'mcp-session-id': 'session.1' },
      body: expect.stringContaining('tasks/get'),
    });
  });

  test('a task keeps its slot if the token of its polls has expired, until a terminal status arrives', async () => {
    const sendResult = (response, id, result) => response.end(JSON.stringify({ jsonrpc: '2.0', id, result }));
    upstream.respond = (response, { id, method }) => {
      if (method === 'tools/call') sendResult(response, id, { task: { taskId: 't', status: 'working' } });
      else if (id === 2) sendResult(response, id, { taskId: 't', status: 'completed' });
      else response.writeHead(401).end();
    };
    await send({ headers, json: buildToolCall(1, 'slow') });
    await waitUntil(() => upstream.requests[1]?.response.writableFinished);
    // After this round trip to the upstream, the proxy has read the response to its poll.
    await send({ headers, json: { jsonrpc: '2.0', id: 3, method: 'ping' } });
    expect(await getUsed('slot')).toBe(1);
    await send({ headers, json: { jsonrpc: '2.0', id: 2, method: 'tasks/get', params: { taskId: 't' } } });
    expect(await getUsed('slot')).toBe(0);
  });
});

describe('an upstream fault', () => {
  test.each([
    ['a stall', () => {}, 504],
    ['a reset', (response) => response.destroy(), 502],
    ['bytes that are not HTTP', (response) => response.socket.end('garbage\r\n\r\n'), 502],
    ['a redirect', (response) => response.writeHead(307, { location: '/elsewhere' }).end(), 502],
    ['a body that is not JSON', (response) => response.end('garbage'), 200],
    ['an error status', (response) => response.writeHead(500).end(), 500],
  ])('releases the slot: %s', async (name, respond, expectedStatus) => {
    upstream.respond = respond;
    const path = name === 'a stall' ? '/short-timeout' : '/mcp';
    expect((await send({ path, json: buildToolCall(1, 'slow') })).status).toBe(expectedStatus);
    expect(await getUsed('slot')).toBe(0);
  });

  test('during a stream releases the slot, and the client receives an incomplete response', async () => {
    upstream.respond = startEventStream;
    const stream = await openStream(buildToolCall(1, 'slow'));
    upstream.requests[0].response.destroy();
    await expect(text(stream)).rejects.toThrow('aborted');
    expect(await getUsed('slot')).toBe(0);
  });

  test('is refunded only if the tool cannot have run', async () => {
    const json = buildToolCall(1, 'write');
    expect((await send({ json, path: '/down' })).status).toBe(502);
    upstream.respond = (response) => response.writeHead(404).end();
    await send({ json });
    upstream.respond = (response) =>
      response.end(
        JSON.stringify({ jsonrpc: '2.0', id: 1, error: { code: -32602, message: 'Unknown tool: write' } }),
      );
    await send({ json });
    expect(await getUsed('writes')).toBe(0);
    upstream.respond = (response) => response.destroy();
    await send({ json });
    expect(await getUsed('writes')).toBe(1);
  });
});

describe('an endless response', () => {
  let writtenByteCount;
  beforeEach(() => {
    writtenByteCount = 0;
    const chunk = `: ${'x'.repeat(65_536)}\n`;
    upstream.respond = (response) => {
      const writeChunks = () => {
        do writtenByteCount += chunk.length;
        while (response.write(chunk));
      };
      response.writeHead(200, SSE_HEADERS).on('drain', writeChunks);
      writeChunks();
    };
  });

  test('is not buffered for a client that does not read, which is disconnected', async () => {
    const stream = await openStream(undefined, { path: '/short-timeout' });
    await waitUntil(() => upstream.requests[0].response.destroyed);
    // The kernel's socket buffers hold the rest.
    expect(writtenByteCount).toBeLessThan(64 * 2 ** 20);
    stream.destroy();
  });

  test('resumes whenever the client reads', async () => {
    let readByteCount = 0;
    for await (const chunk of await openStream(undefined)) {
      if ((readByteCount += chunk.length) > 32 * 2 ** 20) break;
    }
    expect(readByteCount).toBeGreaterThan(32 * 2 ** 20);
  });
});

test('the log, the metrics and Redis have no argument or key', async () => {
  await send({ path: '/keyed', json: buildToolCall(1, 'write', { note: 'private-argument' }) });
  const decisionLog = await waitUntil(() => {
    const lines = readFileSync(decisionLogPath, 'utf8');
    return lines.includes(caller) && lines;
  });
  expect(decisionLog).toContain('"tool":"write","attributes":{"protocol":"mcp","route":"/keyed"}');
  const metrics = await toolcap.scrapeMetrics();
  expect(metrics).toMatch(/^toolcap_proxy_requests_total\{route="\/keyed",outcome="forwarded"\} [1-9]/m);
  expect(decisionLog + metrics + toolcap.output.stderr + (await dumpRedis(redis))).not.toMatch(
    new RegExp(`private-argument|${UPSTREAM_KEY}`),
  );
});

test('a reload adds a route, unless its key is missing', async () => {
  const reloadWithRoute = (route) => {
    const routes = [
      { path: '/added', protocol: 'mcp', upstream: upstream.url, ...route },
      ...rules.proxy.routes,
    ];
    writeFileSync(toolcap.rulesPath, serializeRules({ ...rules, proxy: { ...rules.proxy, routes } }));
    toolcap.process.kill('SIGHUP');
  };
  const getStatus = async () => (await send({ path: '/added', json: buildToolCall(1, 'free') })).status;
  reloadWithRoute({ api_key_env: 'MISSING_KEY' });
  await waitUntil(() => toolcap.output.stderr.includes('Set MISSING_KEY or MISSING_KEY_FILE'));
  expect(await getStatus()).toBe(404);
  reloadWithRoute({});
  await waitUntil(async () => (await getStatus()) === 200);
});

test('a shutdown ends a subscription, lets a call finish, and settles a call that outlasts it', async () => {
  upstream.respond = startEventStream;
  const options = { replica: secondReplica };
  const subscription = await openStream(undefined, options);
  const shortCall = await openStream(buildToolCall(1, 'write'), options);
  const longCall = await openStream(buildToolCall(2, 'slow'), options);
  const exitCode = secondReplica.stop();
  expect(await text(subscription)).toBe('');
  upstream.requests[1].response.end(formatEvent(buildToolResult(1)));
  expect(await text(shortCall)).toBe(formatEvent(buildToolResult(1)));
  await expect(text(longCall)).rejects.toThrow('aborted');
  expect([await exitCode, await getUsed('slot')]).toEqual([0, 0]);
});
