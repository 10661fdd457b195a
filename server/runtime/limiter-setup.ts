// Builds a limiter on its stores and its rule history, for `serve` and for the commands that need no server.
import type { Logger } from 'pino';
import type { Observer } from '../limiter/events';
import { Limiter } from '../limiter/limiter';
import type { Ledger } from '../limiter/write-back-ledger';
import type { Metrics } from '../observability/metrics/metrics';
import type { Tracing } from '../observability/tracing/tracing';
import type { RuleSet } from '../rules/types';
import type { SharedEngineClient } from '../store/embedded/remote-store';
import { RuleHistory } from '../store/history/rule-history';
import type { StoreConfig } from './config';
import { getStoreUrl } from './store-url';
import { openStores } from './stores';

interface LimiterDependencies {
  metrics: Metrics;
  log: Logger;
  observers: Observer[];
  tracing?: Tracing;
  sharedEngine?: SharedEngineClient;
  sharedLedger?: Ledger;
  /** False if another worker scans the store for usage to carry over. */
  shouldScan?: boolean;
}

export interface LimiterHandle {
  readonly limiter: Limiter;
  /** Call it before assigning `rules` to the limiter. If it rejects, the previous rules remain valid. */
  readonly registerRules: (rules: RuleSet) => Promise<void>;
  readonly closeLimiter: () => void;
}

export async function openLimiter(
  config: StoreConfig,
  rules: RuleSet,
  { metrics, log, observers, tracing, sharedEngine, sharedLedger, shouldScan }: LimiterDependencies,
): Promise<LimiterHandle> {
  const stores = await openStores(getStoreUrl(config), config, metrics, log, sharedEngine);
  const history = new RuleHistory(stores.store, log, shouldScan);
  const registerRules = async (newRules: RuleSet) => {
    // Opened in advance, so that the first call of an outage does not wait for it.
    if (newRules.rules.some((rule) => rule.onStoreFailure === 'local')) await stores.fallback?.openStore();
    await history.registerRules(newRules, config.rules);
  };
  await registerRules(rules);
  const store = history.wrapStore(stores.store);
  const fallback = stores.fallback && history.wrapStore(stores.fallback);
  metrics.isStoreAvailable = () => store.isAvailable;
  const options = { rules, store, fallback, sharedLedger, observers };
  const limiter = tracing ? await tracing.createLimiter(options) : new Limiter(options);
  await limiter.blockList.mirror.startPolling();
  return {
    limiter,
    registerRules,
    closeLimiter() {
      limiter.blockList.mirror.stopPolling();
      store.close();
    },
  };
}
