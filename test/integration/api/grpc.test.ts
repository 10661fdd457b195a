import { once } from 'node:events';
import { connect as connectHttp2 } from 'node:http2';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { credentials, makeClientConstructor, status } from '@grpc/grpc-js';
import { service as healthService } from 'grpc-health-check';
import { readCodeBlocks } from '../../support/docs';
import { createArray } from '../../support/arrays';
import { createGrpcClient } from '../../support/grpc';
import { execFileAsync } from '../../support/child-process';
import { startRedis } from '../../support/redis';
import { REPO_ROOT, startToolcap } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';

const rules = {
  attributes: ['tenant'],
  amounts: ['tokens'],
  rules: [
    { name: 'forty', match: { tool: 'send' }, limit: 40, window: '1h' },
    { name: 'tenants', match: { tool: 'report' }, per: ['tenant'], limit: 5, window: '1h' },
    {
      name: 'high-limit',
      match: { tool: 'search' },
      algorithm: 'fixed_window',
      align: 'first_call',
      limit: 1e9,
      window: '1d',
    },
  ],
};
const env = { TOOLCAP_ADMIN_TOKEN: 'admin' };
let redis, replicas, clients, client;

beforeAll(async () => {
  redis = await startRedis();
  replicas = await Promise.all([1, 2].map(() => startToolcap({ rules, redis: redis.url, env })));
  clients = replicas.map(({ grpc }) => createGrpcClient(grpc));
  [client] = clients;
});
afterAll(async () => {
  for (const replicaClient of clients) replicaClient.close();
  expect(await Promise.all(replicas.map((replica) => replica.stop()))).toEqual([0, 0]);
  await redis.stop();
});

const decideCall = (call) => client.callMethod('ShouldAllow', call);
const getRemaining = async (caller, tool = 'send') =>
  (await decideCall({ caller, tool, dryRun: true })).remaining;

describe('ShouldAllow', () => {
  test('two replicas allow exactly 40 of 500 parallel calls, and return each remaining value once', async () => {
    const call = { caller: 'parallel', tool: 'send' };
    const decisions = await Promise.all(
      createArray(500, (i) => clients[i % 2].callMethod('ShouldAllow', call)),
    );
    const remainingValues = decisions.filter(({ allowed }) => allowed).map(({ remaining }) => remaining);
    expect(remainingValues.sort((a, b) => a - b)).toEqual(createArray(40, (i) => i));
    expect(decisions.filter(({ reason }) => reason === 'REASON_OVER_LIMIT')).toHaveLength(460);
  });

  test('cost defaults to 1, and a cost of 0 charges nothing', async () => {
    expect(await decideCall({ caller: 'costs', tool: 'send' })).toMatchObject({
      remaining: 39,
      resetAfterMs: 3_600_000,
    });
    expect((await decideCall({ caller: 'costs', tool: 'send', cost: 0 })).remaining).toBe(39);
    expect((await decideCall({ caller: 'costs', tool: 'send', cost: 39 })).remaining).toBe(0);
  });

  test('remaining is unset if no rule applies', async () => {
    const decision = await decideCall({ caller: 'a', tool: 'unknown' });
    expect(decision).toMatchObject({ allowed: true, reason: 'REASON_NO_RULE', rules: [] });
    expect(decision).not.toHaveProperty('remaining');
  });

  test('a settlement without a cost keeps the original charge', async () => {
    const { receipt } = await decideCall({ caller: 'settles', tool: 'send', cost: 10, reserve: true });
    expect(await clients[1].callMethod('Renew', { receipt })).toEqual({ applied: true });
    expect(await clients[1].callMethod('Settle', { receipt })).toEqual({ applied: true });
    expect(await getRemaining('settles')).toBe(30);
  });

  test.each([
    ['caller', { caller: '' }],
    ['tool', { tool: '' }],
    ['caller', { caller: 'é'.repeat(513) }],
    ['cost', { cost: 1e12 + 1 }],
    ['cost', { cost: -1 }],
    ['cost', { cost: '9223372036854775807' }],
    ['attributes', { attributes: { caller: 'root' } }],
    ['attributes', { attributes: Object.fromEntries(createArray(33, (i) => [`a${i}`, 'x'])) }],
    ['attributes', { attributes: { [`a${'😀'.repeat(30)}`]: 'x'.repeat(1025) } }],
    ['attributes["tenant"]', { tool: 'report' }],
    ['attributes["tenant"]', { tool: 'report', attributes: { tenant: '' } }],
    ['amounts["tokens"]', { amounts: { tokens: -5 } }],
    ['request_id', { requestId: 'x'.repeat(1025) }],
  ])('an invalid %s returns INVALID_ARGUMENT and charges nothing (%#)', async (field, overrides) => {
    const error = await decideCall({ caller: 'bad', tool: 'send', ...overrides }).catch(
      (rejection) => rejection,
    );
    expect(error.code).toBe(status.INVALID_ARGUMENT);
    expect(error.details.slice(0, field.length)).toBe(field);
    expect(await getRemaining('bad')).toBe(40);
  });

  test('Object.prototype property names are valid callers and attributes', async () => {
    const attributes = JSON.parse('{"__proto__": "x", "constructor": "y", "tenant": "toString"}');
    expect((await decideCall({ caller: '__proto__', tool: 'report', attributes })).remaining).toBe(4);
  });

  test('the flow-control windows of a connection and its streams are 512 KiB', async () => {
    const session = connectHttp2(`http://${replicas[0].grpc}`);
    const getWindows = () => [session.state.remoteWindowSize, session.remoteSettings.initialWindowSize];
    await waitUntil(() => getWindows().every((byteCount) => byteCount > 65_535)).finally(() =>
      session.unref(),
    );
    expect(getWindows()).toEqual([512 * 1024, 512 * 1024]);
    session.close();
  });

  test('a malformed or oversized message fails only that call', async () => {
    const identity = (bytes) => bytes;
    const sendBytes = promisify(client.stub.makeUnaryRequest).bind(client.stub);
    const path = '/toolcap.v1.LimiterService/ShouldAllow';
    await expect(sendBytes(path, identity, identity, Buffer.from([0x0f, 0xff, 0xff]))).rejects.toHaveProperty(
      'code',
    );
    await expect(sendBytes(path, identity, identity, Buffer.alloc(3 * 2 ** 20))).rejects.toHaveProperty(
      'code',
      status.RESOURCE_EXHAUSTED,
    );
    expect(await getRemaining('after-malformed')).toBe(40);
  });
});

describe('batches and streams', () => {
  test('a batch is decided in order, and an invalid call does not affect the others', async () => {
    const requests = [30, -1, 30, 10].map((cost) => ({ caller: 'batch', tool: 'send', cost }));
    const { results } = await client.callMethod('ShouldAllowBatch', { requests });
    expect(results.map(({ response, error }) => response?.allowed ?? error.code)).toEqual([
      true,
      3,
      false,
      true,
    ]);
  });

  test('a batch of 1,000 calls is accepted, and a larger one is rejected entirely', async () => {
    const call = { caller: 'big', tool: 'search' };
    const { results } = await client.callMethod('ShouldAllowBatch', {
      requests: createArray(1000, () => call),
    });
    expect(results.map(({ response }) => 1e9 - response.remaining)).toEqual(createArray(1000, (i) => i + 1));
    for (const requests of [createArray(1001, () => call), createArray(500_000, () => ({}))]) {
      await expect(client.callMethod('ShouldAllowBatch', { requests })).rejects.toMatchObject({
        code: status.INVALID_ARGUMENT,
        details: 'requests has over 1000 entries',
      });
    }
    expect(await getRemaining('big', 'search')).toBe(1e9 - 1000);
  });

  test('a stream responds in order, including batches that skip the store, and ends when the client does', async () => {
    const stream = client.stub.ShouldAllowStream();
    const batches = createArray(60, (i) =>
      createArray((i * 37) % 200, () => ({ caller: 'stream', tool: i % 3 ? 'search' : 'none' })),
    );
    for (const requests of batches) stream.write({ requests });
    const responses = await stream.end().toArray();
    expect(responses.map(({ results }) => results.length)).toEqual(batches.map(({ length }) => length));
    const usageValues = responses
      .flatMap(({ results }) => results)
      .filter(({ response }) => response.rule)
      .map(({ response }) => 1e9 - response.remaining);
    expect(usageValues).toEqual(createArray(usageValues.length, (i) => i + 1));
  });

  test('an oversized batch ends its stream after the earlier responses, and later batches are not charged', async () => {
    const stream = client.stub.ShouldAllowStream();
    const responses = [];
    stream.on('data', (response) => responses.push(response));
    for (const count of [1, 1001, 1]) {
      stream.write({ requests: createArray(count, () => ({ caller: 'over', tool: 'send' })) });
    }
    expect((await once(stream, 'error'))[0].code).toBe(status.INVALID_ARGUMENT);
    expect(responses).toHaveLength(1);
    expect(await getRemaining('over')).toBe(39);
  });

  test('the server applies backpressure to a client that never reads, and still serves other clients', async () => {
    // Use raw HTTP/2, because grpc-js keeps reading even if the application does not.
    const nonReadingSession = connectHttp2(`http://${replicas[0].grpc}`);
    const { path, requestSerialize } = client.stub.ShouldAllowStream;
    const stream = nonReadingSession.request({
      ':method': 'POST',
      ':path': path,
      'content-type': 'application/grpc',
      te: 'trailers',
    });
    const requests = createArray(500, () => ({ caller: 'non-reader', tool: 'search' }));
    const message = Buffer.concat([Buffer.alloc(5), requestSerialize({ requests })]);
    message.writeUInt32BE(message.length - 5, 1);
    for (let batch = 0; batch < 400; batch++) stream.write(message);

    const decidedCount = await waitUntil(async () => {
      const previousRemaining = await getRemaining('non-reader', 'search');
      await sleep(500);
      return previousRemaining === (await getRemaining('non-reader', 'search')) && 1e9 - previousRemaining;
    });
    expect(decidedCount).toBeLessThan(20_000);
    const otherStream = client.stub.ShouldAllowStream();
    otherStream.write({ requests: [{ caller: 'reader', tool: 'send' }] });
    expect((await otherStream.end().toArray())[0].results[0].response.allowed).toBe(true);
    expect(stream.writableLength).toBeGreaterThan(300 * message.length);
    nonReadingSession.destroy();
  });
});

describe('standard and admin services', () => {
  test('the example in docs/api.md works through reflection', async () => {
    const command = readCodeBlocks('docs/api.md', 'sh')[0].replace('127.0.0.1:50051', replicas[0].grpc);
    const { stdout } = await execFileAsync('bash', ['-c', command], { cwd: REPO_ROOT });
    expect(JSON.parse(stdout)).toMatchObject({ allowed: true, reason: 'REASON_NO_RULE' });
  });

  test('health reports SERVING, then NOT_SERVING, and Watch streams do not block shutdown', async () => {
    const server = await startToolcap({ rules });
    const health = new (makeClientConstructor(healthService, 'Health'))(
      server.grpc,
      credentials.createInsecure(),
    );
    const statuses = [];
    const watch = health
      .watch({ service: 'toolcap.v1.LimiterService' })
      .on('data', (update) => statuses.push(update.status));
    await waitUntil(() => statuses.length > 0);
    const [code, [finalStatus]] = await Promise.all([server.stop(), once(watch, 'status')]);
    expect([code, finalStatus.code, statuses]).toEqual([0, status.OK, ['SERVING', 'NOT_SERVING']]);
    health.close();
  });

  test('the admin service requires its token, lists rules, reports usage and resets one subject', async () => {
    const [admin, unauthorizedClient] = ['admin', 'wrong'].map((token) =>
      createGrpcClient(replicas[1].grpc, { service: 'AdminService', token }),
    );
    await expect(unauthorizedClient.callMethod('Reset', { caller: 'used' })).rejects.toHaveProperty(
      'code',
      status.UNAUTHENTICATED,
    );
    expect((await admin.callMethod('ListRules', {})).rules[0]).toMatchObject({
      name: 'forty',
      algorithm: 'sliding_log',
      window: '1h',
    });

    await Promise.all(['used', 'unaffected'].map((caller) => decideCall({ caller, tool: 'send', cost: 7 })));
    expect(await admin.callMethod('GetUsage', { caller: 'used' })).toMatchObject({
      usages: [
        { rule: 'forty', subject: { caller: 'used' }, used: 7, remaining: 33 },
        { rule: 'high-limit', used: 0 },
      ],
      skippedRules: ['tenants'],
    });
    expect(await admin.callMethod('Reset', { caller: 'used' })).toEqual({
      rules: ['forty', 'high-limit'],
      subjectCount: 1,
    });
    expect([await getRemaining('used'), await getRemaining('unaffected')]).toEqual([40, 33]);
    await waitUntil(() => replicas[1].getLogs().some((line) => line.subject?.caller === 'used'));
    expect(await redis.client.info('commandstats')).not.toMatch(/cmdstat_keys/);
    admin.close();
    unauthorizedClient.close();
  });
});
