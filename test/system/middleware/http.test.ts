// Runs cases.json and the same scenarios against the middleware of every framework.
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { get } from 'node:http';
import { connect } from 'node:net';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { execFileAsync } from '../../support/child-process';
import { startScriptedServer, writeDecisions } from '../../support/clients/scripted-server';
import { sendRequest } from '../../support/http-api';
import { createTempDirectory } from '../../support/temp-resources';
import { waitUntil } from '../../support/wait';
import { BUILD_TIMEOUT_MS, PYTHON_ENV, PYTHON_EXECUTABLE } from '../clients/drivers';
import { FRAMEWORKS, TOKEN, startApps, startCaseServer } from './apps';
import cases from './cases.json';

const TRACEPARENT = '00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01';
const SLOT_DECISION = { receipt: 'receipt', renewWithinMs: 3_600_000 };
let server, mockServer, apps;

beforeAll(async () => {
  [server, mockServer] = await Promise.all([startCaseServer(), startScriptedServer()]);
  const absentAddress = `unix:${join(createTempDirectory(), 'absent.sock')}`;
  apps = await startApps({
    real: { address: server.grpc },
    mock: { address: mockServer.address },
    wrongToken: { address: server.grpc, token: 'wrong' },
    unreachable: { address: absentAddress },
    failOpen: { address: absentAddress, onUnreachable: 'allow' },
  });
}, BUILD_TIMEOUT_MS);

afterAll(async () => {
  apps?.stop();
  mockServer?.stop();
  await server?.stop();
});

beforeEach(() => {
  mockServer.batches.length = mockServer.settlements.length = mockServer.referenceSettlements.length = 0;
  mockServer.onBatch = writeDecisions;
});

/** Rounds the times that count down from one hour, so that two responses can be compared. */
const roundTimes = (value) =>
  JSON.parse(
    JSON.stringify(value)
      .replace(/\b35\d{5}\b/g, '3600000')
      .replace(/\b35\d\d\b/g, '3600'),
  );

const selectHeaders = ({ headers }, ...names) =>
  roundTimes(
    Object.fromEntries(
      [...names, 'retry-after', 'ratelimit', 'ratelimit-policy'].map((name) => [name, headers[name]]),
    ),
  );

const sendForwardAuth = (caller, tool, cost) =>
  sendRequest(Number(server.http.split(':')[1]), '/v1/forward-auth', {
    headers: {
      authorization: `Bearer ${TOKEN}`,
      'x-toolcap-caller': caller,
      'x-toolcap-tool': tool,
      'x-toolcap-cost': cost,
    },
  });

describe.each(FRAMEWORKS)('%s', (framework) => {
  let user;
  beforeEach(() => {
    user = randomUUID();
  });

  function sendToApp(requestLine, headers = {}, appName = 'real') {
    const [method, path] = requestLine.split(' ');
    return sendRequest(apps.getPort(framework, appName), path, {
      method,
      headers: { 'x-user': user, connection: 'close', ...headers },
    });
  }
  const sendDescribedCall = (description, headers = {}) =>
    sendToApp('GET /', { 'x-description': JSON.stringify(description), ...headers });

  async function captureCall(requestLine, headers = {}) {
    mockServer.batches.length = 0;
    await sendToApp(requestLine, headers, 'mock');
    expect(mockServer.batches.flat()).toHaveLength(1);
    return mockServer.batches.flat()[0];
  }

  async function openStream() {
    const port = apps.getPort(framework, 'real');
    const [response] = await once(
      get({ host: '127.0.0.1', port, path: '/stream', headers: { 'x-user': user } }),
      'response',
    );
    expect(response.headers.ratelimit).toMatch(/^"slots";r=0;/);
    await once(response, 'readable');
    return response;
  }

  /** Sends pipelined requests, and returns the socket. */
  function writeRequests(appName, ...paths) {
    const socket = connect(apps.getPort(framework, appName), '127.0.0.1').resume();
    socket.write(
      paths.map((path) => `GET ${path} HTTP/1.1\r\nhost: localhost\r\nx-user: ${user}\r\n\r\n`).join(''),
    );
    return socket;
  }

  const waitForFreeSlot = () => waitUntil(async () => (await sendToApp('GET /slot')).status === 200);

  test('allows requests up to the limit, with the RateLimit headers, and then responds with 429', async () => {
    const responses = [];
    for (let index = 0; index < 3; index++) responses.push(await sendToApp('POST /login'));
    expect(responses.map(({ status, body }) => [status, body.reason ?? body])).toEqual([
      [200, 'handled'],
      [200, 'handled'],
      [429, 'REASON_OVER_LIMIT'],
    ]);
    expect(responses.map((response) => selectHeaders(response))).toEqual([
      { 'ratelimit-policy': '"logins";q=2;w=3600', ratelimit: '"logins";r=1;t=3600' },
      { 'ratelimit-policy': '"logins";q=2;w=3600', ratelimit: '"logins";r=0;t=3600' },
      { 'ratelimit-policy': '"logins";q=2;w=3600', ratelimit: '"logins";r=0;t=3600', 'retry-after': '3600' },
    ]);
    expect((await sendToApp('POST /login', { 'x-skip': '1' })).status).toBe(200);
  });

  test.each(cases.refusals)('responds as forward-auth does to $name', async (refusal) => {
    const { caller = user, tool, allowedCost, cost, detail, hasRetryAfter = false } = refusal;
    if (allowedCost) {
      const allowed = await sendDescribedCall({ tool, cost: allowedCost });
      expect(selectHeaders(allowed)).toEqual(
        selectHeaders(await sendForwardAuth(randomUUID(), tool, allowedCost)),
      );
    }
    const actual = await sendDescribedCall({ tool, cost }, { 'x-user': caller });
    const expected = await sendForwardAuth(caller, tool, cost);
    expect([actual.status, roundTimes(actual.body.detail), 'retry-after' in actual.headers]).toEqual([
      429,
      detail,
      hasRetryAfter,
    ]);
    expect(roundTimes(actual.body)).toEqual(roundTimes(expected.body));
    const headerNames = ['content-type', 'cache-control'];
    expect(selectHeaders(actual, ...headerNames)).toEqual(selectHeaders(expected, ...headerNames));
  });

  test('states the capacity of a usd_micros rule in dollars, except in the headers', async () => {
    const spendMicros = (micros) => sendDescribedCall({ tool: 'buy', amounts: { usd_micros: micros } });
    await spendMicros(1_499_999_190);
    const { body, headers } = await spendMicros(1000);
    expect(body.detail).toContain('"dollars" has $0.00081 of $1,500.00 remaining, so a smaller call');
    expect(headers.ratelimit).toContain('r=810;');
  });

  test('refuses a malformed call as forward-auth does', async () => {
    const longCaller = 'x'.repeat(1025);
    const { status, body } = await sendForwardAuth(longCaller, 'spend', 1);
    expect(await sendDescribedCall({ tool: 'spend' }, { 'x-user': longCaller })).toMatchObject({
      status,
      body,
    });
    expect((await sendDescribedCall({ tool: 'generate' })).body.detail).toContain('tokens');
    expect(
      (await sendDescribedCall({ tool: 'generate', amounts: { tokens: 40 } })).headers.ratelimit,
    ).toContain('r=60');
  });

  test('names the tool after the route, as the application declares it', async () => {
    const hasColonSyntax = /Express|Fastify|Hono/.test(framework);
    for (const [requestLine, tool] of cases.tools) {
      const expectedTool = hasColonSyntax ? tool.replace(/{(\w+)}/g, ':$1') : tool;
      expect([requestLine, (await captureCall(requestLine)).tool]).toEqual([requestLine, expectedTool]);
    }
  });

  test('identifies an anonymous caller by the peer address, and an IPv6 caller by its network', async () => {
    const claimedAddress = {
      'x-forwarded-for': '203.0.113.9',
      forwarded: 'for=203.0.113.9',
      'x-real-ip': '203.0.113.9',
    };
    expect((await captureCall('GET /', { 'x-user': '', ...claimedAddress })).caller).toBe('127.0.0.1');
    for (const [caller, expectedCaller] of cases.callers) {
      expect((await captureCall('GET /', { 'x-user': caller })).caller).toBe(expectedCaller);
    }
  });

  test('no variant of a path evades an exhausted limit or causes a server error', async () => {
    for (const path of ['/items/1', '/teams/a/members/1'])
      expect((await sendToApp(`GET ${path}`)).status).toBe(200);
    const longPaths = [
      `/items/${'a'.repeat(8000)}`,
      '/a'.repeat(4000),
      `/teams/${'%61'.repeat(2000)}/members/1`,
    ];
    for (const requestLine of [...cases.pathVariants, ...longPaths.map((path) => `GET ${path}`)]) {
      // The mock allows every call, so a status of 200 shows which variants reach a handler.
      mockServer.batches.length = 0;
      const { status: unlimitedStatus } = await sendToApp(requestLine, {}, 'mock');
      const tools = mockServer.getReceivedTools().join();
      const { status } = await sendToApp(requestLine);
      const outcome = `${requestLine.slice(0, 40)} -> ${unlimitedStatus} ${status} ${tools}`;
      // Hono resolves `/items/..` to the route `/`, and net/http answers `OPTIONS *` itself.
      const isHandled = unlimitedStatus === 200 && tools !== 'GET /' && requestLine !== 'OPTIONS *';
      expect(outcome).toMatch(
        isHandled
          ? / 200 429 GET \/(items\/.id}?|teams\/.team}?\/members\/.id}?)$/
          : / -> [234]\d\d [234]\d\d .{0,32}$/,
      );
    }
  });

  test('holds a slot until a streamed response ends', async () => {
    const response = await openStream();
    expect((await sendToApp('GET /slot')).body['violated-policies']).toEqual(['slots']);
    await sendToApp('GET /release', { 'x-skip': '1' });
    expect(await text(response)).toBe('firstlast');
    await waitForFreeSlot();
    await waitForFreeSlot();
  });

  test('releases the slot when the client disconnects during the response', async () => {
    (await openStream()).destroy();
    await waitForFreeSlot();
  });

  test('releases the slot when the handler throws', async () => {
    expect((await sendToApp('GET /fail')).status).toBe(500);
    await waitForFreeSlot();
  });

  test('releases the slot when the client disconnects during the decision', async () => {
    const socket = writeRequests('mock', '/stream');
    const [stream, calls] = await new Promise(
      (resolve) =>
        (mockServer.onBatch = (stream, calls) =>
          calls.length > 0 ? resolve([stream, calls]) : writeDecisions(stream, calls)),
    );
    await once(socket.resetAndDestroy(), 'close');
    // After this round trip, the application has seen the disconnect.
    await sendToApp('GET /', { 'x-skip': '1' }, 'mock');
    writeDecisions(stream, calls, SLOT_DECISION);
    await waitUntil(() => mockServer.settlements.length > 0);
    expect(mockServer.settlements).toMatchObject([{ receipt: 'receipt' }]);
  });

  test('releases the slots of pipelined requests when the client disconnects', async () => {
    mockServer.onBatch = (stream, calls) => writeDecisions(stream, calls, SLOT_DECISION);
    const socket = writeRequests('mock', '/stream', '/', '/');
    await once(socket, 'data');
    socket.resetAndDestroy();
    // net/http and uvicorn may not detect a disconnect behind a pipelined request until they write.
    if (!/Express|Fastify|Hono/.test(framework)) await sendToApp('GET /release', { 'x-skip': '1' }, 'mock');
    await sendToApp('GET /', { 'x-skip': '1' }, 'mock');
    await waitUntil(() => mockServer.settlements.length === mockServer.batches.flat().length);
  });

  test('passes a traceparent to the decision and the settlement, and drops one that is too long', async () => {
    expect((await captureCall('GET /', { traceparent: 'x'.repeat(1025) })).traceparent).toBeUndefined();
    mockServer.onBatch = (stream, calls) => writeDecisions(stream, calls, SLOT_DECISION);
    expect(await captureCall('GET /', { traceparent: TRACEPARENT })).toMatchObject({
      traceparent: TRACEPARENT,
      reserve: false,
    });
    await waitUntil(() => mockServer.settlements.some(({ traceparent }) => traceparent === TRACEPARENT));
  });

  test("follows the client's onUnreachable, and never allows a request after another error", async () => {
    expect(await sendToApp('GET /', {}, 'unreachable')).toMatchObject({
      status: 503,
      headers: { 'retry-after': '1', 'content-type': 'application/problem+json' },
      body: {
        type: 'https://iana.org/assignments/http-problem-types#temporary-reduced-capacity',
        title: 'The rate limit store is unavailable',
        detail: 'The limit cannot be checked now. Retry in 1 s.',
        reason: 'REASON_STORE_UNAVAILABLE',
        retryAfterMs: 1000,
      },
    });
    expect(await sendToApp('GET /', {}, 'failOpen')).toMatchObject({ status: 200, body: 'handled' });
    expect((await sendToApp('GET /', {}, 'wrongToken')).status).toBe(500);
  });
});

test('ASGI: a WebSocket holds a slot until it closes, and a refused handshake gets the 429', async () => {
  const args = [join(__dirname, 'asgi_websocket.py'), server.grpc, TOKEN];
  const { stdout } = await execFileAsync(PYTHON_EXECUTABLE, args, { env: PYTHON_ENV });
  expect(stdout).toBe("accepted\n429 ['slots']\naccepted\n");
});
