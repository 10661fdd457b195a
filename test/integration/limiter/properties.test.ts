// Invariants that are asserted on the limiter's responses and stored keys, independently of the model.
import { getSeeds, Random } from '../../model/random';
import { RandomRun } from '../../model/random-run';
import { buildSlidingLogRule, startLimiter } from '../../support/limiter-harness';
import { readKeyExpiries, setUpBothStores } from '../../support/stores';

const stores = setUpBothStores();

/**
 * Calls `checkProperty(run, call)` between the steps of several random runs. It returns true if the
 * property's precondition was met, and this function returns how many times it was.
 */
async function checkRandomRuns(redis, checkProperty) {
  let checkedCount = 0;
  for (const seed of getSeeds(4)) {
    await redis?.client.flushall();
    const run = await RandomRun.create(`property ${seed}`, redis);
    try {
      for (let round = 0; round < 30; round++) {
        await run.runSteps(3);
        if (await checkProperty(run, { ...run.generateQuery(), ...run.generateCosts() })) checkedCount++;
      }
    } finally {
      await run.tester.close();
    }
  }
  return checkedCount;
}

const decideWithoutModel = async ({ tester }, call) => (await tester.limiter.decide([call]))[0].response;

function serializeQuotas({ tester, clock }, call) {
  const { ruleSet } = tester.model;
  const fields = ruleSet.extractFields(call);
  return JSON.stringify(ruleSet.rules.map((rule) => rule.resolveQuota(fields, clock.now)));
}

describe.each(stores)('on %s', (_, getRedis) => {
  test('a call is refused 1 ms before retryAfterMs has elapsed, and allowed when it has', async () => {
    const checkedCount = await checkRandomRuns(getRedis(), async (run, randomCall) => {
      // With `reserve`, a refused call does not record a postpaid cost.
      const call = { ...randomCall, reserve: true };
      const refusal = (await run.decideCalls(Array(6).fill(call))).at(-1);
      if (refusal?.reason !== 'REASON_OVER_LIMIT') return false;
      const initialQuotas = serializeQuotas(run, call);
      run.clock.now += refusal.retryAfterMs;
      const hasOverrideExpired = serializeQuotas(run, call) !== initialQuotas;
      if (hasOverrideExpired) return false;
      run.clock.now -= 1;
      expect(await run.decideCalls([call])).toMatchObject([{ allowed: false, retryAfterMs: 1 }]);
      run.clock.now += 1;
      expect(await run.decideCalls([call])).toMatchObject([{ allowed: true }]);
      return true;
    });
    expect(checkedCount).toBeGreaterThan(30);
  });

  test.each(getSeeds(4))('a sliding log allows at most its limit in any window: seed %i', async (seed) => {
    const random = new Random(seed);
    const [limit, windowMs] = [random.nextInteger(2, 150), random.nextInteger(100, 2000)];
    const { decideCall, clock } = await startLimiter(getRedis(), [
      buildSlidingLogRule(limit, windowMs / 1000, { window: `${windowMs}ms` }),
    ]);
    const allowedCalls = [];
    for (let step = 0; step < 600; step++) {
      const cost = random.nextLogUniform(2);
      const { allowed, retryAfterMs } = await decideCall({ cost });
      if (allowed) allowedCalls.push({ timeMs: clock.now, cost });
      clock.now += random.pickItem([
        0,
        1,
        random.nextLogUniform(5),
        retryAfterMs,
        Math.max(0, retryAfterMs - 1),
      ]);
    }
    const sumWindowCost = (startMs) =>
      allowedCalls
        .filter(({ timeMs }) => timeMs >= startMs && timeMs < startMs + windowMs)
        .reduce((sum, { cost }) => sum + cost, 0);
    expect(Math.max(...allowedCalls.map(({ timeMs }) => sumWindowCost(timeMs)))).toBe(limit);
  });
});

describe('in Redis', () => {
  const [[, getRedis]] = stores;
  const readWriteCount = async () =>
    /rdb_changes_since_last_save:(\d+)/.exec(await getRedis().client.info('persistence'))[1];

  test('a refusal and a dry run write nothing', async () => {
    const refusalCount = await checkRandomRuns(getRedis(), async (run, randomCall) => {
      const call = { ...randomCall, reserve: true, requestId: 'never-charged' };
      const initialWriteCount = await readWriteCount();
      const isRefused = (await decideWithoutModel(run, { ...call, dryRun: true }))?.allowed === false;
      if (isRefused) expect(await decideWithoutModel(run, call)).toMatchObject({ allowed: false });
      expect(await readWriteCount()).toBe(initialWriteCount);
      return isRefused;
    });
    expect(refusalCount).toBeGreaterThan(30);
  });

  test('every key has an expiry', async () => {
    const nonEmptyCount = await checkRandomRuns(getRedis(), async () => {
      const expiries = await readKeyExpiries(getRedis());
      expect(expiries).not.toContain(Infinity);
      return expiries.length > 0;
    });
    expect(nonEmptyCount).toBeGreaterThan(100);
  });
});
