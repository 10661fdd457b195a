import { countMatching, createArray } from '../../support/arrays';
import { HAS_FUNCTIONS } from '../../support/redis';
import { waitUntil } from '../../support/wait';
import { startReplica } from '../faults/replica';
import { buildWriteCalls } from '../faults/workload';
import { connectLimiter, startTestRedis, stopAfterTest } from './redis-harness';

const RULES = 'rules: [{ name: writes, kind: write, limit: 3, window: 1d }]';
const readInfoField = async (client, name) =>
  Number(new RegExp(`^${name}:(\\d+)`, 'm').exec(await client.info())[1]);

/** The part of the reserve for the Lua heap that is not in use. Only Redis 7.4 and later need one. */
async function readReservedBytes(client) {
  const hasReserve = await client.eval('return (redis.REDIS_VERSION_NUM or 0) >= 0x070400', 0);
  const heapField = HAS_FUNCTIONS ? 'used_memory_vm_functions' : 'used_memory_vm_eval';
  return hasReserve ? 4 * 2 ** 20 - (await readInfoField(client, heapField)) : 0;
}
const readUsedBytes = async (client) =>
  (await readInfoField(client, 'used_memory')) + (await readReservedBytes(client));

async function startEvictingRedis(policy, maxMemory) {
  const redis = await startTestRedis(['--maxmemory-policy', policy, '--maxmemory', maxMemory]);
  const maxBytes =
    (await readInfoField(redis.client, 'maxmemory')) + (await readReservedBytes(redis.client)) * 1.5;
  await redis.client.config('SET', 'maxmemory', Math.round(maxBytes));
  return redis;
}

async function evictOneKey(client) {
  await client.set('victim', 'x', 'EX', 100);
  await client.config('SET', 'maxmemory', '1');
  await waitUntil(async () => (await client.dbsize()) === 0);
  await client.config('SET', 'maxmemory', '0');
}

describe('near maxmemory', () => {
  test.each([
    ['new subjects', 'volatile-lru', '8mb', (i) => ({ caller: `other-${i}` })],
    ['receipts', 'allkeys-lru', '3mb', (i) => ({ caller: `other-${i}`, reserve: true })],
    ['request ids', 'volatile-ttl', '3mb', (i) => ({ caller: `other-${i}`, requestId: `${i}` })],
  ])('%s from two replicas cause no eviction under %s', async (_, policy, maxMemory, buildCall) => {
    const { url, client } = await startEvictingRedis(policy, maxMemory);
    const replicas = createArray(2, () => connectLimiter(url, { rules: RULES }));
    await Promise.all(replicas.map(({ scriptClient }) => scriptClient.ready));
    const [{ decideCalls, store, getLogText }] = replicas;
    await decideCalls(buildWriteCalls(['exhausted', 'exhausted', 'exhausted', 'active']));

    let [callCount, degradedCount] = [0, 0];
    await Promise.all(
      replicas.map(async (replica) => {
        while (degradedCount < 2000 && callCount < 100_000) {
          const calls = createArray(1000, () => ({ tool: 'write', ...buildCall(callCount++) }));
          const decisions = await replica.decideCalls(calls);
          degradedCount += countMatching(decisions, ({ degraded }) => degraded);
        }
      }),
    );

    expect(await readInfoField(client, 'evicted_keys')).toBe(0);
    expect(await readUsedBytes(client)).toBeGreaterThan((await readInfoField(client, 'maxmemory')) * 0.6);
    await client.config('SET', 'maxmemory', Math.round((await readUsedBytes(client)) / 0.85));
    const decisions = await decideCalls(buildWriteCalls(['exhausted', 'active', 'new']));
    expect(decisions).toMatchObject([
      { allowed: false, degraded: false, reason: 'REASON_OVER_LIMIT' },
      { allowed: true, degraded: false, remaining: 1 },
      { allowed: false, degraded: true },
    ]);
    expect(store.isAvailable).toBe(true);
    expect(getLogText()).toContain('near its maxmemory');
    expect(getLogText()).not.toContain('unrecognized');

    await client.config('SET', 'maxmemory', '100mb');
    expect(await decideCalls(buildWriteCalls(['new']))).toMatchObject([{ allowed: true, degraded: false }]);
  });

  test('existing subjects that gain records cause no eviction', async () => {
    const { url, client } = await startEvictingRedis('volatile-lru', '3mb');
    const rules = {
      rules: createArray(400, (i) => ({
        name: `r${i}`,
        match: { tool: `t${i % 20}` },
        limit: 3,
        window: '1d',
      })),
    };
    const { scriptClient, decideCalls } = connectLimiter(url, { rules });
    await scriptClient.ready;
    let decisions;
    for (let i = 0; i < 20; i++)
      decisions = await decideCalls(createArray(200, (j) => ({ caller: `c${j}`, tool: `t${i}` })));
    expect(countMatching(decisions, ({ degraded }) => degraded)).toBeGreaterThan(0);
    expect(await readInfoField(client, 'evicted_keys')).toBe(0);
  });
});

test('under noeviction, a batch does not read INFO', async () => {
  const { url, client } = await startEvictingRedis('noeviction', '8mb');
  const { scriptClient, decideCall } = connectLimiter(url);
  await scriptClient.ready;
  const monitor = await client.monitor();
  const scriptCommands = [];
  monitor.on('monitor', (_, [command], source) => source === 'lua' && scriptCommands.push(command));
  await decideCall();
  await waitUntil(() => scriptCommands.includes('SET'));
  monitor.disconnect();
  expect(scriptCommands).not.toContain('INFO');
});

test('only the evictions since the first connection are counted', async () => {
  const { url, client } = await startTestRedis(['--maxmemory-policy', 'volatile-lru']);
  await evictOneKey(client);
  const { evictionReports, getLogText } = connectLimiter(url);
  expect(await waitUntil(() => evictionReports[0])).toEqual({ mayEvict: true, evictedKeys: 0 });
  expect(getLogText()).toMatch(/volatile-lru.*set maxmemory-policy to noeviction/);
  await evictOneKey(client);
  expect(await waitUntil(() => evictionReports.at(-1).evictedKeys)).toBe(1);
});

test('while INFO is denied, calls are exact and the eviction metrics have no sample', async () => {
  const user = ['--user', 'toolcap', 'on', '>s3cret', '~*', '+@all', '-info'];
  const { url, client } = await startTestRedis(['--maxmemory-policy', 'volatile-lru', ...user]);
  const replica = await stopAfterTest(startReplica({ redis: url.replace('//', '//toolcap:s3cret@') }));
  await replica.waitForRecovery();
  expect(replica.output.stderr).toContain('Redis rejected INFO');
  expect(await replica.scrapeMetrics()).not.toMatch(/^toolcap_store_(may_evict|evicted_keys)/m);

  await client.call('ACL', 'SETUSER', 'toolcap', '+info');
  expect(await waitUntil(() => replica.getMetric('toolcap_store_may_evict'))).toBe(1);
  expect(await replica.getMetric('toolcap_store_evicted_keys')).toBe(0);
});
