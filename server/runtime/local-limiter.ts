// The limiter of the commands that take `--rules` in place of a server's address.
import { realpath } from 'node:fs/promises';
import { createLogger, createStorageLimitLogger } from '../observability/logger';
import { MetricRegistry } from '../observability/metrics/metric-registry';
import { Metrics } from '../observability/metrics/metrics';
import type { Tracing } from '../observability/tracing/tracing';
import { loadRules } from '../rules/load';
import { watchRules } from '../rules/watch';
import { DEFAULT_MAX_KEYS } from '../store/embedded/embedded-store';
import { computeDigest } from '../store/keys';
import { AlertLoader, createWebhookSender } from './alert-loader';
import type { StoreConfig } from './config';
import { openLimiter, type LimiterHandle } from './limiter-setup';
import { readSecret } from './secrets';

export type LocalConfig = Omit<StoreConfig, 'namespace' | 'embeddedMaxKeys'> & {
  namespace?: string;
  webhookUrl?: string;
};

interface LocalLimiterHandle extends Pick<LimiterHandle, 'limiter'> {
  readonly closeLimiter: () => Promise<void>;
}

/**
 * A namespace has one rule history, in which two unrelated files would be versions of each other.
 * The name is part of the stored format: see docs/format.md.
 */
export const buildFileNamespace = (realPath: string): string =>
  `file-${Buffer.from(computeDigest(realPath), 'base64url').toString('hex', 0, 8)}`;

/** Reloads the rules file until it is closed. Logs only warnings, errors and threshold events, to standard error. */
export async function openLocalLimiter(
  config: LocalConfig,
  { dispatchesAlerts = false, tracing }: { dispatchesAlerts?: boolean; tracing?: Tracing } = {},
): Promise<LocalLimiterHandle> {
  const log = createLogger('warn');
  const rules = await loadRules(config.rules);
  const redis = config.redis || (readSecret('TOOLCAP_REDIS') ?? 'embedded');
  const namespace = config.namespace || buildFileNamespace(await realpath(config.rules));
  const isRedis = !/^(embedded|memory)$/i.test(redis);
  const sender = await createWebhookSender(config);
  if (!config.namespace && isRedis) {
    log.warn({ namespace }, 'usage is shared only by this --rules path; set --namespace to share it further');
  }
  const { limiter, registerRules, closeLimiter } = await openLimiter(
    { ...config, redis, namespace, embeddedMaxKeys: DEFAULT_MAX_KEYS },
    rules,
    { metrics: new Metrics(new MetricRegistry()), log, observers: [createStorageLimitLogger(log)], tracing },
  );
  // One process logs and counts each event, so those of a shared namespace are left to its servers.
  const isShared = Boolean(config.namespace) && isRedis && !sender;
  const alerts =
    dispatchesAlerts && !isShared
      ? new AlertLoader(limiter, sender, new MetricRegistry(), log.child({}, { level: 'info' }))
      : undefined;
  await alerts?.prepareRules(rules);
  const watcher = watchRules(config.rules, rules, {
    async onReload(newRules) {
      await registerRules(newRules);
      await alerts?.prepareRules(newRules);
      limiter.rules = newRules;
    },
    onError: ({ message: cause }) =>
      log.error({ cause }, 'rules reload failed; the previous rules remain active'),
  });
  return {
    limiter,
    async closeLimiter() {
      watcher.stop();
      await alerts?.stopDispatch();
      closeLimiter();
    },
  };
}
