// Records the responses of a real Envoy ratelimit binary, on loopback.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { startRedis } from '../../support/redis';
import { createTempDirectory, findFreePort } from '../../support/temp-resources';
import { waitUntil } from '../../support/wait';
import { createRlsClient } from './rls-client';
import { summarizeResponse } from './summarize-response';

const SAVE_COUNTERS =
  "redis.call('SELECT', 1) redis.call('FLUSHDB') redis.call('SELECT', 0) for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', key, key, 'DB', 1) end";

export async function startService(binaryPath, files, redisPort) {
  const root = createTempDirectory();
  mkdirSync(join(root, 'app/config'), { recursive: true });
  for (const { file, text } of files) writeFileSync(join(root, 'app/config', file), text);
  const env = {
    HOST: '127.0.0.1',
    DEBUG_HOST: '127.0.0.1',
    GRPC_HOST: '127.0.0.1',
    PORT: await findFreePort(),
    DEBUG_PORT: await findFreePort(),
    GRPC_PORT: await findFreePort(),
    USE_STATSD: false,
    DISABLE_STATS: true,
    RUNTIME_ROOT: root,
    RUNTIME_SUBDIRECTORY: 'app',
    RUNTIME_WATCH_ROOT: false,
    MERGE_DOMAIN_CONFIG: true,
    REDIS_SOCKET_TYPE: 'tcp',
    REDIS_URL: `127.0.0.1:${redisPort}`,
  };
  const child = spawn(binaryPath, { env, stdio: ['ignore', 'ignore', 'inherit'] });
  const exitEvent = once(child, 'exit');
  const client = createRlsClient(`127.0.0.1:${env.GRPC_PORT}`);
  return {
    ...client,
    grpc: `127.0.0.1:${env.GRPC_PORT}`,
    async stop() {
      client.close();
      child.kill('SIGKILL');
      await exitEvent;
    },
  };
}

const getSecond = () => Math.floor(Date.now() / 1000);

/** The service's key has a window's start but not its unit, so windows that start together would share a counter. */
const hasDistinctWindows = (second) =>
  new Set([1, 60, 3600, 86_400].map((length) => second - (second % length))).size === 4;

/** Repeats `requests` until all of them are within one second, which is then the time of the replay. */
async function recordRequests(service, redis, requests) {
  for (;;) {
    await waitUntil(() => hasDistinctWindows(getSecond()), 3_700_000);
    await redis.client.flushall();
    const second = getSecond();
    const summaries = [];
    for (const request of requests) {
      await redis.client.eval(SAVE_COUNTERS, 0);
      summaries.push(summarizeResponse(await service.sendRequest(request)));
      // toolcap does not charge a refused request.
      if (summaries.at(-1).startsWith('!')) await redis.client.swapdb(0, 1);
    }
    if (getSecond() === second && hasDistinctWindows(second))
      return { second, responses: summaries.join(' ') };
  }
}

export async function recordScenarios(binaryPath, scenarios) {
  const redis = await startRedis();
  const service = await startService(
    binaryPath,
    scenarios.flatMap(({ files }) => files),
    redis.port,
  );
  try {
    await service.waitUntilReady();
    const recordings = [];
    for (const { requests } of scenarios) recordings.push(await recordRequests(service, redis, requests));
    return recordings;
  } finally {
    await service.stop();
    await redis.stop();
  }
}
