import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { createClient } from '../../../clients/typescript';
import { createCertificates } from '../../support/certificates';
import { execFileAsync } from '../../support/child-process';
import { startRedis } from '../../support/redis';
import { createTempDirectory } from '../../support/temp-resources';
import { runToolcap, startToolcap } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';
import { readCodeBlocks } from '../../support/docs';
import { writeUserProgram } from '../../support/user-program';

const LIMIT = 1_000_000_000;
const rules = `rules: [{ name: all, algorithm: fixed_window, align: first_call, limit: ${LIMIT}, window: 1h }]`;
const call = { caller: 'caller', tool: 'tool' };

let cleanups = [];
afterEach(async () => {
  for (const cleanup of cleanups.reverse()) await cleanup();
  cleanups = [];
});

async function startServer(options = {}) {
  const server = await startToolcap({ rules, ...options });
  cleanups.push(() => server.stop());
  return server;
}

function createTestClient(options) {
  const client = createClient({ timeoutMs: 20_000, ...options });
  cleanups.push(() => client.close());
  return client;
}

test('the documented example runs as ESM over a Unix socket; a CommonJS program loads no server code and exits without close()', async () => {
  const address = `unix:${join(createTempDirectory(), 'toolcap.sock')}`;
  await startServer({ args: ['--grpc', address] });
  const runProgram = async (program) =>
    (await execFileAsync(process.execPath, [program], { env: { TOOLCAP_ADDRESS: address } })).stdout;

  expect(await runProgram(writeUserProgram(readCodeBlocks('docs/clients.md', 'ts')[0]))).toBe(
    `Allowed: ${LIMIT - 1} remaining\n`,
  );

  const programWithoutClose = `
    require('toolcap/mcp');
    const client = require('toolcap/client').createClient({ address: process.env.TOOLCAP_ADDRESS, timeoutMs: 1e6 });
    client.run(${JSON.stringify(call)}, () => Object.keys(require.cache)).then(({ value }) => console.log(value.join()));`;
  const loadedModules = await runProgram(writeUserProgram(programWithoutClose, 'program.cjs'));
  expect(loadedModules).toMatch('dist/clients/typescript/client.js');
  expect(loadedModules).not.toMatch(/dist\/server|ioredis|modelcontextprotocol/);
});

test.each([
  ['IP:127.0.0.1', true],
  ['DNS:localhost,IP:127.0.0.2', false],
])('over TLS to an IP address, a certificate for %s is trusted: %s', async (names, isTrusted) => {
  const { ca, server } = createCertificates({ names });
  const tlsServer = await startToolcap({ rules, args: ['--tls-cert', server.cert, '--tls-key', server.key] });
  const { code, stderr } = await runToolcap(['ask', 'a', 'b', '--address', tlsServer.grpc, '--tls-ca', ca]);
  await tlsServer.stop();
  expect([code, stderr === '']).toEqual([isTrusted ? 0 : 2, isTrusted]);
});

test('mutual TLS works from the client and from `ask`, and fails with incomplete or wrong TLS options', async () => {
  const files = createCertificates({ names: 'DNS:limiter.test' });
  const { grpc: address } = await startServer({
    args: ['--tls-cert', files.server.cert, '--tls-key', files.server.key, '--tls-client-ca', files.ca],
  });
  const [ca, cert, key] = [files.ca, files.client.cert, files.client.key].map((path) =>
    readFileSync(path, 'utf8'),
  );
  const serverName = 'limiter.test';
  const isAllowedWithTls = async (tls) =>
    (await createTestClient({ address, tls }).shouldAllow(call)).allowed;

  expect(await isAllowedWithTls({ ca, cert, key, serverName })).toBe(true);
  expect(await isAllowedWithTls({ ca, serverName })).toBe(false);
  expect(await isAllowedWithTls({ cert, key, serverName })).toBe(false);
  expect(await isAllowedWithTls({ ca, cert, key, serverName: 'other.test' })).toBe(false);
  expect(await isAllowedWithTls(false)).toBe(false);

  const tls = ['--tls-ca', files.ca, '--tls-cert', files.client.cert, '--tls-key', files.client.key];
  const askResult = await runToolcap([
    'ask',
    'a',
    'b',
    '--address',
    address,
    ...tls,
    '--tls-server-name',
    serverName,
  ]);
  expect(askResult).toMatchObject({ code: 0, stderr: '' });
});

test('across a restart under load, Redis counts exactly the calls that were allowed', async () => {
  const redis = await startRedis();
  cleanups.push(() => redis.stop());
  const firstServer = await startServer({ redis: redis.url });
  const client = createTestClient({ address: firstServer.grpc });
  await waitUntil(async () => (await client.shouldAllow({ ...call, dryRun: true })).allowed);

  let [allowedCount, isRunning] = [0, true];
  const workers = Array.from({ length: 300 }, async () => {
    while (isRunning) if ((await client.waitUntilAllowed(call)).allowed) allowedCount++;
  });
  try {
    await waitUntil(() => allowedCount > 2000);
    expect(await firstServer.stop()).toBe(0);
    await startServer({ redis: redis.url, args: ['--grpc', firstServer.grpc] });
    const countBeforeRestart = allowedCount;
    await waitUntil(() => allowedCount > countBeforeRestart + 2000);
  } finally {
    isRunning = false;
    await Promise.all(workers);
  }
  expect((await client.shouldAllow({ ...call, dryRun: true })).remaining).toBe(LIMIT - allowedCount);
});
