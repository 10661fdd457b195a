import type { MetricRegistry } from '../../observability/metrics/metric-registry';
import { addSpend, createEmptySpend, type SpendCounts } from '../../store/tables/spend-table';
import { ModelQuota, OTHER_MODEL, type SpendSubject } from './model-quota';

/** A listed model always has its own series, because the lists are finite. */
const MAX_UNLISTED_SERIES_COUNT = 200;

export class SpendMetrics {
  private readonly seriesByKey = new Map<string, { labels: Record<string, string>; counts: SpendCounts }>();
  private readonly quota = new ModelQuota();
  private unlistedSeriesCount = 0;

  constructor(registry: MetricRegistry) {
    const listSeries = () => [...this.seriesByKey.values()];
    registry.registerScalar('counter', 'toolcap_proxy_tokens_total', 'Settled LLM tokens.', () =>
      listSeries().flatMap(({ labels, counts }) => [
        [{ ...labels, direction: 'input' }, counts.inputTokens] as const,
        [{ ...labels, direction: 'output' }, counts.outputTokens] as const,
      ]),
    );
    registry.registerScalar(
      'counter',
      'toolcap_proxy_spend_usd_total',
      'Settled LLM spend in US dollars.',
      () => listSeries().map(({ labels, counts }) => [labels, counts.usdMicros / 1e6]),
    );
  }

  recordSpend(route: string, subject: SpendSubject, counts: SpendCounts): void {
    const { seriesByKey } = this;
    const hasLabel = seriesByKey.has(`${route} ${subject.model}`) || this.admitSeries(subject);
    const labels = { route, model: hasLabel ? subject.model : OTHER_MODEL };
    const key = `${route} ${labels.model}`;
    if (!seriesByKey.has(key)) seriesByKey.set(key, { labels, counts: createEmptySpend() });
    addSpend(seriesByKey.get(key)!.counts, counts);
  }

  private admitSeries(subject: SpendSubject): boolean {
    if (subject.source !== 'unlisted') return true;
    if (this.unlistedSeriesCount >= MAX_UNLISTED_SERIES_COUNT || !this.quota.admitModel(subject))
      return false;
    this.unlistedSeriesCount++;
    return true;
  }
}
