// Measures the longest pause of decisions while a large rules file reloads.
import { renameSync, writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { stringify } from 'yaml';
import { createGrpcClient } from '../support/grpc';
import { startToolcap } from '../support/toolcap';
import { waitUntil } from '../support/wait';
import { readStatusMegabytes } from './process-usage';
import { formatMarkdownTable, formatNumber } from './report';
import { openRedisStore } from './resources';
import { computeMedian } from './statistics';
import { UNREACHABLE_LIMIT } from './workloads';

const ITEM_COUNT = 10_000;
const CALL_INTERVAL_MS = 1;
const WARM_UP_MS = 1000;

const buildItems = (buildItem) => Array.from({ length: ITEM_COUNT }, (_, index) => buildItem(index));

/** Each builder returns the rules for a `limit`, which every reload changes. */
const RULE_BUILDERS = {
  '10,000 rules': (limit) =>
    buildItems((index) => ({ name: `rule-${index}`, match: { tool: `tool-${index}` }, limit, window: '1h' })),
  '10,000 overrides': (limit) => [
    {
      name: 'plans',
      limit,
      window: '1h',
      overrides: buildItems((index) => ({ match: { caller: `caller-${index}` }, limit })),
    },
  ],
};

/** Sends one call at a time until `promise` settles, and returns the highest latency in ms. */
async function measureMaxLatency(client, limits, promise) {
  let isDone = false;
  let maxLatencyMs = 0;
  const completion = promise.finally(() => (isDone = true));
  while (!isDone) {
    const startMs = performance.now();
    const decision = await client.callMethod('ShouldAllow', { caller: 'caller-1', tool: 'tool-1' });
    maxLatencyMs = Math.max(maxLatencyMs, performance.now() - startMs);
    if (!decision.allowed || decision.degraded || !limits.includes(decision.rules[0].limit))
      throw new Error(`unexpected decision during a reload: ${JSON.stringify(decision)}`);
    await sleep(CALL_INTERVAL_MS);
  }
  await completion;
  return maxLatencyMs;
}

async function measureReloads(buildRules, store, roundCount, namespace) {
  const formatRules = (limit) => stringify({ rules: buildRules(limit) });
  let limit = UNREACHABLE_LIMIT;
  const server = await startToolcap({
    rules: formatRules(limit),
    redis: store.url,
    args: ['--namespace', namespace],
  });
  const client = createGrpcClient(server.grpc);
  const { pid } = server.process;
  const countReloads = () => server.output.stderr.split('rules reloaded').length - 1;
  const samples = [];
  try {
    await measureMaxLatency(client, [limit], sleep(WARM_UP_MS));
    for (let round = 1; round <= roundCount; round++) {
      writeFileSync(`${server.rulesPath}.new`, formatRules(--limit));
      const idleMs = await measureMaxLatency(client, [limit + 1], sleep(WARM_UP_MS));
      const residentMegabytes = readStatusMegabytes(pid, 'VmRSS');
      // Resets VmHWM, the peak resident size.
      writeFileSync(`/proc/${pid}/clear_refs`, '5');
      const startMs = performance.now();
      renameSync(`${server.rulesPath}.new`, server.rulesPath);
      const reload = waitUntil(() => countReloads() === round, 30_000);
      const pauseMs = await measureMaxLatency(client, [limit, limit + 1], reload);
      const durationMs = performance.now() - startMs;
      const addedMegabytes = readStatusMegabytes(pid, 'VmHWM') - residentMegabytes;
      samples.push([pauseMs, idleMs, durationMs, residentMegabytes, addedMegabytes]);
    }
    await measureMaxLatency(client, [limit], sleep(CALL_INTERVAL_MS));
  } finally {
    client.close();
    await server.stop();
  }
  const medians = samples[0].map((_, column) => computeMedian(samples.map((sample) => sample[column])));
  return [Math.max(...samples.map(([pauseMs]) => pauseMs)), ...medians];
}

export async function runReloadSuite({ redis, rounds, only }) {
  const store = await openRedisStore(redis);
  const cellRows = [];
  for (const [name, buildRules] of Object.entries(RULE_BUILDERS)) {
    if (!only.test(name)) continue;
    const values = await measureReloads(buildRules, store, rounds, `reload-${Date.now()}`);
    cellRows.push([name, ...values.map((value) => formatNumber(value))]);
  }
  const header = ['Slowest call, ms', 'Median of rounds', 'Without a reload', 'Reload ms', 'MB', 'Added MB'];
  console.log(formatMarkdownTable(['Rules file', ...header], cellRows));
}
