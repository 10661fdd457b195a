import { pino } from 'pino';
import { MetricRegistry } from '../../../server/observability/metrics/metric-registry';
import { getModelSource } from '../../../server/proxy/llm/model-name';
import { BundledPrices } from '../../../server/proxy/llm/prices';
import { SpendMetrics } from '../../../server/proxy/llm/spend-metrics';
import { SpendRecorder } from '../../../server/proxy/llm/spend-recorder';
import { DAY_MS } from '../../../server/rules/window';
import { SpendTable } from '../../../server/store/tables/spend-table';
import { createVirtualLimiter } from '../../support/virtual';

const COUNTS = { requestCount: 1, inputTokens: 1, outputTokens: 1, usdMicros: 1e6 };
const buildSubjects = (modelCount, getCaller, source = 'unlisted') =>
  Array.from({ length: modelCount }, (_, index) => ({
    caller: getCaller(index),
    model: `${source}-${index}`,
    source,
  }));
const REAL_SUBJECTS = [
  { caller: 'ada', model: 'gpt-4o', source: 'bundled' },
  { caller: 'ada', model: 'priced', source: 'file' },
  { caller: 'bob', model: 'self-hosted', source: 'unlisted' },
];

async function collectDollarsByModel(subjects) {
  const registry = new MetricRegistry();
  const metrics = new SpendMetrics(registry);
  for (const subject of subjects) metrics.recordSpend('/v1', subject, COUNTS);
  const series = (await registry.renderMetrics()).matchAll(
    /^toolcap_proxy_spend_usd_total.*model="(.*)"\} (.*)/gm,
  );
  return Object.fromEntries([...series].map(([, model, dollars]) => [model, Number(dollars)]));
}

test("one caller's unknown models hide no real model in the metrics, and no spend is lost", async () => {
  const dollars = await collectDollarsByModel([...buildSubjects(1000, () => 'ada'), ...REAL_SUBJECTS]);
  expect(Object.keys(dollars)).toHaveLength(14);
  expect(dollars).toMatchObject({ '(other)': 990, 'gpt-4o': 1, priced: 1, 'self-hosted': 1 });
});

test("many callers' unknown models hide no listed model in the metrics", async () => {
  const dollars = await collectDollarsByModel([...buildSubjects(250, String), ...REAL_SUBJECTS]);
  expect(Object.keys(dollars)).toHaveLength(203);
  expect(dollars).toMatchObject({ '(other)': 51, 'gpt-4o': 1, priced: 1 });
});

test("one caller's models take a bounded number of the spend report's rows each day", async () => {
  const { limiter, clock, close } = await createVirtualLimiter({
    rules: { rules: [{ name: 'a', limit: 1, window: '1h' }] },
  });
  const recorder = new SpendRecorder(limiter.store, pino({ enabled: false }));
  const subjects = [
    ...buildSubjects(1000, () => 'ada'),
    ...REAL_SUBJECTS,
    ...buildSubjects(60, () => 'ada', 'bundled'),
  ];
  for (const subject of subjects) recorder.recordSpend(subject, COUNTS);
  clock.now += DAY_MS;
  recorder.recordSpend({ caller: 'ada', model: 'next-day', source: 'unlisted' }, COUNTS);
  await recorder.flushRows();
  const requestCounts = {};
  for await (const { model, requestCount } of new SpendTable(limiter.store).listRows())
    requestCounts[model] = requestCount;
  close();
  expect(Object.keys(requestCounts)).toHaveLength(10 + 50 + 4);
  expect(requestCounts).toMatchObject({
    '(other)': 990 + 11,
    'gpt-4o': 1,
    priced: 1,
    'self-hosted': 1,
    'next-day': 1,
  });
});

test.each([
  ['gpt-4o', 'bundled'],
  ['claude-sonnet-4', 'bundled'],
  ['claude-sonnet-4-5-unknown', 'unlisted'],
  ['unknown', 'unlisted'],
  ['my-model', 'file'],
  ['in-a-rule', 'file'],
])('the source of %s is %s', async (model, expected) => {
  const route = { upstream: 'http://127.0.0.1:1', protocol: 'openai' };
  const prices = await new BundledPrices().findPrices(route, model, 'auto');
  const rules = { namedTools: new Set(['in-a-rule']), proxy: { pricesByModel: new Map([['My-Model', {}]]) } };
  expect(getModelSource(model, rules, prices?.modelName)).toBe(expected);
});
