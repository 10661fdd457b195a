// The script evaluates a batch by its aggregates where it can, and sequentially otherwise.
// The model is always sequential, so it checks that both evaluators give the same results.
import { setUpBothStores } from '../support/stores';
import { START_MS } from '../support/virtual';
import { DifferentialTester } from './differential-tester';
import { getSeeds, Random } from './random';
import { ALGORITHMS } from './random-rules';
import { DEFAULT_STEP_WEIGHTS, RandomRun } from './random-run';

const STEP_WEIGHTS = {
  ...DEFAULT_STEP_WEIGHTS,
  decideOneCall: 4,
  decideBatch: 40,
  runMixedBatch: 15,
  decideGroup: 2,
};

/** Sends large batches of mostly low-cost calls from many callers, so that few calls are refused. */
class LargeBatchRun extends RandomRun {
  generateQuery() {
    const query = super.generateQuery();
    return { ...query, caller: query.caller + this.random.nextLogUniform(20) };
  }

  generateCall() {
    const generateAmount = () => this.random.nextInteger(1, 2);
    if (this.random.nextBoolean(0.04)) return super.generateCall();
    return {
      ...this.generateQuery(),
      cost: generateAmount(),
      amounts: { tokens: generateAmount(), cents: generateAmount() },
    };
  }

  decideBatch() {
    return this.decideCalls(this.random.generateList(5, 30, () => this.generateCall()));
  }
}

/** Most calls have a request id. Some are repeated in their own batch, and all in a later one. */
class RequestIdRun extends LargeBatchRun {
  idCount = 0;

  async decideBatch() {
    const { random } = this;
    const calls = random.generateList(1, 20, () => ({
      ...this.generateCall(),
      ...random.generateOptionalFields(0.8, () => ({ requestId: `batch-${this.idCount++}` })),
    }));
    if (random.nextBoolean(0.3)) calls.push(random.pickItem(calls));
    await this.decideCalls(calls);
    return this.decideCalls([...calls, this.generateCall()]);
  }
}

describe.each(setUpBothStores())('on %s, a large batch matches sequential evaluation', (_, getRedis) => {
  test.each(getSeeds(8))('random rules: seed %i', async (seed) => {
    const run = await LargeBatchRun.create(seed, getRedis());
    await run.runSteps(40, STEP_WEIGHTS).finally(() => run.tester.close());
  });

  test.each(getSeeds(5))('a replay has the results of its aggregated call: seed %i', async (seed) => {
    const run = await RequestIdRun.create(seed, getRedis());
    await run.runSteps(20, STEP_WEIGHTS).finally(() => run.tester.close());
  });

  test.each(getSeeds(5))('an aggregated call is settled like any other: seed %i', async (seed) => {
    const random = new Random(seed);
    const rules = [['caller'], ['caller'], ['caller', 'tool'], ['tool']].map((per, index) => ({
      name: `rule-${index}`,
      per,
      algorithm: ALGORITHMS[(seed + 2 * index) % ALGORITHMS.length],
      limit: per.includes('caller') ? 20 : 2000,
      window: `${random.nextInteger(2, 9)}s`,
    }));
    const tester = await DifferentialTester.create({
      rules: { rules },
      redis: getRedis(),
      startMs: START_MS,
    });
    const generateQuery = () => ({
      caller: `caller-${random.nextLogUniform(12)}`,
      tool: `tool-${random.nextInteger(1, 4)}`,
    });
    const receipts = [];
    for (let round = 0; round < 100; round++) {
      const calls = random.generateList(1, 5, () => ({
        ...generateQuery(),
        cost: random.nextInteger(1, 4),
        reserve: true,
        ...random.generateOptionalFields(0.2, () => ({ requestId: `id-${random.nextInteger(1, 200)}` })),
      }));
      const decisions = await tester.decideCalls(calls);
      receipts.push(...decisions.flatMap((decision) => decision?.receipt || []));
      if (random.nextBoolean(0.15))
        await tester.resetUsage({ caller: generateQuery().caller, rule: `rule-${random.nextInteger(0, 1)}` });
      tester.clock.now += random.nextInteger(-200, 500);
      if (random.nextBoolean(0.2) && receipts.length > 0) await tester.renewReceipt(receipts.at(-1));
      const settledReceipts = receipts.splice(0, random.nextInteger(0, 6));
      await tester.settleReceipts(
        settledReceipts.map((receipt) => ({ receipt, cost: random.nextInteger(0, 5) })),
      );
    }
    await tester.close();
  });

  test.each(getSeeds(5))('several fixed windows share each subject: seed %i', async (seed) => {
    const random = new Random(seed);
    const rules = ['2s', '5s', '20s', '1m', '1h'].map((window, index) => ({
      name: `rule-${index}`,
      match: random.nextBoolean(0.5) ? { tool: `tool-${index % 2}` } : undefined,
      algorithm: 'fixed_window',
      align: random.pickItem(['clock', 'first_call']),
      limit: 10 * 2 ** index,
      window,
    }));
    const tester = await DifferentialTester.create({
      rules: { rules },
      redis: getRedis(),
      startMs: START_MS,
    });
    for (let round = 0; round < 150; round++) {
      tester.clock.now += random.nextInteger(0, 1100) - 300;
      const tool = `tool-${random.nextInteger(0, 1)}`;
      await tester.decideCalls(
        random.generateList(1, 6, () => ({ caller: `caller-${random.nextInteger(1, 3)}`, tool })),
      );
    }
    await tester.close();
  });

  // A subject has no aggregate if the batch settles it, or applies two quotas of one rule to it.
  test.each(getSeeds(5))('subjects without an aggregate refuse some calls: seed %i', async (seed) => {
    const random = new Random(seed);
    const buildRule = (name, options) => ({
      name,
      per: [name],
      algorithm: 'fixed_window',
      window: '1h',
      ...options,
    });
    const rules = [
      buildRule('caller', { limit: 2, overrides: [{ match: { tool: 'tool-1*' }, limit: 3 }] }),
      buildRule('tool', { limit: 1000 }),
    ];
    const tester = await DifferentialTester.create({
      rules: { rules },
      redis: getRedis(),
      startMs: START_MS,
    });
    const generateCall = (caller) => ({ caller, tool: `tool-${random.nextInteger(1, 30)}` });
    for (let round = 0; round < 10; round++) {
      const [{ receipt }] = await tester.decideCalls([{ ...generateCall(`busy-${round}`), reserve: true }]);
      const calls = Array.from({ length: 24 }, (_, i) =>
        generateCall(i % 6 ? `idle-${round}-${i}` : `busy-${round}`),
      );
      const settlements = random.nextBoolean(0.5) ? [{ receipt, cost: 2 }] : [];
      await tester.runInOneBatch([() => tester.settleReceipts(settlements), () => tester.decideCalls(calls)]);
    }
    await tester.close();
  });
});
