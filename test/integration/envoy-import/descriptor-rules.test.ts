// What a rules file can do with `descriptor` beyond the output of the importer.
import { handleRateLimitRequest } from '../../../server/api/envoy/service';
import { parseEntry } from '../../../server/rules/descriptors/descriptor-pattern';
import { startLimiter } from '../../support/limiter-harness';
import { startRedis } from '../../support/redis';
import { collectRuleErrors } from '../../support/rules';

let redis;
beforeAll(async () => (redis = await startRedis()));
afterAll(() => redis.stop());

const buildRule = (entries, keys = {}) => ({
  name: 'r',
  descriptor: { domain: 'api', entries },
  kind: 'cheap',
  limit: 2,
  window: '1h',
  ...keys,
});

async function startService(rules, fileOptions = {}) {
  const harness = await startLimiter(redis, rules, fileOptions);
  /** Returns the remaining units, or the name of the refusing rule. */
  async function sendDescriptor(entries, otherFields = {}) {
    const descriptors = [{ entries: entries.map(parseEntry), ...otherFields }];
    const { overallCode, statuses } = await handleRateLimitRequest(harness.limiter, {
      domain: 'api',
      descriptors,
    });
    return overallCode === 1 ? statuses[0].limitRemaining : statuses[0].currentLimit.name;
  }
  return { ...harness, sendDescriptor };
}

test.each([
  [{ match: { tool: 'a' } }, 'match cannot be used with "descriptor"'],
  [{ descriptor: undefined, replaces: 'other' }, 'replaces requires "descriptor"'],
  [{ replaces: 'other' }, 'replaces "other" must name a rule with another "descriptor"'],
  [{ replaces: 'r' }, 'replaces "r" must name a rule with another "descriptor"'],
  [{ descriptor: 'user' }, 'descriptor must be a map of keys to values'],
  [{ descriptor: { entries: ['user'] } }, 'descriptor requires "domain"'],
  [{ descriptor: { domain: 'a', entries: ['user'], entry: 'x' } }, 'descriptor has the unknown key "entry"'],
  [{ descriptor: { domain: 'a', entries: ['user='] } }, 'descriptor "user=" must be KEY or KEY=VALUE'],
  [{ descriptor: { domain: 'a', entries: [] } }, 'descriptor must have at least one entry'],
  [
    { unlimited: false, kind: undefined, limit: undefined, window: undefined },
    'unlimited must be true; otherwise remove it',
  ],
])('%j is an error', (keys, message) => {
  expect(collectRuleErrors({ rules: [buildRule(['user'], keys)] })).toEqual([`1: ${message}`]);
});

test('the stored key has the field of each entry, and a digest for an empty value', async () => {
  const { sendDescriptor, namespace } = await startService([buildRule([':Path', 'a=1', 'a'])]);
  await sendDescriptor([':Path=/x', 'a=1', 'a']);
  const [key] = await redis.client.keys(`${namespace}:*s:*`);
  expect(key.split('}s:')[1]).toBe('entry._path=/x&entry.a=1&entry.a.2=sha256:Vx-w4wtN2UuvizN7nmIuW3');
});

test('all rules with one descriptor apply, with their overrides', async () => {
  const overrides = [{ match: { 'entry.user': 'ann' }, limit: 1 }];
  const { sendDescriptor } = await startService([
    buildRule(['user'], { limit: 9 }),
    buildRule(['user'], { name: 'daily', window: '1d', overrides }),
  ]);
  expect([
    await sendDescriptor(['user=bob']),
    await sendDescriptor(['user=ann']),
    await sendDescriptor(['user=ann']),
  ]).toEqual([1, 0, 'daily']);
});

test('a rule with match applies to the same descriptor', async () => {
  const callerRule = { name: 'callers', match: { caller: '*' }, limit: 1, window: '1h' };
  const { sendDescriptor } = await startService([buildRule(['user']), callerRule], {
    aliases: { caller: 'user' },
  });
  expect([await sendDescriptor(['user=ann']), await sendDescriptor(['user=ann'])]).toEqual([0, 'callers']);
});

test('with postpaid, a cost above the limit is recorded, and the next check is refused', async () => {
  const { sendDescriptor } = await startService([buildRule(['user'], { postpaid: true })]);
  expect(await sendDescriptor(['user=ann'], { hitsAddend: 0 })).toBe(2);
  await sendDescriptor(['user=ann'], { hitsAddend: 5 });
  expect(await sendDescriptor(['user=ann'], { hitsAddend: 0 })).toBe('r');
});

test('the headers and the body report a rule with several subjects once, by its most limited subject', async () => {
  const { limiter } = await startService([buildRule(['user'])]);
  async function sendUsers(...values) {
    const descriptors = values.map((value) => ({ entries: [{ key: 'user', value }] }));
    const { responseHeadersToAdd, rawBody } = await handleRateLimitRequest(limiter, {
      domain: 'api',
      descriptors,
    });
    const headers = Object.fromEntries(responseHeadersToAdd.map(({ key, value }) => [key, value]));
    const violatedPolicies = rawBody && JSON.parse(rawBody)['violated-policies'];
    return [headers['ratelimit-policy'], headers.ratelimit.replaceAll(/;t=\d+/g, ''), violatedPolicies];
  }
  await sendUsers('bob', 'dan');
  expect(await sendUsers('ann', 'bob', 'cy', 'dan')).toEqual(['"r";q=2;w=3600', '"r";r=0', undefined]);
  expect(await sendUsers('ann', 'bob', 'dan')).toEqual(['"r";q=2;w=3600', '"r";r=0', ['r']]);
});
