import { setTimeout as sleep } from 'node:timers/promises';
import { formatMarkdownTable, formatNumber } from '../report';
import { computeMedian } from '../statistics';

const SAMPLE_INTERVAL_MS = 5000;
const PERIOD_COUNT = 5;
/** In a shorter run, the heap is still filling with compiled code and caches at the end of the second period. */
export const MIN_MEMORY_CHECK_SECONDS = 600;

/** The minimum of the heap approximates its live size. `maxGrowth` applies from the second period to the last. */
const GAUGES = [
  {
    name: 'heap MB',
    series: 'nodejs_heap_space_size_used_bytes{space="old"}',
    unit: 2 ** 20,
    summarize: (values) => Math.min(...values),
    maxGrowth: 3,
  },
  {
    name: 'MB',
    series: 'process_resident_memory_bytes',
    unit: 2 ** 20,
    summarize: computeMedian,
    maxGrowth: 15,
  },
  { name: 'open files', series: 'process_open_fds', unit: 1, summarize: computeMedian, maxGrowth: 20 },
];

/** Returns a row for each replica and gauge, with its value in each period until `endTimeMs`. */
export async function sampleMemory(replicas, endTimeMs) {
  const rows = replicas.flatMap((replica, index) =>
    GAUGES.map((gauge) => ({ ...gauge, name: `replica ${index + 1} ${gauge.name}`, replica, samples: [] })),
  );
  while (performance.now() < endTimeMs) {
    for (const { replica, series, unit, samples } of rows)
      samples.push((await replica.getMetric(series)) / unit);
    await sleep(SAMPLE_INTERVAL_MS);
  }
  return rows.map(({ name, maxGrowth, summarize, samples }) => {
    const getOffset = (period) => Math.round((period * samples.length) / PERIOD_COUNT);
    const values = Array.from({ length: PERIOD_COUNT }, (_, period) =>
      summarize(samples.slice(getOffset(period), getOffset(period + 1))),
    );
    return { name, maxGrowth, values };
  });
}

export const findMemoryErrors = (rows) =>
  rows
    .filter(({ values, maxGrowth }) => !(values.at(-1) - values[1] <= maxGrowth))
    .map(
      ({ name, values, maxGrowth }) =>
        `${name} grew from ${values[1]} to ${values.at(-1)}, by over ${maxGrowth}`,
    );

export const formatMemoryTable = (rows) =>
  formatMarkdownTable(
    ['Period', ...rows[0].values.map((_, index) => `${index + 1}`)],
    rows.map(({ name, values }) => [name, ...values.map((value) => formatNumber(value, 1))]),
  );
