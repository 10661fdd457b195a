// Usage follows a rule through a change of its name, window or algorithm.
import { getUsage } from '../../../server/admin/usage';
import { resetUsage } from '../../../server/admin/reset';
import { Limiter } from '../../../server/limiter/limiter';
import { RuleHistory } from '../../../server/store/history/rule-history';
import { getSeeds, Random } from '../../model/random';
import { startLimiter } from '../../support/limiter-harness';
import { setUpBothStores } from '../../support/stores';
import { parseTestRules } from '../../support/virtual';

const RATE_ALGORITHMS = ['token_bucket', 'sliding_log', 'sliding_window', 'fixed_window'];
const ALGORITHM_PAIRS = RATE_ALGORITHMS.flatMap((first) => RATE_ALGORITHMS.map((second) => [first, second]));
const buildRule = (options = {}) => ({
  name: 'pay',
  algorithm: 'sliding_log',
  limit: 3,
  window: '1h',
  ...options,
});

describe.each(setUpBothStores())('on %s', (_, getRedis) => {
  /** `original` has no rule history, like a replica of the first release. All replicas share its store. */
  async function startDeployment(rule = buildRule()) {
    const original = await startLimiter(getRedis(), [rule]);
    async function startReplica(...rules) {
      const ruleSet = parseTestRules({ rules });
      const history = new RuleHistory(original.store);
      await history.registerRules(ruleSet, 'rules.yaml');
      const limiter = new Limiter({ rules: ruleSet, store: history.wrapStore(original.store) });
      const decideCalls = async (callCount, call = {}) =>
        (await limiter.decide(Array(callCount).fill({ caller: 'ann', tool: 'search', ...call }))).map(
          ({ response }) => response,
        );
      return {
        limiter,
        history,
        decideCall: async (call = {}) => (await decideCalls(1, call))[0],
        countAllowedCalls: async (callCount) =>
          (await decideCalls(callCount)).filter(({ allowed }) => allowed).length,
        getUsed: async () => (await getUsage(limiter, { caller: 'ann' })).response.usages[0].used,
      };
    }
    return { original, startReplica, first: await startReplica(rule), setTime: original.setTime };
  }

  test.each(RATE_ALGORITHMS)('a renamed %s shares its usage with the previous name', async (algorithm) => {
    const { first, startReplica } = await startDeployment(buildRule({ algorithm }));
    await first.countAllowedCalls(2);
    const second = await startReplica(buildRule({ algorithm, name: 'payments' }));
    expect(await second.countAllowedCalls(3)).toBe(1);
    expect(await first.countAllowedCalls(3)).toBe(0);
    expect(await (await startReplica(buildRule({ algorithm, name: 'payments' }))).getUsed()).toBe(3);
  });

  test.each(ALGORITHM_PAIRS)('%s to %s with a new window: both files share one limit', async (from, to) => {
    const { original, startReplica, setTime } = await startDeployment(
      buildRule({ algorithm: from, limit: 6 }),
    );
    await original.countAllowedCalls(2);
    setTime(1);
    const second = await startReplica(buildRule({ name: 'payments', algorithm: to, limit: 6, window: '2h' }));
    const remainingCounts = [];
    for (const [index, replica] of [second, original, second, original].entries()) {
      setTime(2 + index);
      remainingCounts.push((await replica.decideCall()).remaining);
    }
    expect(remainingCounts).toEqual([3, 2, 1, 0]);
    expect([await second.countAllowedCalls(1), await original.countAllowedCalls(1)]).toEqual([0, 0]);
  });

  test.each([
    ['sliding_log', 6000],
    ['fixed_window', 6000],
    ['sliding_window', 9334],
  ])('carried usage is a %s charge at the time of the change', async (algorithm, retryAfterMs) => {
    const { first, startReplica, setTime } = await startDeployment();
    await first.countAllowedCalls(3);
    setTime(100);
    const second = await startReplica(buildRule({ algorithm, window: '10s' }));
    setTime(104);
    expect(await second.decideCall()).toMatchObject({ allowed: false, retryAfterMs });
    setTime(104 + retryAfterMs / 1000);
    expect(await second.decideCall()).toMatchObject({ allowed: true });
  });

  test.each(RATE_ALGORITHMS)('%s imports usage once, however long the previous window', async (algorithm) => {
    const { first, startReplica, setTime } = await startDeployment();
    await first.countAllowedCalls(3);
    const second = await startReplica(buildRule({ algorithm, window: '1s' }));
    for (const time of [10, 20, 30]) {
      setTime(time);
      expect(await second.countAllowedCalls(4)).toBe(3);
    }
  });

  test('usage reaches a third version although the subject made no call under the second', async () => {
    const { first, startReplica } = await startDeployment();
    await first.countAllowedCalls(2);
    await startReplica(buildRule({ window: '2h' }));
    expect(await (await startReplica(buildRule({ algorithm: 'token_bucket' }))).countAllowedCalls(3)).toBe(1);
  });

  test('a rollback counts each call once, also after the previous version has become inactive', async () => {
    const { first, startReplica, setTime } = await startDeployment(buildRule({ limit: 10 }));
    await first.countAllowedCalls(2);
    const second = await startReplica(buildRule({ limit: 10, window: '1d' }));
    await second.countAllowedCalls(3);
    expect(await (await startReplica(buildRule({ limit: 10 }))).getUsed()).toBe(5);

    await startReplica(buildRule({ limit: 10, window: '1d' }));
    setTime(2.4 * 3600);
    await second.history.refreshHistory();
    await second.countAllowedCalls(1);
    setTime(2.6 * 3600);
    expect(await (await startReplica(buildRule({ limit: 10 }))).getUsed()).toBe(6);
  });

  test('a receipt of the previous version frees its slot under the new lease', async () => {
    const buildSlotRule = (window) => buildRule({ algorithm: 'concurrency', limit: 1, window });
    const { first, startReplica, setTime } = await startDeployment(buildSlotRule('1h'));
    const { receipt } = await first.decideCall();
    setTime(1);
    const second = await startReplica(buildSlotRule('2h'));
    expect(await second.decideCall()).toMatchObject({ allowed: false });
    setTime(2);
    await second.limiter.settle([{ receipt }]);
    expect(await second.countAllowedCalls(2)).toBe(1);
    expect(await first.countAllowedCalls(1)).toBe(0);
  });

  test.each(RATE_ALGORITHMS)('a settlement and a reset of a %s apply to both versions', async (algorithm) => {
    const { first, startReplica } = await startDeployment(buildRule({ algorithm, limit: 100 }));
    await first.decideCall({ cost: 10 });
    const second = await startReplica(buildRule({ algorithm, limit: 100, window: '2h' }));
    const { receipt } = await second.decideCall({ cost: 50, reserve: true });
    await second.limiter.settle([{ receipt, cost: 5 }]);
    expect([await first.getUsed(), await second.getUsed()]).toEqual([15, 15]);
    await resetUsage(second.limiter, { caller: 'ann' });
    expect([await first.getUsed(), await second.getUsed()]).toEqual([0, 0]);
    await first.decideCall();
    expect(await second.getUsed()).toBe(1);
  });

  test.each(RATE_ALGORITHMS)(
    'a settlement after a rollback of a %s applies to both versions',
    async (algorithm) => {
      const rule = buildRule({ algorithm, limit: 100 });
      const { startReplica } = await startDeployment(rule);
      const second = await startReplica({ ...rule, window: '2h' });
      for (const [cost, expectedUsed] of [
        [30, 30],
        [4, 34],
      ]) {
        const { receipt } = await second.decideCall({ cost: 10, reserve: true });
        const rolledBack = await startReplica(rule);
        await rolledBack.limiter.settle([{ receipt, cost }]);
        expect([await rolledBack.getUsed(), await second.getUsed()]).toEqual([expectedUsed, expectedUsed]);
      }
    },
  );

  test('a log that has pages carries over, and so do its later entries', async () => {
    const { first, startReplica, setTime } = await startDeployment(buildRule({ limit: 1000 }));
    const second = await startReplica(buildRule({ limit: 1000, window: '2h' }));
    for (let index = 0; index < 300; index++) {
      setTime(index);
      await (index < 100 || index % 3 ? first : second).decideCall();
    }
    expect([await first.getUsed(), await second.getUsed()]).toEqual([300, 300]);
  });

  test.each([{ per: ['caller', 'tool'] }, { counts: 'calls' }, { name: 'new', renamed_from: false }])(
    'a rule with %j starts from 0',
    async (change) => {
      const { first, startReplica } = await startDeployment();
      await first.countAllowedCalls(3);
      expect(await (await startReplica(buildRule(change))).countAllowedCalls(4)).toBe(3);
    },
  );

  test('a new rule may take the name that a renamed rule had', async () => {
    const { first, startReplica } = await startDeployment();
    await first.countAllowedCalls(2);
    await startReplica(buildRule({ name: 'payments' }));
    const third = await startReplica(buildRule({ name: 'payments' }), buildRule());
    expect((await third.decideCall()).rules.map(({ remaining }) => remaining)).toEqual([0, 2]);
  });

  test.each([100, 50, 1000])(
    'an old replica with a bucket override of %i returns no usage',
    async (oldLimit) => {
      const buildOverrideRule = (limit, options) =>
        buildRule({ limit: 1, overrides: [{ match: { caller: 'ann' }, limit }], ...options });
      const { first, startReplica, setTime } = await startDeployment(
        buildOverrideRule(oldLimit, { algorithm: 'token_bucket', window: '1s' }),
      );
      const second = await startReplica(buildOverrideRule(100, { algorithm: 'fixed_window', window: '1mo' }));
      expect(await second.countAllowedCalls(100)).toBe(100);
      setTime(0.5);
      await first.decideCall();
      expect(await second.countAllowedCalls(100)).toBe(0);
    },
  );

  test('a restart of an old replica does not make the next change lose usage', async () => {
    const { startReplica, setTime } = await startDeployment(buildRule({ window: '1s' }));
    await (await startReplica(buildRule({ window: '1d' }))).countAllowedCalls(3);
    setTime(5);
    await startReplica(buildRule({ window: '1s' }));
    expect(await (await startReplica(buildRule({ window: '1w' }))).countAllowedCalls(3)).toBe(0);
  });

  test('two rules that exchange their names keep their usage on both files', async () => {
    const buildRules = (...names) =>
      ['search', 'send'].map((tool, i) => buildRule({ name: names[i], match: { tool } }));
    const { startReplica } = await startDeployment(buildRules('a')[0]);
    const first = await startReplica(...buildRules('a', 'b'));
    await first.countAllowedCalls(1);
    const second = await startReplica(...buildRules('b', 'a'));
    await first.history.refreshHistory();
    expect([await second.countAllowedCalls(1), await first.countAllowedCalls(3)]).toEqual([1, 1]);
  });

  test('rules that an earlier edit removed do not make a new rule ambiguous', async () => {
    const keptRule = buildRule({ name: 'kept', per: 'tool' });
    const { startReplica } = await startDeployment(keptRule);
    await startReplica(keptRule, buildRule({ name: 'a', window: '1m' }), buildRule({ name: 'b' }));
    await startReplica(keptRule);
    const replica = await startReplica(keptRule, buildRule({ name: 'daily', window: '1d' }));
    expect(await replica.decideCall()).toMatchObject({ allowed: true });
  });

  test('with shard_by, a replica starts from a copy if the history is unreachable', async () => {
    const { store } = await startLimiter(getRedis(), [buildRule()]);
    async function decideCall(name, backingStore) {
      const rules = parseTestRules({ shard_by: 'caller', rules: [buildRule({ name })] });
      const history = new RuleHistory(backingStore);
      await history.registerRules(rules, 'rules.yaml');
      const limiter = new Limiter({ rules, store: history.wrapStore(backingStore) });
      return (await limiter.decide([{ caller: 'ann', tool: 'search' }]))[0].response;
    }
    await decideCall('pay', store);
    const partialStore = {
      getTimeMs: () => store.getTimeMs(),
      run: async (operations) => (operations[0].shard === undefined ? [undefined] : store.run(operations)),
    };
    expect(await decideCall('payments', partialStore)).toMatchObject({ degraded: false, remaining: 1 });
  });

  test('renamed_from finds usage that was recorded before the store had a history', async () => {
    const original = await startLimiter(getRedis(), [buildRule()]);
    await original.countAllowedCalls(2);
    const rules = parseTestRules({ rules: [buildRule({ name: 'payments', renamed_from: 'pay' })] });
    const history = new RuleHistory(original.store);
    await history.registerRules(rules, 'rules.yaml');
    const limiter = new Limiter({ rules, store: history.wrapStore(original.store) });
    expect((await getUsage(limiter, { caller: 'ann' })).response.usages).toMatchObject([{ used: 2 }]);
  });

  test('replicas that register different files at once all end up in the history', async () => {
    const { first, startReplica } = await startDeployment();
    await first.countAllowedCalls(1);
    const replicas = await Promise.all(
      ['2h', '3h', '4h'].map((window) => startReplica(buildRule({ window }))),
    );
    const allowedCounts = [];
    for (const replica of replicas) allowedCounts.push(await replica.countAllowedCalls(1));
    expect(allowedCounts).toEqual([1, 1, 0]);
  });

  test.each(getSeeds(8))('replicas with random versions allow exactly the limit: seed %i', async (seed) => {
    const random = new Random(seed);
    const buildRandomRule = () =>
      buildRule({
        name: random.pickItem(['a', 'b', 'c']),
        algorithm: random.pickItem(RATE_ALGORITHMS),
        window: random.pickItem(['10h', '20h', '30h']),
        limit: 60,
      });
    const { first, startReplica, setTime } = await startDeployment(buildRandomRule());
    const replicas = [first];
    let allowedCount = 0;
    for (let step = 0; step < 100; step++) {
      setTime(step / 10);
      if (step % 12 === 0) replicas.push(await startReplica(buildRandomRule()));
      allowedCount += await random.pickItem(replicas).countAllowedCalls(random.nextInteger(1, 2));
    }
    expect(allowedCount).toBe(60);
  });
});
