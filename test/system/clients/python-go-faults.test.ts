import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { status } from '@grpc/grpc-js';
import { createCertificates } from '../../support/certificates';
import { findFreePort, createTempDirectory } from '../../support/temp-resources';
import { startToolcap } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';
import { rules } from '../../support/clients/cases';
import { BUILD_TIMEOUT_MS, DRIVER_NAMES, startDriver } from './drivers';
import { NO_SLOT_REFUSAL, writeDecisions, startScriptedServer } from '../../support/clients/scripted-server';

const buildCall = (tool = 'tool', fields = {}) => ({ caller: 'caller', tool, ...fields });
const buildShouldAllowStep = (...args) => ({ action: 'shouldAllow', call: buildCall(...args) });
const buildWaitStep = (maxWaitMs, tool?) => ({
  action: 'waitUntilAllowed',
  call: buildCall(tool),
  maxWaitMs,
});
const buildToolNames = (toolCount) => Array.from({ length: toolCount }, (_, i) => `tool-${i}`);
const buildConcurrentStep = (toolNames) => ({
  action: 'decideConcurrently',
  calls: toolNames.map((tool) => buildCall(tool)),
});
const failStream = (stream) => stream.emit('error', { code: status.INTERNAL, details: 'broken' });
const createLeaseHandler = (renewWithinMs) => (stream, calls) =>
  writeDecisions(stream, calls, { receipt: 'receipt', renewWithinMs });
const DEGRADED_OUTCOME = { decision: { allowed: false, degraded: true, retryAfterMs: 1000 } };
const ALLOWED_OUTCOME = { decision: { allowed: true, degraded: false } };

const certificates = createCertificates();
const readPemFile = (path) => readFileSync(path, 'utf8');
const socketAddress = `unix:${join(createTempDirectory(), 'grpc.sock')}`;
let tlsServer, unixSocketServer;

beforeAll(async () => {
  const { ca, server } = certificates;
  [tlsServer, unixSocketServer] = await Promise.all([
    startToolcap({
      rules,
      args: ['--tls-cert', server.cert, '--tls-key', server.key, '--tls-client-ca', ca],
    }),
    startToolcap({ rules, args: ['--grpc', socketAddress] }),
  ]);
});
afterAll(() => Promise.all([tlsServer.stop(), unixSocketServer.stop()]));

describe.each(DRIVER_NAMES)('%s', (driverName) => {
  let driver;
  const scriptedServers = [];

  beforeAll(async () => {
    driver = await startDriver(driverName);
  }, BUILD_TIMEOUT_MS);

  afterAll(async () => {
    const { code, stderr } = await driver.stop();
    for (const server of scriptedServers) server.stop();
    expect(stderr).not.toMatch(/Traceback|DATA RACE/);
    expect(code).toBe(0);
  });

  /**
   * Starts a server that passes each batch of calls to `onBatch`, and a client for it. A warm-up call opens the
   * connection, so connecting does not count toward the timeout of a test's first call.
   */
  async function startServerAndClient(onBatch, options = {}) {
    const server = await startScriptedServer();
    scriptedServers.push(server);
    const performStep = await driver.openClient({ address: server.address, ...options });
    await waitUntil(async () => !(await performStep(buildShouldAllowStep())).decision.degraded);
    server.batches.length = 0;
    server.onBatch = (stream, calls) => (calls.length > 0 ? onBatch : writeDecisions)(stream, calls);
    return { server, performStep };
  }

  test('a manual settlement sends its traceparent', async () => {
    const settlement = { receipt: 'receipt', traceparent: `00-${'a'.repeat(32)}-${'b'.repeat(16)}-01` };
    const { server, performStep } = await startServerAndClient(writeDecisions, { timeoutMs: 20_000 });
    await performStep({ action: 'settle', ...settlement });
    expect(server.settlements).toMatchObject([settlement]);
  });

  test.concurrent('replaces an unresponsive connection', async () => {
    const { server, performStep } = await startServerAndClient(
      (stream, calls) => stream === server.streams[0] || writeDecisions(stream, calls),
      { timeoutMs: 300 },
    );
    expect(await performStep(buildShouldAllowStep())).toMatchObject({
      ...DEGRADED_OUTCOME,
      cause: 'the request to the server timed out',
    });
    await waitUntil(async () => (await performStep(buildShouldAllowStep())).decision.allowed);
    expect(server.streams.at(-1).getPeer()).not.toBe(server.streams[0].getPeer());
  });

  test.concurrent('limits in-flight batches, and never sends expired calls', async () => {
    const deferredResponses = [];
    const { server, performStep } = await startServerAndClient(
      (stream, calls) => deferredResponses.push(() => writeDecisions(stream, calls)),
      { timeoutMs: 500 },
    );
    const outcomePromises = buildToolNames(80).map((tool, i) =>
      sleep(10 * i).then(() => performStep(buildShouldAllowStep(tool))),
    );
    expect(await Promise.all(outcomePromises)).toMatchObject(Array(80).fill(DEGRADED_OUTCOME));
    server.onBatch = writeDecisions;
    for (const sendLateResponse of deferredResponses) sendLateResponse();
    await waitUntil(async () => (await performStep(buildShouldAllowStep('later'))).decision.allowed);
    const earlyBatches = server.batches.filter((calls) => calls.some(({ tool }) => tool !== 'later'));
    expect(earlyBatches.length).toBeLessThanOrEqual(64);
  });

  test.concurrent('batches concurrent calls, and returns the matching decision to each', async () => {
    const { server, performStep } = await startServerAndClient((stream, calls) =>
      setTimeout(writeDecisions, 100, stream, calls),
    );
    const { outcomes } = await performStep(buildConcurrentStep(buildToolNames(1000)));
    expect(outcomes.map(({ decision }) => decision.rule)).toEqual(buildToolNames(1000));
    expect(server.streams).toHaveLength(1);
    expect(server.batches.length).toBeLessThan(500);
    expect(Math.max(...server.batches.map((batch) => batch.length))).toBeLessThanOrEqual(128);
  });

  test.concurrent('reopens a gracefully closed stream, so each call is decided exactly once', async () => {
    const decidedTools = [];
    const { server, performStep } = await startServerAndClient((stream, calls) => {
      decidedTools.push(...calls.map(({ tool }) => tool));
      writeDecisions(stream, calls);
      stream.end();
    });
    const { outcomes } = await performStep(buildConcurrentStep(buildToolNames(1500)));
    expect(outcomes.map(({ decision }) => decision.rule)).toEqual(buildToolNames(1500));
    expect(decidedTools.sort()).toEqual(buildToolNames(1500).sort());
    expect(server.streams.length).toBeGreaterThan(10);
  });

  test.concurrent('retries only calls with a request id after a stream error, and only once', async () => {
    const { server, performStep } = await startServerAndClient(failStream);
    expect(await performStep(buildShouldAllowStep('plain'))).toMatchObject(DEGRADED_OUTCOME);
    expect(await performStep(buildShouldAllowStep('with-id', { requestId: 'id' }))).toMatchObject(
      DEGRADED_OUTCOME,
    );
    expect(await performStep(buildWaitStep(30_000, 'waiting'))).toMatchObject(DEGRADED_OUTCOME);
    expect(server.getReceivedTools()).toEqual(['plain', 'with-id', 'with-id', 'waiting']);
  });

  test.concurrent('returns a degraded decision if the response count does not match', async () => {
    const { performStep } = await startServerAndClient((stream, calls) =>
      writeDecisions(stream, [buildCall('other'), ...calls]),
    );
    expect(await performStep(buildShouldAllowStep())).toMatchObject(DEGRADED_OUTCOME);
  });

  test.concurrent('refuses immediately while the server is down, and retries until it is up', async () => {
    const port = await findFreePort();
    const performStep = await driver.openClient({ address: `127.0.0.1:${port}`, timeoutMs: 120_000 });
    expect(await performStep(buildShouldAllowStep())).toMatchObject({
      ...DEGRADED_OUTCOME,
      cause: expect.stringMatching(/refused/),
    });
    const waitPromise = performStep(buildWaitStep(30_000));
    await performStep(buildShouldAllowStep());
    scriptedServers.push(await startScriptedServer(port));
    expect(await waitPromise).toMatchObject(ALLOWED_OUTCOME);
  });

  test.concurrent('does not retry before retryAfterMs, and stops waiting on close', async () => {
    const requestTimesMs = [];
    const { performStep } = await startServerAndClient((stream, calls) => {
      const retryAfterMs = requestTimesMs.push(performance.now()) === 1 ? 300 : 100_000;
      writeDecisions(stream, calls, { allowed: false, reason: 'REASON_OVER_LIMIT', retryAfterMs });
    });
    const waitPromise = performStep(buildWaitStep(200_000));
    await waitUntil(() => requestTimesMs.length === 2);
    expect(requestTimesMs[1] - requestTimesMs[0]).toBeGreaterThanOrEqual(300);
    await performStep({ action: 'close' });
    expect(await waitPromise).toMatchObject({ error: { code: status.CANCELLED } });
  });

  test.concurrent('polls for a slot with exponential backoff until maxWaitMs', async () => {
    const { server, performStep } = await startServerAndClient((stream, calls) =>
      writeDecisions(stream, calls, NO_SLOT_REFUSAL),
    );
    expect(await performStep(buildWaitStep(2000))).toMatchObject({ decision: NO_SLOT_REFUSAL });
    expect(server.getReceivedTools().length).toBeGreaterThan(1);
    expect(server.getReceivedTools().length).toBeLessThan(12);
  });

  test.concurrent.each([
    ['when maxWaitMs is 0', 0, {}],
    ['when its cost was recorded', 30_000, { costRecorded: true }],
    ['when it may have been charged', 30_000, { degraded: true }],
  ])('does not retry a call that waits for a slot %s', async (_, maxWaitMs, fields) => {
    const { server, performStep } = await startServerAndClient((stream, calls) =>
      writeDecisions(stream, calls, { ...NO_SLOT_REFUSAL, ...fields }),
    );
    expect(await performStep(buildWaitStep(maxWaitMs))).toMatchObject({ decision: NO_SLOT_REFUSAL });
    expect(server.getReceivedTools()).toHaveLength(1);
  });

  if (driverName === 'Go') {
    test.concurrent('returns the last slot refusal, not an error, before the context deadline', async () => {
      const { performStep } = await startServerAndClient((stream, calls) =>
        writeDecisions(stream, calls, NO_SLOT_REFUSAL),
      );
      const step = { ...buildWaitStep(30_000), deadlineMs: 8000 };
      expect(await performStep(step)).toMatchObject({ decision: NO_SLOT_REFUSAL });
    });
  }

  test.concurrent.each([
    ['refuse', { receipt: 'late', cost: 0, amounts: { tokens: 0 } }],
    ['allow', { receipt: 'late' }],
  ])(
    'settles a receipt that arrives after the timeout when onUnreachable is %s',
    async (onUnreachable, expectedSettlement) => {
      let sendLateResponse;
      const { server, performStep } = await startServerAndClient(
        (stream, calls) => (sendLateResponse = () => writeDecisions(stream, calls, { receipt: 'late' })),
        { timeoutMs: 500, onUnreachable },
      );
      expect(
        (await performStep(buildShouldAllowStep('tool', { amounts: { tokens: 5 } }))).decision.degraded,
      ).toBe(true);
      (await waitUntil(() => sendLateResponse))();
      const actualSettlement = await waitUntil(() => server.settlements[0]);
      expect(actualSettlement).toMatchObject(expectedSettlement);
      expect(actualSettlement.cost).toBe(expectedSettlement.cost);
    },
  );

  test.concurrent('run keeps its lease after one failed renewal, and close waits for run', async () => {
    const { server, performStep } = await startServerAndClient(createLeaseHandler(1800));
    server.onRenewal = (sendReply) =>
      server.renewals.length === 1
        ? sendReply({ code: status.UNAVAILABLE })
        : sendReply(null, { applied: true });
    const runPromise = performStep({ action: 'run', call: buildCall(), holdMs: 2200, shouldRefund: true });
    await waitUntil(() => server.renewals.length > 0);
    await performStep({ action: 'close' });
    expect(server.settlements).toMatchObject([{ receipt: 'receipt', cost: 0 }]);
    expect(await runPromise).toMatchObject({ hasRun: true, isLeaseLost: false });
    expect(server.batches.flat()).toMatchObject([{ reserve: true }]);
  });

  test.concurrent('run notifies the work when its lease is lost', async () => {
    const { server, performStep } = await startServerAndClient(createLeaseHandler(300));
    server.onRenewal = (sendReply) => sendReply(null, { applied: false });
    expect(await performStep({ action: 'run', call: buildCall(), holdMs: 1000 })).toMatchObject({
      isLeaseLost: true,
    });
  });

  test.concurrent('run waits for the retry of a settlement that failed once', async () => {
    const { server, performStep } = await startServerAndClient(createLeaseHandler(60_000));
    server.onSettlement = () =>
      server.settlements.length === 1
        ? { error: { code: status.UNAVAILABLE, message: 'the store is down' } }
        : { response: { applied: true } };
    expect(await performStep({ action: 'run', call: buildCall() })).toMatchObject({
      ...ALLOWED_OUTCOME,
      hasRun: true,
    });
    expect(server.settlements).toHaveLength(2);
  });

  test.concurrent('run releases its slot after an invalid report, and fails for a dry run', async () => {
    const { server, performStep } = await startServerAndClient(createLeaseHandler(60_000));
    const invalidArgumentOutcome = { error: { code: status.INVALID_ARGUMENT } };
    expect(await performStep({ action: 'run', call: buildCall(), settlement: { cost: -1 } })).toMatchObject(
      invalidArgumentOutcome,
    );
    expect(await performStep({ action: 'run', call: buildCall('tool', { dryRun: true }) })).toMatchObject(
      invalidArgumentOutcome,
    );
    expect(server.settlements.map(({ cost }) => cost)).toEqual([undefined]);
  });

  // A thread cannot be cancelled.
  if (driverName !== 'Python with threads') {
    test.concurrent('refunds a cancelled call, and settles a cancelled run', async () => {
      let sendLateResponse;
      const { server, performStep } = await startServerAndClient(
        (stream, calls) => (sendLateResponse = () => writeDecisions(stream, calls, { receipt: 'late' })),
      );
      expect(await performStep({ ...buildShouldAllowStep(), cancelAfterMs: 500 })).toMatchObject({
        isCancelled: true,
      });
      (await waitUntil(() => sendLateResponse))();
      server.onBatch = createLeaseHandler(60_000);
      const runStep = { action: 'run', call: buildCall(), holdMs: 100_000, cancelAfterMs: 1000 };
      expect(await performStep(runStep)).toMatchObject({ isCancelled: true });
      await performStep({ action: 'close' });
      expect(server.settlements).toMatchObject([{ receipt: 'late', cost: 0 }, { receipt: 'receipt' }]);
    });
  }

  test.concurrent('connects over a unix socket', async () => {
    const performStep = await driver.openClient({ address: socketAddress });
    expect(await performStep(buildShouldAllowStep())).toMatchObject(ALLOWED_OUTCOME);
  });

  test.concurrent('connects with mutual TLS, and verifies the server certificate', async () => {
    const { ca, client } = certificates;
    const tls = { ca: readPemFile(ca), cert: readPemFile(client.cert), key: readPemFile(client.key) };
    const decideWithTls = async (tls) =>
      (await driver.openClient({ address: tlsServer.grpc, tls }))(buildShouldAllowStep());
    expect(await decideWithTls(tls)).toMatchObject(ALLOWED_OUTCOME);
    expect(await decideWithTls({ ...tls, serverName: 'localhost' })).toMatchObject(ALLOWED_OUTCOME);
    expect(await decideWithTls({ ...tls, serverName: 'other.test' })).toMatchObject(DEGRADED_OUTCOME);
    expect(await decideWithTls({ ...tls, ca: tls.cert })).toMatchObject(DEGRADED_OUTCOME);
    expect(await decideWithTls({ ca: tls.ca })).toMatchObject(DEGRADED_OUTCOME);
  });

  test.each([
    [{ address: 'http://127.0.0.1:1' }, 'address must be'],
    [{ token: 'secret\n' }, 'token must be'],
    [{ timeoutMs: -1 }, 'timeout must be'],
  ])('fails for the invalid option %j', async (options, message) => {
    await expect(driver.openClient({ address: '127.0.0.1:1', ...options })).rejects.toThrow(message);
  });
});
