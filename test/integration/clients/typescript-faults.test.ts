import { getEventListeners } from 'node:events';
import { setImmediate as waitForImmediate, setTimeout as sleep } from 'node:timers/promises';
import { status } from '@grpc/grpc-js';
import { createClient, ToolcapError } from '../../../clients/typescript';
import { findFreePort } from '../../support/temp-resources';
import { waitUntil } from '../../support/wait';
import { writeDecisions, startScriptedServer } from '../../support/clients/scripted-server';

let server, clients, client;
function createTestClient(options = {}) {
  clients.push(createClient({ address: server.address, timeoutMs: 20_000, ...options }));
  return clients.at(-1);
}
beforeEach(async () => {
  server = await startScriptedServer();
  clients = [];
  client = createTestClient();
});
afterEach(async () => {
  server.stop();
  await Promise.all(clients.map((testClient) => testClient.close()));
});

const buildCall = (tool = 'tool', overrides = {}) => ({ caller: 'caller', tool, ...overrides });
const buildToolNames = (count) => Array.from({ length: count }, (_, i) => `tool-${i}`);
const DEGRADED_DECISION = {
  allowed: false,
  degraded: true,
  reason: 'REASON_STORE_UNAVAILABLE',
  retryAfterMs: 1000,
};
const REFUSED_DECISION = { allowed: false, reason: 'REASON_OVER_LIMIT' };
const LEASE_FIELDS = { receipt: 'receipt', renewWithinMs: 60_000 };
const failStream = (stream) => stream.emit('error', { code: status.UNAVAILABLE, details: 'broken' });
const waitForAbort = (signal) => new Promise((resolve) => signal.addEventListener('abort', resolve));

/**
 * Connects `targetClient`, then makes the server withhold its responses. Returns a function that responds to
 * every batch received.
 */
async function holdResponses(targetClient = client) {
  await targetClient.shouldAllow(buildCall('connect'), { timeoutMs: 20_000 });
  server.batches = [];
  server.onBatch = () => {};
  return (fields) => server.batches.forEach((calls) => writeDecisions(server.streams.at(-1), calls, fields));
}

describe('batching', () => {
  test('pipelines the calls of one event-loop iteration in full batches, and matches each response to its call', async () => {
    const releaseResponses = await holdResponses();
    const decisionPromises = Promise.all(
      buildToolNames(500).map((tool) => client.shouldAllow(buildCall(tool))),
    );
    await waitUntil(() => server.getReceivedTools().length === 500);
    expect(server.batches.map((calls) => calls.length)).toEqual([128, 128, 128, 116]);
    releaseResponses();
    expect((await decisionPromises).map(({ rule }) => rule)).toEqual(buildToolNames(500));
    expect(server.streams).toHaveLength(1);
  });

  test('copies a call, so that later mutation does not affect it', async () => {
    const reusedCall = buildCall('first', { attributes: { plan: 'free' } });
    const firstDecision = client.shouldAllow(reusedCall);
    reusedCall.tool = 'second';
    reusedCall.attributes.plan = 'pro';
    await Promise.all([firstDecision, client.shouldAllow(reusedCall)]);
    expect(server.batches[0].map(({ tool, attributes }) => [tool, attributes.get('plan')])).toEqual([
      ['first', 'free'],
      ['second', 'pro'],
    ]);
  });

  test.each(['attributes', 'amounts'])(
    'rejects %s in a Map, whose entries a copy would drop',
    async (field) => {
      const decision = client.shouldAllow(buildCall('first', { [field]: new Map([['plan', 1]]) }));
      await expect(decision).rejects.toThrow(`${field} must be an object, not a Map`);
    },
  );

  test('sets no per-call timer, and adds one listener to a shared signal', async () => {
    await client.shouldAllow(buildCall());
    const setTimeoutSpy = jest.spyOn(globalThis, 'setTimeout');
    const { signal } = new AbortController();
    const decisionPromises = buildToolNames(1000).map((tool) =>
      client.shouldAllow(buildCall(tool), { signal }),
    );
    expect(setTimeoutSpy).not.toHaveBeenCalled();
    setTimeoutSpy.mockRestore();
    expect(getEventListeners(signal, 'abort')).toHaveLength(1);
    await Promise.all(decisionPromises);
  });

  test('rejects an oversized settlement without affecting the others', async () => {
    const oversizedSettlement = client.settle({ receipt: '語'.repeat(1_000_000) });
    const validSettlement = client.settle({ receipt: 'plain' });
    await expect(oversizedSettlement).rejects.toMatchObject({ code: status.INVALID_ARGUMENT });
    expect(await validSettlement).toEqual({ applied: true });
  });
});

describe('stream termination', () => {
  test('after repeated graceful stream ends, each call is decided exactly once', async () => {
    server.onBatch = (stream, calls) => {
      writeDecisions(stream, calls);
      if (server.batches.length % 3 === 0) stream.end();
    };
    const tools = buildToolNames(20_000);
    const unsentTools = [...tools];
    const runWorker = async () => {
      for (let tool; (tool = unsentTools.pop());) {
        const { rule } = await client.shouldAllow(buildCall(tool));
        if (rule !== tool) throw new Error(`${tool} received the response for "${rule}"`);
        if (unsentTools.length % 3 === 0) await waitForImmediate();
      }
    };
    await Promise.all(Array.from({ length: 600 }, runWorker));
    expect(server.streams.length).toBeGreaterThan(40);
    expect(server.getReceivedTools().sort()).toEqual(tools.sort());
  });

  test('after a stream error, only calls with a request id are retried', async () => {
    server.onBatch = (stream, calls) =>
      server.streams.length === 1 ? failStream(stream) : writeDecisions(stream, calls);
    const decisionPromises = [buildCall('plain'), buildCall('named', { requestId: 'id' })].map((call) =>
      client.shouldAllow(call),
    );
    expect(await Promise.all(decisionPromises)).toMatchObject([
      DEGRADED_DECISION,
      { allowed: true, rule: 'named' },
    ]);
    expect(server.getReceivedTools()).toEqual(['plain', 'named', 'named']);
  });

  test('a call with a request id is retried at most once', async () => {
    server.onBatch = failStream;
    expect(await client.shouldAllow(buildCall('named', { requestId: 'id' }))).toMatchObject(
      DEGRADED_DECISION,
    );
    expect(server.getReceivedTools()).toEqual(['named', 'named']);
  });

  test('a response with too few results degrades every call of the batch', async () => {
    server.onBatch = (stream, calls) => writeDecisions(stream, calls.slice(1));
    const decisionPromises = buildToolNames(2).map((tool) => client.shouldAllow(buildCall(tool)));
    expect(await Promise.all(decisionPromises)).toMatchObject([DEGRADED_DECISION, DEGRADED_DECISION]);
  });
});

describe('an unreachable server', () => {
  test('the client refuses before the deadline, reports the cause, and reconnects when the server starts', async () => {
    const port = await findFreePort();
    const errors = [];
    const offlineClient = createTestClient({
      address: `127.0.0.1:${port}`,
      timeoutMs: 3_600_000,
      onError: (error) => errors.push(error),
    });
    const decisions = await Promise.all(
      buildToolNames(3).map((tool) => offlineClient.shouldAllow(buildCall(tool))),
    );
    expect(decisions).toMatchObject([DEGRADED_DECISION, DEGRADED_DECISION, DEGRADED_DECISION]);
    expect(errors).toMatchObject([{ code: 14, message: expect.stringContaining('ECONNREFUSED') }]);

    const decisionPromise = offlineClient.waitUntilAllowed(buildCall('retried'));
    server.stop();
    server = await startScriptedServer(port);
    expect(await decisionPromise).toMatchObject({ allowed: true, degraded: false });
    expect(server.getReceivedTools()).toEqual(['retried']);
  });
});

describe('an unresponsive server', () => {
  test('each call times out at its own deadline', async () => {
    const releaseResponses = await holdResponses();
    const longTimeoutDecision = client.shouldAllow(buildCall('long-timeout'));
    expect(await client.shouldAllow(buildCall(), { timeoutMs: 50 })).toMatchObject(DEGRADED_DECISION);
    expect(await client.shouldAllow(buildCall(), { deadline: new Date(Date.now() + 500) })).toMatchObject(
      DEGRADED_DECISION,
    );
    await waitUntil(() => server.getReceivedTools().length === 3);
    releaseResponses();
    expect(await longTimeoutDecision).toMatchObject({ allowed: true, rule: 'long-timeout' });
  });

  test('the numbers of in-flight and queued calls are bounded', async () => {
    await holdResponses();
    const controller = new AbortController();
    const sendCall = () =>
      client.shouldAllow(buildCall(), { signal: controller.signal }).catch(() => 'aborted');
    const decisionPromises = Array.from({ length: 1024 * 128 }, sendCall);
    expect(await sendCall()).toMatchObject(DEGRADED_DECISION);
    await waitUntil(() => server.batches.length === 64);
    await sleep(100);
    expect(server.batches).toHaveLength(64);
    controller.abort();
    expect(new Set(await Promise.all(decisionPromises))).toEqual(new Set(['aborted']));
  });

  test('the client replaces the stalled connection', async () => {
    await holdResponses();
    const [stalledStream] = server.streams;
    const peer = stalledStream.getPeer();
    server.onBatch = (stream, calls) => stream !== stalledStream && writeDecisions(stream, calls);
    await waitUntil(async () => (await client.shouldAllow(buildCall(), { timeoutMs: 500 })).allowed);
    expect(server.streams.at(-1).getPeer()).not.toBe(peer);
  });
});

describe('an abandoned call', () => {
  const reservingCall = buildCall('model', { cost: 5, amounts: { tokens: 900 }, reserve: true });
  const refundSettlement = { receipt: 'receipt', cost: 0, amounts: { tokens: 0 } };

  test('is never sent if it is aborted or expires first', async () => {
    const controller = new AbortController();
    const abortedDecision = client.shouldAllow(buildCall('abandoned'), { signal: controller.signal });
    controller.abort('reason');
    await expect(abortedDecision).rejects.toBe('reason');
    await expect(client.shouldAllow(buildCall(), { signal: controller.signal })).rejects.toBe('reason');
    await expect(client.shouldAllow(buildCall(), { deadline: 0 })).rejects.toMatchObject({ code: 4 });
    await client.shouldAllow(buildCall('expected'));
    expect(server.getReceivedTools()).toEqual(['expected']);
  });

  test('has its late receipt refunded, even while the client closes', async () => {
    const releaseResponses = await holdResponses();
    const controller = new AbortController();
    const abortedDecision = client.shouldAllow(reservingCall, { signal: controller.signal });
    await waitUntil(() => server.batches.length);
    controller.abort('reason');
    await expect(abortedDecision).rejects.toBe('reason');
    const closePromise = client.close();
    releaseResponses(LEASE_FIELDS);
    await closePromise;
    expect(server.settlements).toEqual([refundSettlement]);
  });

  test.each([
    ['refuse', refundSettlement],
    ['allow', { receipt: 'receipt' }],
  ])(
    'after a timeout with onUnreachable: %s, is charged only if it was allowed',
    async (onUnreachable, settlement) => {
      const shortTimeoutClient = createTestClient({ onUnreachable, timeoutMs: 300 });
      const releaseResponses = await holdResponses(shortTimeoutClient);
      await Promise.all(
        [{ ...reservingCall, requestId: 'retryable' }, reservingCall].map((call) =>
          shortTimeoutClient.shouldAllow(call),
        ),
      );
      await waitUntil(() => server.batches.length);
      releaseResponses(LEASE_FIELDS);
      await waitUntil(() => server.settlements.length);
      expect(server.settlements).toEqual([settlement]);
      expect(server.referenceSettlements).toEqual(
        [/\.1\.0$/, /\.1\.1$/].map((pattern) => ({ ...settlement, receipt: expect.stringMatching(pattern) })),
      );
    },
  );
});

test('a settlement whose signal has aborted or whose deadline has expired rejects, and is still sent', async () => {
  const signal = AbortSignal.abort('reason');
  await expect(client.settle({ receipt: 'aborted' }, { signal })).rejects.toBe('reason');
  await expect(client.settle({ receipt: 'expired' }, { deadline: 0 })).rejects.toMatchObject({ code: 4 });
  await client.close();
  expect(server.settlements).toEqual([{ receipt: 'aborted' }, { receipt: 'expired' }]);
});

describe('waitUntilAllowed', () => {
  test('does not retry before retryAfterMs has elapsed', async () => {
    const requestTimesMs = [];
    server.onBatch = (stream, calls) =>
      writeDecisions(
        stream,
        calls,
        requestTimesMs.push(performance.now()) < 3 ? { ...REFUSED_DECISION, retryAfterMs: 100 } : {},
      );
    expect(await client.waitUntilAllowed(buildCall())).toMatchObject({ allowed: true });
    expect(
      Math.min(requestTimesMs[1] - requestTimesMs[0], requestTimesMs[2] - requestTimesMs[1]),
    ).toBeGreaterThanOrEqual(100);
  });

  test.each(['REASON_STORE_UNAVAILABLE', 'REASON_OVER_LIMIT'])(
    'retries a degraded %s only with a request id',
    async (reason) => {
      server.onBatch = (stream, calls) =>
        writeDecisions(
          stream,
          calls,
          server.batches.length < 3 ? { ...DEGRADED_DECISION, reason, retryAfterMs: 10 } : {},
        );
      expect(await client.waitUntilAllowed(buildCall('plain'))).toMatchObject({ degraded: true });
      expect(await client.waitUntilAllowed(buildCall('named', { requestId: 'id' }))).toMatchObject({
        allowed: true,
      });
      expect(server.getReceivedTools()).toEqual(['plain', 'named', 'named']);
    },
  );

  test('does not retry a possibly charged call after its request id expires', async () => {
    server.onBatch = (stream, calls) =>
      writeDecisions(stream, calls, { ...DEGRADED_DECISION, retryAfterMs: 61_000 });
    const idempotentCall = buildCall('named', { requestId: 'id' });
    expect(await client.waitUntilAllowed(idempotentCall, { maxWaitMs: Infinity })).toMatchObject({
      degraded: true,
    });
  });

  test('close waits for a call that has no deadline', async () => {
    const decisionPromise = client.waitUntilAllowed(buildCall(), { timeoutMs: Infinity });
    await client.close();
    expect(await decisionPromise).toMatchObject({ allowed: true });
  });

  test('stops sleeping when its signal aborts or the client closes', async () => {
    server.onBatch = (stream, calls) =>
      writeDecisions(stream, calls, { ...REFUSED_DECISION, retryAfterMs: 2 ** 32 });
    const controller = new AbortController();
    const startWaiting = (signal) =>
      client.waitUntilAllowed(buildCall(), { maxWaitMs: Infinity, signal }).catch((error) => error);
    const [abortedWait, closedWait] = [startWaiting(controller.signal), startWaiting()];
    await client.shouldAllow(buildCall());
    await sleep(50);
    controller.abort('reason');
    expect(await abortedWait).toBe('reason');
    await client.close();
    expect(await closedWait).toMatchObject({ code: status.CANCELLED });
    expect(server.getReceivedTools()).toHaveLength(3);
  });
});

describe('run', () => {
  const allowWithLease = (fields) =>
    (server.onBatch = (stream, calls) => writeDecisions(stream, calls, { ...LEASE_FIELDS, ...fields }));

  test('reserves, and settles the last reported value of the cost and of each amount', async () => {
    allowWithLease();
    const outcome = await client.run(buildCall(), ({ report }) => {
      report({ cost: 3, amounts: { a: 1, b: 1 } });
      report({ amounts: { b: 2 } });
      expect(() => report({ cost: 0.5 })).toThrow('cost must be an integer');
      return 'value';
    });
    expect(outcome).toMatchObject({ allowed: true, value: 'value' });
    expect(server.batches).toMatchObject([[{ reserve: true }]]);
    expect(server.settlements).toEqual([{ receipt: 'receipt', cost: 3, amounts: { a: 1, b: 2 } }]);
  });

  test.each([
    ['a renewal is not applied', (reply) => reply(null, { applied: false })],
    ['renewals fail until it expires', (reply) => reply({ code: status.UNAVAILABLE })],
    ['renewals time out', () => {}],
  ])('aborts lease.signal when %s', async (_, onRenewal) => {
    allowWithLease({ renewWithinMs: 300 });
    server.onRenewal = onRenewal;
    const { value } = await client.run(buildCall(), ({ signal }) =>
      waitForAbort(signal).then(() => signal.reason),
    );
    expect(value).toMatchObject({ code: status.ABORTED, message: 'the lease was lost' });
    expect(server.settlements).toHaveLength(1);
  });

  test('keeps the lease after one failed renewal', async () => {
    allowWithLease({ renewWithinMs: 2400 });
    server.onRenewal = (reply) =>
      server.renewals.length === 1 ? reply({ code: status.UNAVAILABLE }) : reply(null, { applied: true });
    const runWork = ({ signal }) => waitUntil(() => server.renewals.length === 3).then(() => signal.aborted);
    expect(await client.run(buildCall(), runWork)).toMatchObject({ value: false });
  });

  test('waits for the retry of a settlement that failed once', async () => {
    allowWithLease();
    server.onSettlement = () =>
      server.settlements.length === 1
        ? { error: { code: status.UNAVAILABLE, message: 'the store is down' } }
        : { response: { applied: true } };
    expect(await client.run(buildCall(), () => 'value')).toMatchObject({ value: 'value' });
    expect(server.settlements).toHaveLength(2);
  });

  test('returns the result if the settlement is rejected, and passes the error to onError', async () => {
    allowWithLease();
    const errors = [];
    server.onSettlement = () => ({ error: { code: status.UNAUTHENTICATED, message: 'wrong token' } });
    const reportingClient = createTestClient({ onError: (error) => errors.push(error) });
    expect(await reportingClient.run(buildCall(), () => 'value')).toMatchObject({ value: 'value' });
    expect(errors).toMatchObject([{ code: 16, message: expect.stringContaining('dropped 1 settlement') }]);
  });

  test("propagates an abort of the caller's signal to lease.signal", async () => {
    allowWithLease();
    const controller = new AbortController();
    const runWork = ({ signal }) => (controller.abort('reason'), signal.reason);
    expect(await client.run(buildCall(), runWork, { signal: controller.signal })).toMatchObject({
      value: 'reason',
    });
  });

  test('rejects a dry run', async () => {
    await expect(client.run(buildCall('tool', { dryRun: true }), () => {})).rejects.toMatchObject({
      code: 3,
    });
  });

  test('close waits for in-flight runs and calls, then rejects new requests', async () => {
    allowWithLease();
    const inFlightRequests = [client.run(buildCall(), () => sleep(100)), client.shouldAllow(buildCall())];
    await client.close();
    expect(server.settlements).toHaveLength(1);
    expect(await Promise.all(inFlightRequests)).toMatchObject([{ allowed: true }, { allowed: true }]);
    await expect(client.shouldAllow(buildCall())).rejects.toThrow('the client is closed');
    await expect(client.settle({ receipt: 'late' })).rejects.toThrow('the client is closed');
  });
});

test.each([
  [{ address: 'http://localhost:50051' }, 'address must be HOST:PORT or unix:PATH'],
  [{ address: undefined }, 'address must be HOST:PORT or unix:PATH'],
  [{ token: 'secret\n' }, 'token must be printable ASCII, with no line break'],
  [{ timeoutMs: NaN }, 'timeoutMs must be greater than 0'],
  [{ onUnreachable: 'open' }, 'onUnreachable must be "refuse" or "allow"'],
  [{ tls: { ca: '/path/to/ca.pem' } }, 'the TLS CA certificate must be PEM-encoded'],
])('createClient throws a descriptive error for %j', (options, message) => {
  expect(() => createTestClient(options)).toThrow(new ToolcapError(3, message));
});

describe('argument validation for untyped callers', () => {
  const runWork = () => {};
  const buildInvalidArgumentError = (message) => ({
    name: 'ToolcapError',
    code: 3,
    message: expect.stringMatching(message),
  });

  test.each([
    [
      /call has the unknown field "dry_run".*dryRun/,
      () => client.shouldAllow(buildCall('tool', { dry_run: true })),
    ],
    [/"constructor".*dryRun/, () => client.shouldAllow(buildCall('tool', { constructor: 1 }))],
    [/"request_id".*requestId/, () => client.waitUntilAllowed(buildCall('tool', { request_id: 'id' }))],
    [/"tokens".*amounts/, () => client.run(buildCall('tool', { tokens: 1 }), runWork)],
    [/"tokens".*receipt, cost, amounts/, () => client.settle({ receipt: 'receipt', tokens: 1 })],
    [/"maxWaitMs".*deadline/, () => client.shouldAllow(buildCall(), { maxWaitMs: 1 })],
    [/"maxWait".*maxWaitMs/, () => client.waitUntilAllowed(buildCall(), { maxWait: 1 })],
    [/"deadline".*maxWaitMs/, () => client.run(buildCall(), runWork, { deadline: 1 })],
    [/"cost".*timeoutMs/, () => client.settle({ receipt: 'receipt' }, { cost: 1 })],
    [/"timeout".*timeoutMs/, () => client.renew('receipt', { timeout: 1 })],
    [/call must be an object/, () => client.shouldAllow()],
    [/call must be an object/, () => client.waitUntilAllowed(null)],
    [/call must be an object/, () => client.run(undefined, runWork)],
    [/settlement must be an object/, () => client.settle('receipt')],
    [/must be an object.*maxWaitMs/, () => client.waitUntilAllowed(buildCall(), 1000)],
  ])('rejects with %s and sends nothing (%#)', async (message, action) => {
    await expect(action()).rejects.toMatchObject(buildInvalidArgumentError(message));
    expect([server.batches, server.settlements, server.renewals]).toEqual([[], [], []]);
  });

  test.each([
    [/"timeout".*timeoutMs/, () => createTestClient({ timeout: 5 })],
    [/"onUnreachble".*onUnreachable/, () => createTestClient({ onUnreachble: 'allow' })],
    [
      /tls has the unknown field "servername".*serverName/,
      () => createTestClient({ tls: { servername: 'name' } }),
    ],
    [/must be an object.*address/, () => createClient()],
  ])('createClient throws %s', (message, action) => {
    expect(action).toThrow(expect.objectContaining(buildInvalidArgumentError(message)));
  });

  test('report throws on an unknown field, and the slot is still released', async () => {
    server.onBatch = (stream, calls) => writeDecisions(stream, calls, LEASE_FIELDS);
    const runPromise = client.run(buildCall(), ({ report }) => report({ tokens: 900 }));
    await expect(runPromise).rejects.toMatchObject(
      buildInvalidArgumentError(/"tokens"; its fields are cost, amounts$/),
    );
    expect(server.settlements).toEqual([{ receipt: 'receipt' }]);
  });
});
