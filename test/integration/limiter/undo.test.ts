// A call that the store charged late, after the failure policy had decided it.
import { resetUsage } from '../../../server/admin/reset';
import { getUsage } from '../../../server/admin/usage';
import { Limiter } from '../../../server/limiter/limiter';
import { ALL_RULE_BUILDERS, buildConcurrencyRule, buildFixedWindowRule } from '../../support/limiter-harness';
import { buildSlidingLogRule, RATE_RULE_BUILDERS, startLimiter } from '../../support/limiter-harness';
import { setUpBothStores } from '../../support/stores';

const CALL = { caller: 'ann', tool: 'search' };

/** Adds a replica whose operations run in the store, but whose results arrive only in `deliverLateResults`. */
async function startSlowReplica(redis, rules, fileOptions = {}) {
  const harness = await startLimiter(redis, rules, fileOptions);
  const { store, limiter } = harness;
  const [deliveries, undoRuns] = [[], []];
  const slowStore = {
    getTimeMs: () => store.getTimeMs(),
    async run(operations, _deadlineMs, onLateResult) {
      const run = store.run(operations);
      if (operations[0]?.kind === 'undo') return undoRuns.push(run) && run;
      (await run).forEach((result, index) => deliveries.push(() => onLateResult(index, result)));
      return operations.map(() => undefined);
    },
  };
  const slowLimiter = new Limiter({ rules: limiter.rules, store: slowStore });
  return {
    ...harness,
    slowLimiter,
    decideLate: async (call = {}) => (await slowLimiter.decide([{ ...CALL, ...call }]))[0].response,
    deliverLateResults() {
      deliveries.splice(0).forEach((deliver) => deliver());
      return Promise.all(undoRuns);
    },
    getUsed: async () => (await getUsage(limiter, CALL)).response.usages.map(({ used }) => used),
  };
}

describe.each(setUpBothStores())('on %s', (_, getRedis) => {
  const start = (rules, fileOptions) => startSlowReplica(getRedis(), rules, fileOptions);

  describe.each(ALL_RULE_BUILDERS)('%s', (_algorithm, buildRule) => {
    const rules = [buildRule(10, 3600, { counts: 'cost' })];

    test.each([{}, { reserve: true }, { requestId: 'a' }, { reserve: true, requestId: 'a' }])(
      'refunds exactly the refused calls, with %j',
      async (options) => {
        const { decideCall, decideLate, deliverLateResults, getUsed, setTime } = await start(rules);
        await decideCall({ cost: 2 });
        setTime(1);
        expect(await decideLate({ cost: 3, ...options })).toMatchObject({ allowed: false, degraded: true });
        await decideLate({ cost: 1 });
        await decideLate({ cost: 9 });
        await decideLate({ cost: 1, dryRun: true });
        setTime(2);
        expect(await getUsed()).toEqual([6]);
        await deliverLateResults();
        expect(await getUsed()).toEqual([2]);
        expect(await decideCall({ cost: 3, ...options })).toMatchObject({ replayed: false, remaining: 5 });
      },
    );

    test.each([{}, { reserve: true }])('refunds nothing across a reset, with %j', async (options) => {
      const { limiter, decideCall, decideLate, deliverLateResults, getUsed, setTime } = await start(rules);
      await decideLate({ cost: 3, ...options });
      setTime(1);
      await resetUsage(limiter, { caller: 'ann' });
      await decideCall({ cost: 4 });
      await deliverLateResults();
      expect(await getUsed()).toEqual([4]);
    });

    test('refunds nothing in a later window', async () => {
      const { decideCall, decideLate, deliverLateResults, getUsed, setTime } = await start(rules);
      await decideLate({ cost: 3 });
      setTime(7200);
      await decideCall({ cost: 4 });
      await deliverLateResults();
      expect(await getUsed()).toEqual([4]);
    });

    test('refunds a call group', async () => {
      const { slowLimiter, deliverLateResults, getUsed } = await start(rules);
      const { response } = await slowLimiter.decideGroup([{ fields: CALL, action: 'charge', cost: 3 }]);
      expect([response.decision.allowed, await getUsed()]).toEqual([false, [3]]);
      await deliverLateResults();
      expect(await getUsed()).toEqual([0]);
    });
  });

  test.each(RATE_RULE_BUILDERS)(
    '%s refunds a charge made after the clock moved back',
    async (_name, build) => {
      const { decideCall, decideLate, deliverLateResults, getUsed, setTime } = await start([build(10, 3600)]);
      setTime(3601);
      await decideCall({ cost: 2 });
      setTime(3599);
      await decideLate({ cost: 3 });
      await deliverLateResults();
      // A bucket is refunded as if it had refilled for those 2 s, and its usage is rounded up.
      expect(await getUsed()).toEqual([_name === 'token_bucket' ? 3 : 2]);
    },
  );

  test('refunds the right entry of a long log', async () => {
    const { decideCall, decideLate, deliverLateResults, getUsed, setTime } = await start([
      buildSlidingLogRule(1000, 3600),
    ]);
    for (let second = 0; second < 100; second++) {
      setTime(second);
      await (second === 10 ? decideLate({ cost: 50 }) : decideCall());
    }
    await deliverLateResults();
    expect(await getUsed()).toEqual([99]);
    setTime(3610);
    expect(await getUsed()).toEqual([89]);
  });

  const buildSlotRules = (options = {}) => [
    buildConcurrencyRule(2, 3600, options),
    buildFixedWindowRule(5, 3600, options),
  ];

  test('leaves the refund of a reservation from the same millisecond in a log', async () => {
    const harness = await start([buildSlidingLogRule(10, 3600)]);
    const decision = await harness.decideCall({ cost: 2, reserve: true });
    await harness.decideLate({ cost: 3 });
    await harness.deliverLateResults();
    await harness.settleReceipt(decision, { cost: 1 });
    expect(await harness.getUsed()).toEqual([1]);
  });

  test('keeps the charge of a call whose request id a retry has replayed', async () => {
    const { decideCall, decideLate, deliverLateResults, getUsed, settleReceipt } =
      await start(buildSlotRules());
    await decideLate({ requestId: 'a' });
    const retry = await decideCall({ requestId: 'a' });
    await deliverLateResults();
    expect([retry.replayed, await getUsed()]).toEqual([true, [1, 1]]);
    expect(await settleReceipt(retry)).toBe(true);
  });

  test.each([
    ['with a receipt', buildSlotRules(), [0, 0]],
    ['without a receipt', [buildSlidingLogRule(5, 3600)], [0]],
  ])('refunds a call %s once, if its retries were also refused', async (_name, rules, expectedUsed) => {
    const { limiter, decideLate, deliverLateResults, getUsed, setTime } = await start(rules);
    for (const second of [0, 1, 2]) {
      setTime(second);
      await decideLate({ requestId: 'a' });
    }
    expect((await limiter.decide([{ ...CALL, requestId: 'a', cost: 2 }]))[0].error).toBeDefined();
    await deliverLateResults();
    expect(await getUsed()).toEqual(expectedUsed);
  });

  test('stores a request id again in the batch that undoes it', async () => {
    const { decideCall, decideLate, deliverLateResults } = await start(buildSlotRules());
    await decideLate({ requestId: 'a' });
    const [, retry] = await Promise.all([deliverLateResults(), decideCall({ requestId: 'a' })]);
    expect(retry.replayed).toBe(false);
    expect(await decideCall({ requestId: 'a' })).toEqual({ ...retry, replayed: true });
  });

  test('releases only the slot and the receipt of a call that the policy allowed', async () => {
    const { decideCall, decideLate, deliverLateResults, getUsed } = await start(
      buildSlotRules({ on_store_failure: 'allow' }),
    );
    expect(await decideLate({ requestId: 'a' })).toMatchObject({ allowed: true, receipt: '' });
    await deliverLateResults();
    expect(await getUsed()).toEqual([0, 1]);
    expect(await decideCall({ requestId: 'a' })).toMatchObject({
      allowed: true,
      replayed: true,
      receipt: '',
    });
  });

  test('keeps a reported cost, and does not record it again for a retry', async () => {
    const { decideCall, decideLate, deliverLateResults, getUsed } = await start([
      buildSlidingLogRule(10, 3600),
      buildFixedWindowRule(10, 3600, { postpaid: true }),
    ]);
    await decideLate({ cost: 3, requestId: 'a' });
    await deliverLateResults();
    const retry = await decideCall({ cost: 3, requestId: 'a' });
    expect(retry).toMatchObject({ allowed: false, replayed: true, costRecorded: true });
    expect(await getUsed()).toEqual([0, 3]);
  });

  test('does not refund a shadow rule that was not charged', async () => {
    const { decideCall, decideLate, deliverLateResults, getUsed } = await start([
      buildSlidingLogRule(10, 3600),
      buildFixedWindowRule(1, 3600, { shadow: true }),
    ]);
    await decideCall();
    await decideLate();
    await deliverLateResults();
    expect(await getUsed()).toEqual([1, 1]);
  });
});
