// Two replicas with a shared Redis, the upstreams and a webhook receiver, all on loopback.
import { createAdminClient, createClient } from '../../../clients/typescript';
import { startReceiver, WEBHOOK_SECRET } from '../../support/alerts';
import { startProxy } from '../../support/fault-proxy';
import { startRedis } from '../../support/redis';
import { createTempDirectory } from '../../support/temp-resources';
import { startToolcap } from '../../support/toolcap';
import { registerResource } from '../resources';
import { buildRules } from './rules';
import { startUpstreams } from './upstreams';

const ADMIN_TOKEN = 'the-admin-token';

async function startReplica(redisUrl, upstreams, receiver) {
  const server = await startToolcap({
    rules: buildRules(upstreams),
    redis: redisUrl,
    env: { TOOLCAP_ADMIN_TOKEN: ADMIN_TOKEN, TOOLCAP_WEBHOOK_SECRET: WEBHOOK_SECRET },
    args: ['--store-timeout', '100ms', '--webhook-url', receiver.url],
  });
  registerResource(server);
  const client = createClient({ address: server.grpc, timeoutMs: 10_000 });
  const admin = createAdminClient({ address: server.grpc, token: ADMIN_TOKEN });
  registerResource({ stop: () => Promise.all([client.close(), admin.close()]) });
  return { ...server, client, admin };
}

export async function startDeployment() {
  // Without background syncs, Redis always writes its append-only file before it replies,
  // so SIGKILL loses no confirmed charge.
  const args = ['--appendonly', 'yes', '--appendfsync', 'no', '--dir', createTempDirectory()];
  let redis = await startRedis({ args });
  registerResource({ stop: () => redis.stop() });
  const redisProxy = registerResource(await startProxy(redis.port));
  const upstreams = registerResource(await startUpstreams());
  const receiver = registerResource(await startReceiver());
  const replicas = [
    await startReplica(redisProxy.url, upstreams, receiver),
    await startReplica(redisProxy.url, upstreams, receiver),
  ];
  return {
    redisProxy,
    upstreams,
    receiver,
    replicas,
    lastReloadMs: -Infinity,
    getRedis: () => redis,
    restartRedis: async () => void (redis = await startRedis({ port: redis.port, args })),
  };
}
