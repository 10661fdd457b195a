// Starts and stops the components that decide calls. With `--workers`, each worker has its own.
import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import { SubjectMover } from '../admin/subject-mover';
import { ActivityTracker } from '../console/activity-tracker';
import { SharedActivity } from '../console/shared-activity';
import type { Ledger } from '../limiter/write-back-ledger';
import { openDecisionLog } from '../observability/decision-log/decision-log';
import type { LineSink } from '../observability/decision-log/line-writer';
import { createResetLogger, createStorageLimitLogger } from '../observability/logger';
import type { MetricRegistry } from '../observability/metrics/metric-registry';
import { Metrics } from '../observability/metrics/metrics';
import { loadTracing } from '../observability/tracing/load-tracing';
import type { RuleSet } from '../rules/types';
import type { SharedEngineClient } from '../store/embedded/remote-store';
import { createAccessControl } from './access-control';
import { AlertLoader, createWebhookSender } from './alert-loader';
import { openLimiter } from './limiter-setup';
import { startDecisionListeners } from './listeners';
import { ProxyLoader } from './proxy-loader';
import type { ServiceConfig } from './config';
import { DRAIN_TIMEOUT_MS } from './defaults';
import { formatWelcomeMessage } from './welcome';

/** Extra time after DRAIN_TIMEOUT_MS to flush the decision log and the spans. */
const FLUSH_GRACE_MS = 1000;
/** Bounds the delay that an unreachable OTLP receiver adds to a shutdown. */
const SPAN_FLUSH_TIMEOUT_MS = 3000;

export interface ServiceDescription {
  /** The bound address of each listener, by flag name. */
  addresses: Record<string, string | undefined>;
  welcomeMessage: string;
}

export interface Service {
  description: ServiceDescription;
  /** If it rejects, the previous rules remain active. */
  applyRules(rules: RuleSet): Promise<void>;
  reopenDecisionLog(): void;
  /** For the console. `message` is undefined after a successful reload. */
  setRulesError(message: string | undefined): void;
  /** Drains the listeners, flushes the decision log and closes the store. */
  stop(): Promise<void>;
}

/** What a worker gets from the primary. */
interface SharedResources {
  randomAdminToken: string;
  lineSink: LineSink;
  engine: SharedEngineClient;
  ledger: Ledger;
  workerIndex: number;
}

export async function startService(
  config: ServiceConfig,
  log: Logger,
  rules: RuleSet,
  registry: MetricRegistry,
  shared?: SharedResources,
): Promise<Service> {
  const accessControl = createAccessControl(config, log, shared?.randomAdminToken);
  const webhookSender = await createWebhookSender(config);
  const metrics = new Metrics(registry);
  (await metrics.decisions.prepareRules(rules))();
  const observers = [metrics.decisions.observeEvent, createResetLogger(log), createStorageLimitLogger(log)];

  const { decisionLog: path, decisionLogScope: scope } = config;
  const decisionLog = path
    ? openDecisionLog({
        path,
        scope,
        log,
        getRules: (): RuleSet => limiter.rules,
        onLinesDropped: metrics.onLogLinesDropped,
        sink: shared?.lineSink,
      })
    : undefined;
  if (decisionLog) observers.push(decisionLog.observeEvent);
  const tracker = accessControl.authenticators.admin && new ActivityTracker((): RuleSet => limiter.rules);
  if (tracker) observers.push(tracker.observeEvent);

  const tracing = await loadTracing(() => log);
  const { limiter, registerRules, closeLimiter } = await openLimiter(config, rules, {
    metrics,
    log,
    observers,
    tracing,
    sharedEngine: shared?.engine,
    sharedLedger: shared?.ledger,
    shouldScan: !shared?.workerIndex,
  });
  const subjectMover = shared?.workerIndex ? undefined : new SubjectMover(limiter, log);
  void subjectMover?.moveEntries();
  const alerts = new AlertLoader(limiter, webhookSender, registry, log);
  await alerts.prepareRules(rules);
  const proxy = new ProxyLoader({ config, accessControl, limiter, registry, log, tracing });
  (await proxy.prepareRules(rules))();

  const replicaName = `${hostname()} (pid ${shared ? process.ppid : process.pid})`;
  const activity = tracker && new SharedActivity(limiter.store, tracker, replicaName);
  const consoleRoutes = activity
    ? (await import('../console/routes.js')).createConsoleRoutes(limiter, activity)
    : [];
  const listeners = await startDecisionListeners(limiter, consoleRoutes, config, accessControl, log);
  const { grpc, http } = listeners;

  return {
    description: {
      addresses: { grpc: grpc?.address, http: http?.address, proxy: proxy.listener?.address },
      welcomeMessage: formatWelcomeMessage(listeners, accessControl),
    },
    async applyRules(newRules) {
      const activateProxy = await proxy.prepareRules(newRules);
      const activateMetrics = await metrics.decisions.prepareRules(newRules);
      await alerts.prepareRules(newRules);
      await registerRules(newRules);
      limiter.rules = newRules;
      void subjectMover?.moveEntries();
      activateProxy();
      activateMetrics();
    },
    reopenDecisionLog: () => decisionLog?.reopen(),
    setRulesError: (message) => activity?.setRulesError(message),
    async stop() {
      subjectMover?.stop();
      const drainTimeout = sleep(DRAIN_TIMEOUT_MS);
      await Promise.race([
        Promise.all([grpc?.drain(), http?.drain(), proxy.listener?.drain()]),
        drainTimeout,
      ]);
      const flushTimeout = drainTimeout.then(() => sleep(FLUSH_GRACE_MS));
      await Promise.all([
        Promise.race([decisionLog?.close(), flushTimeout]),
        Promise.race([tracing?.flushSpans(SPAN_FLUSH_TIMEOUT_MS), flushTimeout]),
        alerts.stopDispatch(),
        Promise.race([activity?.stopPublishing(), drainTimeout]),
      ]);
      closeLimiter();
    },
  };
}
