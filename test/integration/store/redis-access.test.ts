import { once } from 'node:events';
import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { createServer } from 'node:tls';
import { resetUsage } from '../../../server/admin/reset';
import { buildMinimalAclArgs } from '../../support/acl';
import { createArray } from '../../support/arrays';
import { createCertificates } from '../../support/certificates';
import { findFreeClusterPort, startCluster } from '../../support/cluster';
import { readDocPage } from '../../support/docs';
import { MASTER_NAME, startSentinelProcess } from '../../support/sentinel';
import { findFreePort, createTempDirectory, writeTempFile } from '../../support/temp-resources';
import { waitUntil } from '../../support/wait';
import { startReplica } from '../faults/replica';
import { buildWriteCalls, createCallerPerShard, LIMIT } from '../faults/workload';
import { stopAfterTest, connectLimiter, readPemFiles, startTestRedis } from './redis-harness';

const FIRST_DECISION = { allowed: true, degraded: false, remaining: LIMIT - 1 };

async function expectFailure({ decideCall, getLogText }, cause) {
  await waitUntil(async () => (await decideCall()).degraded && getLogText().includes(cause));
  expect(getLogText()).not.toContain('s3cret');
}

describe('databases and namespaces', () => {
  test('connects over a Unix socket with a database number', async () => {
    const path = join(createTempDirectory(), 'redis.sock');
    const { client } = await startTestRedis(['--unixsocket', path]);
    expect(await connectLimiter(`unix:${path}?db=7`).decideWhenReady()).toMatchObject(FIRST_DECISION);
    expect((await client.info('keyspace')).match(/^db\d+/gm)).toEqual(['db7']);
  });

  test('namespaces and databases isolate deployments', async () => {
    const { url } = await startTestRedis();
    expect(await connectLimiter(url, { namespace: 'blue' }).decideWhenReady()).toMatchObject(FIRST_DECISION);
    expect(await connectLimiter(url, { namespace: 'green' }).decideWhenReady()).toMatchObject(FIRST_DECISION);
    expect(await connectLimiter(`${url}/1`, { namespace: 'blue' }).decideWhenReady()).toMatchObject(
      FIRST_DECISION,
    );
    expect(await connectLimiter(url, { namespace: 'blue' }).decideWhenReady()).toMatchObject({
      remaining: LIMIT - 2,
    });
  });

  test('a database out of range never falls back to database 0', async () => {
    const { url, client } = await startTestRedis();
    const toolcap = connectLimiter(`${url}/99`);
    await expectFailure(toolcap, 'DB index is out of range');
    for (const deadlineMs = Date.now() + 400; Date.now() < deadlineMs; await sleep(1)) {
      await expect(toolcap.scriptClient.runScript([], [])).rejects.toThrow('no connection');
    }
    expect(await client.info('commandstats')).not.toContain('cmdstat_eval');
  });
});

describe('authentication', () => {
  test('the password option overrides the password in the URL', async () => {
    const password = 'p@ss/wörd';
    const { port } = await startTestRedis(['--requirepass', password], { clientOptions: { password } });
    const buildUrl = (credentials) => `redis://${credentials}127.0.0.1:${port}`;
    expect(await connectLimiter(buildUrl(':stale@'), { password }).decideWhenReady()).toMatchObject(
      FIRST_DECISION,
    );
    expect(
      await connectLimiter(buildUrl(`:${encodeURIComponent(password)}@`)).decideWhenReady(),
    ).toMatchObject({
      degraded: false,
    });
    await expectFailure(connectLimiter(buildUrl('')), 'NOAUTH');
  });

  test('the minimal ACL permits every operation, and has no unused command except those for Cluster', async () => {
    const { port, client } = await startTestRedis(buildMinimalAclArgs('s3cret'));
    const rules = `rules: [{ name: log, limit: 5000, window: 2s }, { name: slots, algorithm: concurrency, limit: 5000, window: 2s }]`;
    const { scriptClient, limiter, decideCall } = connectLimiter(
      `redis://toolcap:s3cret@127.0.0.1:${port}/1`,
      { rules },
    );
    await scriptClient.ready;
    // The preflight check runs every command, so only these two of the statistics so far count.
    const connectionStats = (await client.info('commandstats')).match(/cmdstat_(select|eval):/g).join();
    await client.config('RESETSTAT');
    await client.call('ACL', 'LOG', 'RESET');
    const decideUntilCommandRuns = (command) =>
      waitUntil(async () => {
        for (let i = 0; i < 32; i++, await sleep(1)) await decideCall();
        return (await client.info('commandstats')).includes(`cmdstat_${command}`);
      });
    // HDEL runs when the oldest pages of a log expire while the log is still in use.
    await decideUntilCommandRuns('hdel');
    const { receipt } = await decideCall({ reserve: true, requestId: 'one' });
    expect(await limiter.renew(receipt)).toEqual({ response: { applied: true } });
    expect(await limiter.settle([{ receipt, cost: 0 }])).toEqual([{ response: { applied: true } }]);
    expect(await resetUsage(limiter, { caller: 'a' })).toEqual({
      response: { rules: ['log', 'slots'], subjectCount: 1 },
    });
    await decideUntilCommandRuns('unlink');
    await limiter.store.scanSubjects().next();

    expect(await client.call('ACL', 'LOG')).toEqual([]);
    const stats = connectionStats + (await client.info('commandstats'));
    const unusedPermissions = buildMinimalAclArgs('').filter(
      (permission) => permission.startsWith('+') && !stats.includes(`cmdstat_${permission.slice(1)}:`),
    );
    expect(unusedPermissions).toEqual(['+asking', '+cluster|slots']);
  });

  test('each command that the ACL lacks is named on connecting, and nothing is written until it is granted', async () => {
    const { port, client } = await startTestRedis(buildMinimalAclArgs('s3cret'));
    const url = `redis://toolcap:s3cret@127.0.0.1:${port}`;
    const connectionPermissions = [
      '+evalsha',
      '+eval',
      '+scan',
      '+info',
      '+select',
      '+asking',
      '+cluster|slots',
    ];
    const commands = buildMinimalAclArgs('')
      .filter((permission) => permission.startsWith('+') && !connectionPermissions.includes(permission))
      .map((permission) => permission.slice(1));
    expect(commands).toContain('pexpireat');
    for (const command of commands) {
      await client.flushall();
      await client.call('ACL', 'SETUSER', 'toolcap', `-${command}`);
      const { scriptClient, store, decideCall, getLogText } = connectLimiter(url);
      await scriptClient.ready;
      expect(getLogText()).toContain(`does not permit the script to run ${command.toUpperCase()}"`);
      expect(store.isAvailable).toBe(false);
      expect(await decideCall()).toMatchObject({ degraded: true });
      expect(await client.dbsize()).toBe(0);

      await client.call('ACL', 'SETUSER', 'toolcap', `+${command}`);
      await waitUntil(() => store.isAvailable);
      expect(await decideCall()).toMatchObject(FIRST_DECISION);
      store.close();
    }
    expect(readDocPage('docs/operations.md')).toContain('`does not permit the script to run`');
  });

  test.each([
    ['full', ['CONFIG', 'SET', 'maxmemory', '1']],
    ['read-only', ['CONFIG', 'SET', 'min-replicas-to-write', '1']],
  ])('a %s Redis hides no denied command, and adds none', async (_, command) => {
    const { port, client } = await startTestRedis([...buildMinimalAclArgs('s3cret'), '-hset']);
    await client.call(...command);
    await expectFailure(connectLimiter(`redis://toolcap:s3cret@127.0.0.1:${port}`), 'to run HSET"');
  });

  test('a server without TIME is reported on connecting', async () => {
    const { url } = await startTestRedis(['--rename-command', 'TIME', '']);
    await expectFailure(connectLimiter(url), 'does not permit the script to run TIME"');
  });

  test('a key pattern that excludes the namespace is reported on connecting', async () => {
    const { port } = await startTestRedis(buildMinimalAclArgs('s3cret'));
    const url = `redis://toolcap:s3cret@127.0.0.1:${port}`;
    await expectFailure(connectLimiter(url, { namespace: 'other' }), 'NOPERM');
  });

  test('a command that is revoked later is named after the first failure', async () => {
    const { port, client } = await startTestRedis(buildMinimalAclArgs('s3cret'));
    const toolcap = connectLimiter(`redis://toolcap:s3cret@127.0.0.1:${port}`);
    await toolcap.scriptClient.ready;
    await client.call('ACL', 'SETUSER', 'toolcap', '-set');
    await expectFailure(toolcap, 'to run SET"');
  });

  test.each([
    ['TOOLCAP_REDIS_PASSWORD_FILE', (url) => url, (_, password) => password],
    ['TOOLCAP_REDIS_FILE', () => '', (url, password) => url.replace('//', `//:${password}@`)],
  ])('a password that is rotated in %s is used on the next connection', async (variable, getFlag, format) => {
    const { url, client } = await startTestRedis(['--requirepass', 'old'], {
      clientOptions: { password: 'old' },
    });
    const path = writeTempFile('secret', format(url, 'old'));
    const replica = await stopAfterTest(startReplica({ redis: getFlag(url), env: { [variable]: path } }));
    await replica.waitForRecovery();
    await client.config('SET', 'requirepass', 'new');
    rmSync(path);
    await client.call('CLIENT', 'KILL', 'TYPE', 'normal');
    await waitUntil(() => /cannot reread the Redis credentials.*WRONGPASS/s.test(replica.output.stderr));
    writeFileSync(path, format(url, 'new'));
    await replica.waitForRecovery();
  });

  test('logged errors never include the arguments of a command', async () => {
    const { port } = await startTestRedis(['--rename-command', 'EVALSHA', '']);
    const toolcap = connectLimiter(`redis://default:s3cret@127.0.0.1:${port}`);
    await toolcap.scriptClient.ready;
    await toolcap.decideCall({ caller: 's3cret' });
    await expectFailure(toolcap, 'unknown command');
  });
});

describe('TLS', () => {
  const { ca, server, client } = createCertificates({ names: 'DNS:localhost' });
  const tls = readPemFiles({ ca, ...client });
  const buildTlsSettings = (port) => ({
    'tls-port': port,
    'tls-cert-file': server.cert,
    'tls-key-file': server.key,
    'tls-ca-cert-file': ca,
  });
  const formatFlags = (settings) =>
    Object.entries(settings).flatMap(([name, value]) => [`--${name}`, `${value}`]);
  async function startTlsRedis(extraSettings = {}, port = undefined) {
    port ??= await findFreePort();
    const redis = await startTestRedis(formatFlags({ ...buildTlsSettings(port), ...extraSettings }));
    return { ...redis, port };
  }

  test('the client and the server verify each other', async () => {
    const { port } = await startTlsRedis();
    const url = `rediss://localhost:${port}`;
    expect(await connectLimiter(url, { tls }).decideWhenReady()).toMatchObject(FIRST_DECISION);
    await expectFailure(connectLimiter(url, { tls: readPemFiles(client) }), 'self-signed certificate');
    await expectFailure(
      connectLimiter(`rediss://127.0.0.1:${port}`, { tls }),
      "does not match certificate's altnames",
    );
    await expectFailure(connectLimiter(url, { tls: readPemFiles({ ca }) }), 'Redis connection error');
  });

  test.each([
    ['Redis', (port) => `rediss://localhost:${port}`],
    ['a Sentinel', (port) => `rediss+sentinel://localhost:${port}/${MASTER_NAME}`],
    ['a Cluster node', (port) => `rediss+cluster://localhost:${port}`],
  ])('sends the host name to %s with SNI, for proxies that route by it', async (_, buildUrl) => {
    const listener = createServer(readPemFiles(server)).listen(0, '127.0.0.1');
    await once(listener, 'listening');
    connectLimiter(buildUrl(listener.address().port), { tls });
    const [socket] = await once(listener, 'secureConnection');
    socket.destroy();
    listener.close();
    expect(socket.servername).toBe('localhost');
  });

  test('connects through a Sentinel to a primary that is announced by IP address', async () => {
    const [redis, port] = [await startTlsRedis(), await findFreePort()];
    const lines = Object.entries({ ...buildTlsSettings(port), 'tls-replication': 'yes' }).map((pair) =>
      pair.join(' '),
    );
    await stopAfterTest(startSentinelProcess(redis.port, { settings: lines }));
    const url = `rediss+sentinel://localhost:${port}/${MASTER_NAME}`;
    expect(await connectLimiter(url, { tls }).decideWhenReady()).toMatchObject(FIRST_DECISION);
  });

  test('a rotated client certificate is used on the next connection', async () => {
    const { port } = await startTlsRedis();
    let credentials = { tls: readPemFiles({ ca }) };
    const rereadCredentials = () => credentials;
    const toolcap = connectLimiter(`rediss://localhost:${port}`, { ...credentials, rereadCredentials });
    await expectFailure(toolcap, 'Redis connection error');
    credentials = { tls };
    await waitUntil(async () => !(await toolcap.decideCall()).degraded);
  });

  test('connects to a Cluster', async () => {
    const port = await findFreeClusterPort();
    const cluster = { 'cluster-enabled': 'yes', 'tls-cluster': 'yes', 'cluster-announce-ip': '127.0.0.1' };
    const redis = await startTlsRedis(cluster, port);
    await redis.client.cluster(
      'ADDSLOTS',
      createArray(16384, (slot) => slot),
    );
    await waitUntil(async () => (await redis.client.cluster('INFO')).includes('cluster_state:ok'));
    expect(
      await connectLimiter(`rediss+cluster://localhost:${port}`, { tls }).decideWhenReady(),
    ).toMatchObject(FIRST_DECISION);
  });

  test.each([
    ['redis', tls, 'require a TLS URL'],
    ['rediss', { cert: tls.cert }, 'must be set together'],
    ['rediss', { ...tls, key: readPemFiles(server).key }, 'Invalid Redis TLS certificate or key'],
    ['rediss', { ca: tls.key }, 'contains no PEM certificate'],
  ])('invalid TLS settings throw immediately (%#)', (scheme, files, cause) => {
    expect(() => connectLimiter(`${scheme}://127.0.0.1:1`, { tls: files })).toThrow(cause);
  });
});

test('shard_by works on a sharded endpoint behind a single-node URL', async () => {
  const { url, client } = await startTestRedis(['--cluster-enabled', 'yes'], {
    port: await findFreeClusterPort(),
  });
  await client.cluster(
    'ADDSLOTS',
    createArray(16384, (slot) => slot),
  );
  await waitUntil(async () => (await client.cluster('INFO')).includes('cluster_state:ok'));
  const { scriptClient, decideCalls } = connectLimiter(url);
  await scriptClient.ready;
  const callers = createCallerPerShard();
  expect(await decideCalls(buildWriteCalls(callers))).toMatchObject(callers.map(() => FIRST_DECISION));
});

test('a rotated Sentinel password is used on the next connection', async () => {
  const redis = await startTestRedis();
  const { port } = await stopAfterTest(startSentinelProcess(redis.port, { password: 'new' }));
  let sentinelPassword = 'old';
  const toolcap = connectLimiter(`redis+sentinel://127.0.0.1:${port}/${MASTER_NAME}`, {
    rereadCredentials: () => ({ sentinelPassword }),
  });
  await expectFailure(toolcap, 'Sentinel connection error');
  sentinelPassword = 'new';
  await waitUntil(async () => !(await toolcap.decideCall()).degraded);
});

describe('a URL that does not match the topology is logged', () => {
  test('a Cluster URL for a single node', async () => {
    const { port } = await startTestRedis();
    await expectFailure(connectLimiter(`redis+cluster://127.0.0.1:${port}`), 'cluster support disabled');
  });

  test('a master name that is unknown to the Sentinels', async () => {
    const { port } = await stopAfterTest(startSentinelProcess((await startTestRedis()).port, {}));
    await expectFailure(
      connectLimiter(`redis+sentinel://127.0.0.1:${port}/misspelt`),
      'No such master with that name',
    );
  });
});

describe('on a Cluster', () => {
  let cluster;
  beforeAll(async () => (cluster = await startCluster()));
  afterAll(() => cluster.stop());

  test('the first calls after connecting are not degraded on any primary', async () => {
    const { scriptClient, decideCalls } = connectLimiter(
      `redis+cluster://127.0.0.1:${cluster.nodes[1].port}`,
    );
    await scriptClient.ready;
    for (const decision of await decideCalls(buildWriteCalls(createCallerPerShard())))
      expect(decision).toMatchObject(FIRST_DECISION);
  });

  test('without shard_by, one primary holds all keys', async () => {
    const rules =
      'rules: [{ name: own, limit: 5, window: 1h }, { name: shared, per: [], limit: 10, window: 1h }]';
    const { scriptClient, decideCalls } = connectLimiter(cluster.url, { rules, namespace: 'whole' });
    await scriptClient.ready;
    const decisions = await decideCalls(buildWriteCalls(createArray(24, (i) => `{${i}}`)));
    expect(decisions.map(({ allowed }) => allowed)).toEqual(createArray(24, (i) => i < 10));
    const keys = await Promise.all(cluster.nodes.map(({ client }) => client.keys('whole:*')));
    expect(keys.map(({ length }) => length).sort()).toEqual([0, 0, 11]);
  });

  test('a single-node URL logs a hint to use redis+cluster://', async () => {
    const { scriptClient, decideCalls, getLogText } = connectLimiter(cluster.nodes[0].url);
    await scriptClient.ready;
    await decideCalls(buildWriteCalls(createCallerPerShard()));
    expect(getLogText()).toContain('start its URL with redis+cluster://');
  });

  test('a command that one primary denies is named on connecting', async () => {
    const { client } = cluster.nodes[2];
    await client.call('ACL', 'SETUSER', 'default', '-hdel');
    try {
      const { scriptClient, getLogText } = connectLimiter(cluster.url);
      await scriptClient.ready;
      expect(getLogText()).toContain('to run HDEL"');
    } finally {
      await client.call('ACL', 'SETUSER', 'default', '+hdel');
    }
  });

  test('a later eviction policy change on one primary is reported', async () => {
    const { evictionReports } = connectLimiter(cluster.url);
    await waitUntil(() => evictionReports.length >= 3);
    expect(evictionReports.at(-1)).toEqual({ mayEvict: false, evictedKeys: 0 });
    await cluster.nodes[2].client.config('SET', 'maxmemory-policy', 'allkeys-lru');
    await waitUntil(() => evictionReports.at(-1).mayEvict);
    expect(evictionReports.at(-1)).toEqual({ mayEvict: true, evictedKeys: 0 });
  });
});
