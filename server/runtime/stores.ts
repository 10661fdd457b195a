import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { EmbeddedStoreName, Metrics } from '../observability/metrics/metrics';
import { EmbeddedStore, type EmbeddedStoreOptions } from '../store/embedded/embedded-store';
import { BatchingStore } from '../store/embedded/batching-store';
import { resolveNamespaceDirectory } from '../store/embedded/durable/state-directory';
import { LazyStore } from '../store/embedded/lazy-store';
import { RemoteStore, type SharedEngineClient } from '../store/embedded/remote-store';
import { validateNamespace } from '../store/keys';
import { parseRedisUrl } from '../store/redis/url';
import { createThrottledLogger } from '../store/redis/throttled-logger';
import type { Store } from '../store/types';
import { readRedisCredentials } from './redis-credentials';
import { getStoreUrl } from './store-url';
import type { StoreConfig } from './config';

/**
 * How long startup waits for Redis. A healthy Redis connects within this time, so the first calls are not
 * degraded; an unreachable one delays startup no further.
 */
const INITIAL_CONNECT_TIMEOUT_MS = 1000;

interface Stores {
  store: Store;
  /** Serves `on_store_failure: local` while Redis is unavailable. */
  fallback?: LazyStore;
}

interface EngineOptions extends Pick<EmbeddedStoreOptions, 'persistEngine'> {
  sharedEngine?: SharedEngineClient;
}

async function createEmbeddedStore(
  name: EmbeddedStoreName,
  { embeddedMaxKeys: maxKeys }: StoreConfig,
  metrics: Metrics,
  log: Logger,
  { persistEngine, sharedEngine }: EngineOptions,
): Promise<Store> {
  const warn = createThrottledLogger(log);
  const message = `the ${name} store is full; calls that need a new key are degraded`;
  const details = { cause: `--embedded-max-keys is ${maxKeys}, of which a quarter is reserved for subjects` };
  const onKeysRejected = (keyCount: number) => {
    metrics.rejectedKeyCounts[name] += keyCount;
    warn(message, details);
  };
  const onBatch = name === 'fallback' ? undefined : metrics.onBatch;
  return new BatchingStore(
    sharedEngine
      ? await RemoteStore.create(sharedEngine, { onBatch, onKeysRejected })
      : await EmbeddedStore.create({ maxKeys, onBatch, onKeysRejected, persistEngine }),
  );
}

async function openDurableStore(config: StoreConfig, metrics: Metrics, log: Logger): Promise<Store> {
  validateNamespace(config.namespace);
  const directory = await resolveNamespaceDirectory(config.stateDir, config.namespace);
  // Loaded on demand, so that no other store needs lmdb's native module.
  const { DurableEngine } = await import('../store/embedded/durable/durable-engine.js');
  const store = await createEmbeddedStore('embedded', config, metrics, log, {
    persistEngine: (engine) => DurableEngine.open(engine, directory, log),
  });
  log.info({ directory }, 'opened the embedded store');
  return store;
}

/** With `sharedEngine`, the in-memory store and the fallback store keep their keys in that engine. */
export async function openStores(
  url: string,
  config: StoreConfig,
  metrics: Metrics,
  log: Logger,
  sharedEngine?: SharedEngineClient,
): Promise<Stores> {
  const { namespace, storeTimeout: timeoutMs } = config;
  const { onBatch } = metrics;
  if (url.toLowerCase() === 'embedded') return { store: await openDurableStore(config, metrics, log) };
  if (url.toLowerCase() === 'memory')
    return { store: await createEmbeddedStore('embedded', config, metrics, log, { sharedEngine }) };

  const target = parseRedisUrl(url);
  const credentials = readRedisCredentials(url, config);
  metrics.eviction = { mayEvict: undefined, evictedKeys: undefined };
  const fallback = new LazyStore(() =>
    createEmbeddedStore('fallback', config, metrics, log, { sharedEngine }),
  );
  // Loaded on demand, so that no other store needs ioredis.
  const { connectRedis } = await import('../store/redis/connect.js');
  const { RedisStore } = await import('../store/redis/redis-store.js');
  const scriptClient = connectRedis(target, {
    ...credentials,
    rereadCredentials: () => readRedisCredentials(getStoreUrl(config), config),
    namespace,
    timeoutMs,
    log,
    onEviction: (report) => (metrics.eviction = report),
  });
  const store = new RedisStore(scriptClient, { namespace, timeoutMs, log, onBatch });
  await Promise.race([scriptClient.ready, sleep(INITIAL_CONNECT_TIMEOUT_MS, null, { ref: false })]);
  return { store, fallback };
}
