// Corrupt stored values and modified receipts.
import fc from 'fast-check';
import { ALGORITHMS } from '../../../server/rules/types';
import { startRedis } from '../../support/redis';
import { createVirtualLimiter } from '../../support/virtual';

const rules = {
  rules: ALGORITHMS.map((algorithm) => ({
    name: algorithm,
    match: { tool: algorithm },
    algorithm,
    limit: 500,
    window: '1h',
  })),
};
const editsArbitrary = fc.array(fc.tuple(fc.nat(), fc.nat(255)), { maxLength: 3 });
const corruptionArbitrary = fc.tuple(editsArbitrary, fc.option(fc.nat(), { freq: 2, nil: undefined }));

function corruptBytes(original, [edits, truncatedLength]) {
  const bytes = Buffer.from(original);
  for (const [offset, byte] of edits) bytes[offset % bytes.length] = byte;
  return edits.length === 0 ? bytes.subarray(0, truncatedLength % bytes.length || 0) : bytes;
}

let redis;
beforeAll(async () => (redis = await startRedis()));
afterAll(() => redis.stop());

test.each(ALGORITHMS)('a corrupt %s key does not affect other calls in the batch', async (tool) => {
  const { limiter, clock, namespace } = await createVirtualLimiter({ rules, redis });
  const call = { caller: 'victim', tool, reserve: true, requestId: 'id' };
  for (let i = 0; i < 150; i++, clock.now += 1000) await limiter.decide([{ caller: 'victim', tool }]);
  const [{ response: firstDecision }] = await limiter.decide([call]);
  clock.now += 1000;

  const storedValues = [];
  for (const key of (await redis.client.keys(`${namespace}:*`)).sort()) {
    if (key.includes('}p:')) {
      const pages = await redis.client.hgetallBuffer(key);
      for (const field of Object.keys(pages).sort())
        storedValues.push([pages[field], (bytes) => redis.client.hset(key, field, bytes)]);
    } else if (key.includes('}s:') || key.includes('}i:') || firstDecision.receipt) {
      const storedValue = [await redis.client.getBuffer(key), (bytes) => redis.client.set(key, bytes)];
      storedValues.push(...(key.includes('}s:') ? [storedValue, storedValue, storedValue] : [storedValue]));
    }
  }

  let runCount = 0;
  const property = fc.asyncProperty(
    fc.nat(storedValues.length - 1),
    corruptionArbitrary,
    async (valueIndex, corruption) => {
      await Promise.all(storedValues.map(([bytes, writeValue]) => writeValue(bytes)));
      await storedValues[valueIndex][1](corruptBytes(storedValues[valueIndex][0], corruption));
      const unrelatedCall = { caller: `bystander-${runCount++}`, tool };
      const [results] = await Promise.all([
        limiter.decide([
          call,
          { caller: 'victim', tool, cost: 400 },
          { caller: 'victim', tool },
          unrelatedCall,
        ]),
        limiter.renew(firstDecision.receipt),
        limiter.settle([{ receipt: firstDecision.receipt, cost: 0 }]),
      ]);
      expect(results.at(-1).response).toMatchObject({ allowed: true, degraded: false, remaining: 499 });
    },
  );
  await fc.assert(property, { seed: 7, numRuns: 300 });
});

test("a corrupt record of another rule is reported beside a subject's fixed windows", async () => {
  const windowRules = ['a', 'b'].map((name) => ({ ...rules.rules[0], name, match: { tool: name } }));
  const { limiter, namespace } = await createVirtualLimiter({
    rules: { rules: windowRules.map((rule) => ({ ...rule, algorithm: 'fixed_window' })) },
    redis,
  });
  for (const tool of ['a', 'b']) await limiter.decide([{ caller: 'ann', tool }]);
  const [key] = await redis.client.keys(`${namespace}:*}s:caller=ann`);
  await redis.client.setrange(key, 0, 'x');
  const [{ response }] = await limiter.decide([{ caller: 'ann', tool: 'b' }]);
  expect(response.degraded).toBe(true);
});

test('when the pages key of a log is lost, only the entries in it are lost', async () => {
  const { limiter, clock, namespace } = await createVirtualLimiter({ rules, redis });
  const decideCall = async () =>
    (await limiter.decide([{ caller: 'evicted', tool: 'sliding_log' }]))[0].response;
  for (let i = 0; i < 70; i++, clock.now++) await decideCall();
  expect(await redis.client.del(await redis.client.keys(`${namespace}:*}p:*`))).toBe(1);
  // 32 of the 70 entries were in the deleted pages key.
  for (let used = 39; used < 140; used++, clock.now++) {
    expect(await decideCall()).toMatchObject({ degraded: false, remaining: 500 - used });
  }
});

test('a modified receipt changes no usage and does not affect other calls in the batch', async () => {
  const matchAllRules = { rules: rules.rules.map((rule) => ({ ...rule, match: undefined })) };
  const { limiter } = await createVirtualLimiter({ rules: matchAllRules, redis });
  const [{ response }] = await limiter.decide([{ caller: 'a', tool: 't', cost: 100, reserve: true }]);
  const [prefix, body] = response.receipt.split('.');
  const decideDryRun = async () =>
    (await limiter.decide([{ caller: 'a', tool: 't', dryRun: true }]))[0].response;
  const usageBefore = await decideDryRun();

  const numericByte = fc.constantFrom(...Buffer.from('0123456789 -e."'));
  const numericEditsArbitrary = fc.array(fc.tuple(fc.nat(), numericByte), { minLength: 1, maxLength: 3 });
  const property = fc.asyncProperty(
    fc.oneof(corruptionArbitrary, fc.tuple(numericEditsArbitrary)),
    async (corruption) => {
      const receipt = `${prefix}.${corruptBytes(Buffer.from(body, 'base64url'), corruption).toString('base64url')}`;
      fc.pre(receipt !== response.receipt);
      const [settleResults, usageAfter] = await Promise.all([
        limiter.settle([{ receipt, cost: 0 }]),
        decideDryRun(),
      ]);
      expect(settleResults).toEqual([{ response: { applied: false } }]);
      expect(usageAfter).toEqual(usageBefore);
    },
  );
  await fc.assert(property, { seed: 7, numRuns: 1000 });
  expect(await limiter.settle([{ receipt: response.receipt }])).toEqual([{ response: { applied: true } }]);
});
