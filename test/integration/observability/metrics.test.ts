import { readDocPage } from '../../support/docs';
import { createGrpcClient } from '../../support/grpc';
import { startToolcap } from '../../support/toolcap';

const rules = {
  rules: [
    { name: 'say "hi"\\', match: { tool: ['send', 'get_*'] }, limit: 2, window: '1h' },
    { name: 'trial', match: { tool: 'send' }, shadow: true, limit: 1, window: '1h' },
  ],
};
const RULE_LABEL = String.raw`rule="say \"hi\"\\"`;
let server, client;

beforeAll(async () => {
  server = await startToolcap({ rules });
  client = createGrpcClient(server.grpc);
});
afterAll(async () => {
  client.close();
  await server.stop();
});

const decideBatch = (requests) => client.callMethod('ShouldAllowBatch', { requests });

test('each call is counted once, under its deciding rule', async () => {
  expect(
    await server.getMetric(`toolcap_refusals_total{${RULE_LABEL},tool="send",reason="over_limit"}`),
  ).toBe(0);
  const sendCall = { caller: 'alice', tool: 'send' };
  const idempotentCall = { ...sendCall, requestId: 'one' };
  await decideBatch([
    idempotentCall,
    idempotentCall,
    sendCall,
    sendCall,
    { ...sendCall, dryRun: true },
    { ...sendCall, tool: 'get_x', cost: 3 },
    {},
  ]);
  const expectedValues = {
    'toolcap_decisions_total{outcome="allowed"}': 2,
    'toolcap_decisions_total{outcome="refused"}': 2,
    'toolcap_decisions_total{outcome="dry_run"}': 1,
    'toolcap_decisions_total{outcome="replayed"}': 1,
    [`toolcap_refusals_total{${RULE_LABEL},tool="send",reason="over_limit"}`]: 1,
    [`toolcap_refusals_total{${RULE_LABEL},tool="other",reason="never_fits"}`]: 1,
    'toolcap_shadow_refusals_total{rule="trial",tool="send",reason="over_limit"}': 2,
    [`toolcap_allowance_used_ratio_bucket{${RULE_LABEL},le="0.5"}`]: 1,
    [`toolcap_allowance_used_ratio_sum{${RULE_LABEL}}`]: 3.5,
    toolcap_invalid_calls_total: 1,
    toolcap_decision_duration_seconds_count: 6,
    // Includes the read and the write of the rule history at startup.
    toolcap_store_batch_size_sum: 8,
    toolcap_store_duration_seconds_count: 3,
    toolcap_store_up: 1,
    toolcap_rules: 2,
  };
  for (const [series, value] of Object.entries(expectedValues))
    expect([series, await server.getMetric(series)]).toEqual([series, value]);
  expect(await server.getMetric('process_resident_memory_bytes')).toBeGreaterThan(1e7);
});

test('a call that its transport cannot parse is counted once as invalid', async () => {
  const initialCount = await server.getMetric('toolcap_invalid_calls_total');
  const jsonPostOptions = { method: 'POST', headers: { 'content-type': 'application/json' } };
  for (const body of ['{', '{"calller": "a"}', '{}'])
    await fetch(`http://${server.http}/v1/should-allow`, { ...jsonPostOptions, body });
  const sendForwardAuth = (headers) => fetch(`http://${server.http}/v1/forward-auth`, { headers });
  await sendForwardAuth({ 'x-toolcap-caller': '\xff', 'x-toolcap-tool': 'send' });
  await sendForwardAuth({ 'x-toolcap-caller': 'x'.repeat(2000), 'x-toolcap-tool': 'send' });
  const passBytesThrough = (bytes) => bytes;
  const rateLimitMethod = '/envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit';
  await new Promise((resolve) =>
    client.stub.makeUnaryRequest(
      rateLimitMethod,
      passBytesThrough,
      passBytesThrough,
      Buffer.from([0xff]),
      resolve,
    ),
  );
  expect(await server.getMetric('toolcap_invalid_calls_total')).toBe(initialCount + 6);
});

test('100,000 distinct callers and tools add no series', async () => {
  const listSeries = async () => (await server.scrapeMetrics()).match(/^toolcap_.*(?= )/gm);
  const initialSeries = await listSeries();
  for (let batchIndex = 0; batchIndex < 100; batchIndex++) {
    await decideBatch(
      Array.from({ length: 1000 }, (_, i) => ({
        caller: `c${batchIndex}-${i}`,
        tool: `get_${batchIndex}_${i}`,
        cost: 2 + (i % 2),
      })),
    );
  }
  expect(await server.getMetric('toolcap_decisions_total{outcome="refused"}')).toBeGreaterThanOrEqual(50_000);
  expect(await listSeries()).toEqual(initialSeries);
});

test('docs/metrics.md lists exactly the toolcap metrics of a server without workers, a proxy or alerts', async () => {
  const exportedNames = (await server.scrapeMetrics()).match(/(?<=^# TYPE )toolcap_\w+/gm);
  expect(
    readDocPage('docs/metrics.md')
      .split('## Proxy')[0]
      .match(/(?<=`)toolcap_(?!worker)\w+/g)
      .sort(),
  ).toEqual(exportedNames.sort());
});

test.each([
  ['/healthz', 200],
  ['/readyz', 200],
  ['/', 404],
])('%s returns %i', async (path, status) => {
  expect((await fetch(`http://${server.metrics}${path}`)).status).toBe(status);
});
