import { readFileSync } from 'node:fs';
import { pino } from 'pino';
import { Limiter } from '../../../server/limiter/limiter';
import { connectRedis } from '../../../server/store/redis/connect';
import { RedisStore } from '../../../server/store/redis/redis-store';
import { parseRedisUrl } from '../../../server/store/redis/url';
import { startRedis } from '../../support/redis';
import { parseTestRules } from '../../support/virtual';
import { RULES } from '../faults/workload';

const resources = [];
afterEach(async () => {
  while (resources.length > 0) await resources.pop().stop();
});

/** Awaits `resourcePromise`, and calls the resource's `stop` after the current test. */
export async function stopAfterTest(resourcePromise) {
  const resource = await resourcePromise;
  resources.push(resource);
  return resource;
}

export const startTestRedis = (args = [], options = {}) => stopAfterTest(startRedis({ args, ...options }));

export const readPemFiles = (paths) =>
  Object.fromEntries(Object.entries(paths).map(([name, path]) => [name, readFileSync(path)]));

/** Creates an in-process limiter on the Redis at `url`. Its store is closed after the current test. */
export function connectLimiter(
  url,
  { namespace = 'toolcap', timeoutMs = 10_000, rules = RULES, ...options } = {},
) {
  const [logLines, evictionReports] = [[], []];
  const log = pino({}, { write: (line) => logLines.push(line) });
  const onEviction = (report) => evictionReports.push(report);
  const scriptClient = connectRedis(parseRedisUrl(url), {
    namespace,
    timeoutMs,
    log,
    onEviction,
    ...options,
  });
  const store = new RedisStore(scriptClient, { namespace, timeoutMs, log });
  resources.push({ stop: () => store.close() });
  const limiter = new Limiter({ rules: parseTestRules(rules), store });
  const decideCalls = async (calls) => (await limiter.decide(calls)).map(({ response }) => response);
  const decideCall = async (call = {}) => (await decideCalls([{ caller: 'a', tool: 'write', ...call }]))[0];
  return {
    scriptClient,
    store,
    limiter,
    evictionReports,
    decideCalls,
    decideCall,
    decideWhenReady: () => scriptClient.ready.then(() => decideCall()),
    getLogText: () => logLines.join(''),
  };
}
