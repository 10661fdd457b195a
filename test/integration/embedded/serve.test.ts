import { chmodSync, existsSync, readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { execFileAsync } from '../../support/child-process';
import { createTempDirectory, findFreePort } from '../../support/temp-resources';
import { REPO_ROOT, startToolcap, TOOLCAP_BIN, writeRulesFile } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';
import { openJournalingLimiter } from './durable-files';

const buildRules = (fields = {}) => ({
  rules: [{ name: 'pay', kind: 'write', limit: 3, window: '30d', ...fields }],
});
const testOnLinux = process.platform === 'linux' ? test : test.skip;

let stateDirectory, servers;
beforeEach(() => {
  stateDirectory = createTempDirectory();
  servers = [];
});
afterEach(() => Promise.all(servers.map((server) => server.stop('SIGKILL'))));

async function startServer(options = {}) {
  const defaults = { rules: buildRules(), redis: 'embedded', env: { TOOLCAP_STATE_DIR: stateDirectory } };
  const server = await startToolcap({ ...defaults, ...options });
  servers.push(server);
  return server;
}

async function decideCalls(server, calls) {
  const response = await fetch(`http://${server.http}/v1/should-allow-batch`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: JSON.stringify({ requests: calls.map((call) => ({ caller: 'alice', tool: 't', ...call })) }),
  });
  return (await response.json()).results.map((result) => result.response);
}
const decideCall = async (server, call = {}) => (await decideCalls(server, [call]))[0];

test('usage survives SIGTERM, SIGKILL and a rename of its rule', async () => {
  for (const [name, signal, expectedDecision] of [
    ['pay', 'SIGTERM', { allowed: true, remaining: 1 }],
    ['pay', 'SIGKILL', { allowed: true, remaining: 0 }],
    ['renamed', 'SIGKILL', { allowed: false, degraded: false }],
  ]) {
    const server = await startServer({ rules: buildRules({ name, limit: 2 }) });
    expect(await decideCall(server)).toMatchObject(expectedDecision);
    expect(await server.stop(signal)).toBe(signal === 'SIGTERM' ? 0 : null);
  }
});

test('--redis memory writes no files', async () => {
  expect(await decideCall(await startServer({ redis: 'memory' }))).toMatchObject({ remaining: 2 });
  expect(readdirSync(stateDirectory)).toEqual([]);
});

testOnLinux('by default, each namespace has an owner-only directory in XDG_STATE_HOME', async () => {
  const env = { TOOLCAP_STATE_DIR: '', XDG_STATE_HOME: stateDirectory };
  for (const namespace of ['a', '..']) {
    const server = await startServer({ env, args: ['--namespace', namespace] });
    expect(await decideCall(server)).toMatchObject({ remaining: 2 });
  }
  expect(readdirSync(join(stateDirectory, 'toolcap')).sort()).toEqual(['%2e%2e', 'a']);
  const paths = readdirSync(stateDirectory, { recursive: true });
  expect(paths.filter((path) => statSync(join(stateDirectory, path)).mode & 0o077)).toEqual([]);
});

test('servers that start, share a limit and are killed under load lose no charge', async () => {
  const limit = 1_000_000;
  const rules = buildRules({ algorithm: 'fixed_window', window: '1mo', limit });
  const remainingValues = [];
  let isRunning = true;
  async function sendCalls(server) {
    while (isRunning) remainingValues.push((await decideCall(server)).remaining);
  }
  async function waitForCalls() {
    const callCount = remainingValues.length + 200;
    await waitUntil(() => remainingValues.length >= callCount);
  }

  // Both servers try to create the files.
  const [runningServer, killedServer] = await Promise.all([startServer({ rules }), startServer({ rules })]);
  const loads = [sendCalls(runningServer), sendCalls(killedServer).catch(() => {})];
  await waitForCalls();
  await killedServer.stop('SIGKILL');
  loads.push(sendCalls(await startServer({ rules })));
  await waitForCalls();
  isRunning = false;
  await Promise.all(loads);

  expect(new Set(remainingValues).size).toBe(remainingValues.length);
  // The killed server may have charged one call without responding.
  const { remaining } = await decideCall(runningServer, { cost: 0 });
  expect([0, 1]).toContain(limit - remaining - remainingValues.length);
});

test('a process that has missed trimmed journal entries reloads the checkpoint', async () => {
  const server = await startServer();
  const directory = join(stateDirectory, 'toolcap');
  // This limiter reads the journal only when it decides a call.
  const limiter = await openJournalingLimiter(directory, buildRules());
  const decideLocally = async () => (await limiter.decide([{ caller: 'alice', tool: 't' }]))[0].response;
  expect(await decideLocally()).toMatchObject({ remaining: 2 });
  expect(await decideCall(server)).toMatchObject({ remaining: 1 });
  await server.stop();
  const trimScript = `
    const { Journal } = require('./dist/server/store/embedded/durable/journal');
    const journal = new Journal(process.argv[1]);
    const { file } = journal;
    journal.trimEntries(file.runTransaction(() => file.readSequence() + file.getEntryCount()));
    process.exit();`;
  await execFileAsync(process.execPath, ['-e', trimScript, directory], { cwd: REPO_ROOT });
  expect(await decideLocally()).toMatchObject({ allowed: true, remaining: 0 });
  limiter.store.close();
});

testOnLinux('a read-only state directory is a startup error', async () => {
  chmodSync(stateDirectory, 0o500);
  const rulesPath = writeRulesFile(buildRules());
  const [program, ...args] = [
    // Root ignores permissions unless it drops this capability.
    ...(process.getuid() === 0 ? ['setpriv', '--bounding-set=-dac_override'] : []),
    ...[process.execPath, TOOLCAP_BIN, 'serve', '--redis', 'embedded', '--rules', rulesPath],
    ...['--state-dir', stateDirectory, '--grpc', '127.0.0.1:0', '--http', 'off', '--metrics', 'off'],
  ];
  await expect(execFileAsync(program, args, { timeout: 50_000 })).rejects.toMatchObject({
    code: 2,
    stderr: expect.stringContaining(`cannot use the embedded store in ${stateDirectory}/toolcap: EACCES`),
  });
});

testOnLinux('while writes fail, calls are refused and not charged, and the store then recovers', async () => {
  const server = await startServer({ rules: buildRules({ kind: 'read' }) });
  await decideCall(server, { cost: 3 });
  // A file size limit fails writes as a full disk does, and needs no privileges.
  const setFileSizeLimit = (limit) =>
    execFileAsync('prlimit', [`--pid=${server.process.pid}`, `--fsize=${limit}:`]);
  await setFileSizeLimit(statSync(join(stateDirectory, 'toolcap/journal.mdb')).size);
  let calls;
  let batchIndex = 0;
  await waitUntil(async () => {
    calls = Array.from({ length: 100 }, (_, i) => ({ caller: `${batchIndex}-${i}` }));
    batchIndex++;
    return (await decideCalls(server, calls))[0].degraded;
  });
  await setFileSizeLimit(0);

  expect(await decideCall(server)).toMatchObject({ allowed: false, degraded: true });
  expect(await server.getMetric('toolcap_store_up')).toBe(0);
  await waitUntil(() => server.getLogs().some(({ cause }) => /embedded store in .*EFBIG/.test(cause)));

  await setFileSizeLimit('unlimited');
  await waitUntil(() => server.getMetric('toolcap_store_up'));
  expect(await decideCall(server)).toMatchObject({ allowed: false, degraded: false });
  expect(await decideCall(server, calls[0])).toMatchObject({ allowed: true, remaining: 2 });
});

testOnLinux('a killed checkpointer is restarted, and exits when its server is killed', async () => {
  const server = await startServer();
  const { pid } = server.process;
  const getCheckpointerPid = () => Number(readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8'));
  await decideCall(server);
  const firstPid = getCheckpointerPid();
  expect(firstPid).toBeGreaterThan(0);
  process.kill(firstPid, 'SIGKILL');
  await waitUntil(() => server.getLogs().some(({ msg }) => msg === 'the store is available again'));
  expect(await decideCall(server)).toMatchObject({ remaining: 1 });

  const secondPid = getCheckpointerPid();
  await server.stop('SIGKILL');
  // A process that has exited has no executable, even before it is reaped.
  await waitUntil(() => !existsSync(`/proc/${secondPid}/exe`));
});

test.each([
  ['embedded', async () => 'embedded'],
  ['embedded', async () => 'memory'],
  ['fallback', async () => `redis://127.0.0.1:${await findFreePort()}`],
])('a full %s store is reported by one log line and a metric (%#)', async (store, getUrl) => {
  const server = await startServer({
    rules: buildRules({ kind: 'read' }),
    redis: await getUrl(),
    args: ['--embedded-max-keys', '20'],
  });
  const series = `toolcap_store_rejected_keys_total{store="${store}"}`;
  expect(await server.getMetric(series)).toBe(0);
  const decisions = [];
  for (let i = 0; i < 30; i++) decisions.push(await decideCall(server, { caller: `c${i}`, requestId: 'id' }));
  expect([decisions[0].allowed, decisions[29].allowed]).toEqual([true, false]);
  expect(await server.getMetric(series)).toBeGreaterThan(0);
  await server.stop();
  expect(server.getLogs().filter(({ msg }) => msg.includes('is full'))).toMatchObject([
    {
      msg: expect.stringContaining(`the ${store} store`),
      cause: expect.stringContaining('--embedded-max-keys is 20'),
    },
  ]);
});
