// The only module that imports prom-client. prom-client validates labels on every `inc` and `observe`, so
// the hot path updates plain numbers instead, and the collectors registered here read them on each scrape.
import { AggregatorRegistry, collectDefaultMetrics, Registry, type Metric } from 'prom-client';
import type { Histogram } from './histogram';

export type Labels = Readonly<Record<string, string>>;

export interface Sample {
  labels: Labels;
  value: number;
  metricName?: string;
}

type SeriesCollector<Value> = () => Iterable<readonly [Labels, Value]>;

/** How the values of several workers are combined. */
type Aggregator = 'sum' | 'min' | 'max';

interface MetricFamily {
  name: string;
  help: string;
  type: string;
  aggregator: string;
  values: Sample[];
}
export type MetricsSnapshot = MetricFamily[];

/** A metric that prom-client would omit, such as the start time, has the value of the first snapshot. */
const aggregateSnapshots = (snapshots: readonly MetricsSnapshot[]): Registry =>
  AggregatorRegistry.aggregate(
    snapshots.map((snapshot) =>
      snapshot.map((family) => (family.aggregator === 'omit' ? { ...family, aggregator: 'first' } : family)),
    ),
  );

export const mergeSnapshots = (snapshots: readonly MetricsSnapshot[]): MetricsSnapshot =>
  aggregateSnapshots(snapshots).getMetricsAsArray() as unknown as MetricsSnapshot;

export const renderSnapshots = (snapshots: readonly MetricsSnapshot[]): Promise<string> =>
  aggregateSnapshots(snapshots).metrics();

export class MetricRegistry {
  private readonly promRegistry = new Registry();
  readonly contentType: string = this.promRegistry.contentType;

  constructor() {
    collectDefaultMetrics({ register: this.promRegistry, eventLoopMonitoringPrecision: 50 });
  }

  registerScalar(
    type: 'counter' | 'gauge',
    name: string,
    help: string,
    collectSeries: SeriesCollector<number>,
    aggregator: Aggregator = 'sum',
  ): void {
    this.registerMetric({ type, name, help, aggregator }, () =>
      Array.from(collectSeries(), ([labels, value]) => ({ labels, value })),
    );
  }

  /** The gauge has no sample while `getValue` returns undefined. */
  registerGauge(
    name: string,
    help: string,
    getValue: () => number | boolean | undefined,
    aggregator?: Aggregator,
  ): void {
    const collectSeries: SeriesCollector<number> = () => {
      const value = getValue();
      return value === undefined ? [] : [[{}, Number(value)]];
    };
    this.registerScalar('gauge', name, help, collectSeries, aggregator);
  }

  registerHistogram(name: string, help: string, collectSeries: SeriesCollector<Histogram>): void {
    this.registerMetric({ type: 'histogram', name, help, aggregator: 'sum' }, () =>
      [...collectSeries()].flatMap(([labels, histogram]) => histogram.collectSamples(name, labels)),
    );
  }

  renderMetrics(): Promise<string> {
    return this.promRegistry.metrics();
  }

  async collectSnapshot(): Promise<MetricsSnapshot> {
    return (await this.promRegistry.getMetricsAsJSON()) as unknown as MetricsSnapshot;
  }

  private registerMetric(family: Omit<MetricFamily, 'values'>, collectSamples: () => Sample[]): void {
    const metric = { ...family, get: () => ({ ...family, values: collectSamples() }) };
    this.promRegistry.registerMetric(metric as unknown as Metric);
  }
}
