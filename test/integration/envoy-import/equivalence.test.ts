// Imported rules must respond as Envoy's rate limit service did in recorded-responses.json (commit f2fb157).
// With RATELIMIT_BIN=/path/to/ratelimit, that binary responds instead, and UPDATE_RECORDING=1 rewrites the file.
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { lintRules } from '../../../server/analysis/lint/lint';
import { handleRateLimitRequest } from '../../../server/api/envoy/service';
import { importEnvoyConfigs } from '../../../server/envoy-import/import-configs';
import { getSeeds } from '../../model/random';
import { startRedis } from '../../support/redis';
import { createVirtualLimiter } from '../../support/virtual';
import { recordScenarios } from './record-service';
import { generateScenario } from './scenario';
import { summarizeResponse } from './summarize-response';

const RECORDING_PATH = join(__dirname, 'recorded-responses.json');
const SEED_COUNT = 40;
const { RATELIMIT_BIN, UPDATE_RECORDING } = process.env;
const seeds = RATELIMIT_BIN ? getSeeds(SEED_COUNT) : Array.from({ length: SEED_COUNT }, (_, i) => i + 1);
const scenarios = seeds.map(generateScenario);

let redis;
let recordings;
beforeAll(async () => {
  redis = await startRedis();
  recordings = RATELIMIT_BIN
    ? await recordScenarios(RATELIMIT_BIN, scenarios)
    : JSON.parse(readFileSync(RECORDING_PATH, 'utf8'));
  if (UPDATE_RECORDING) writeFileSync(RECORDING_PATH, `${JSON.stringify(recordings, null, 2)}\n`);
}, 160_000);
afterAll(() => redis.stop());

test.each(seeds.map((seed, index) => [seed, index]))('seed %i', async (_, index) => {
  const { files, requests } = scenarios[index];
  const { second, responses } = recordings[index];
  const { limiter, close } = await createVirtualLimiter({
    rules: importEnvoyConfigs(files).rulesText,
    redis: index % 10 === 0 ? undefined : redis,
    startMs: second * 1000,
  });
  const summaries = [];
  for (const request of requests)
    summaries.push(summarizeResponse(await handleRateLimitRequest(limiter, request)));
  await close();
  expect(summaries).toEqual(responses.split(' '));
  expect(lintRules(limiter.rules, second * 1000)).toEqual([]);
});
