import type { Labels, MetricRegistry } from '../observability/metrics/metric-registry';
import type { RuleSet } from '../rules/types';
import type { AlertData } from '../store/alerts/outbox';

/** The metrics of threshold events and their delivery. docs/metrics.md is the reference. */
export class AlertMetrics {
  readonly attemptCounts = { success: 0, failure: 0 };
  /** By shard. */
  readonly pendingCounts = new Map<number | undefined, number>();
  droppedCount = 0;
  /** By rule name, then by threshold. */
  private readonly eventCounts = new Map<string, Map<number, number>>();

  constructor(registry: MetricRegistry, getRules: () => RuleSet, hasWebhook: boolean) {
    registry.registerScalar(
      'counter',
      'toolcap_threshold_events_total',
      'Threshold events, by rule and percent. One replica counts each event.',
      () => this.collectEventCounts(getRules()),
    );
    if (hasWebhook) this.registerWebhookMetrics(registry);
  }

  recordEvent({ rule, threshold }: AlertData): void {
    this.addToCount(rule, threshold, 1);
  }

  private addToCount(rule: string, threshold: number, amount: number): void {
    const counts = this.eventCounts.get(rule) ?? new Map<number, number>();
    this.eventCounts.set(rule, counts.set(threshold, (counts.get(threshold) ?? 0) + amount));
  }

  private *collectEventCounts({ rules }: RuleSet): Iterable<[Labels, number]> {
    // A series starts at 0, so that `increase` includes its first event.
    for (const { name, quota } of rules)
      for (const threshold of quota.alert?.thresholds ?? []) this.addToCount(name, threshold, 0);
    for (const [rule, counts] of this.eventCounts)
      for (const [threshold, count] of counts) yield [{ rule, threshold: String(threshold) }, count];
  }

  private registerWebhookMetrics(registry: MetricRegistry): void {
    registry.registerScalar(
      'counter',
      'toolcap_webhook_attempts_total',
      'Webhook requests, by outcome.',
      () => Object.entries(this.attemptCounts).map(([outcome, count]) => [{ outcome }, count]),
    );
    registry.registerGauge(
      'toolcap_webhook_pending_events',
      'Undelivered threshold events of all replicas.',
      () => [...this.pendingCounts.values()].reduce((sum, count) => sum + count, 0),
      'max',
    );
    registry.registerScalar(
      'counter',
      'toolcap_webhook_dropped_events_total',
      'Threshold events that expired or were overwritten before their delivery.',
      () => [[{}, this.droppedCount]],
    );
  }
}
