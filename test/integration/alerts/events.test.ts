import { Limiter } from '../../../server/limiter/limiter';
import { pollOutbox } from '../../../server/store/alerts/outbox';
import { EmbeddedStore } from '../../../server/store/embedded/embedded-store';
import { RuleHistory } from '../../../server/store/history/rule-history';
import { NOT_RUN_RESULT } from '../../../server/store/types';
import { createAdminCaller } from '../../support/admin';
import { listAllAlerts } from '../../support/alerts';
import {
  ALL_RULE_BUILDERS,
  buildFixedWindowRule,
  buildSlidingLogRule,
  RATE_RULE_BUILDERS,
  startLimiter,
} from '../../support/limiter-harness';
import { setUpBothStores } from '../../support/stores';
import { parseTestRules } from '../../support/virtual';
import { waitUntil } from '../../support/wait';

const ALERT_AT = { alert_at: ['80%', '100%'] };

/** Each alert as [threshold, used, limit]. */
const listLevels = async (limiter) =>
  (await listAllAlerts(limiter)).map(({ threshold, used, limit }) => [threshold, used, limit]);

const stores = setUpBothStores();

describe.each(stores)('on %s', (_, getRedis) => {
  const startWithRule = (rule, fileOptions = {}) => startLimiter(getRedis(), [rule], fileOptions);

  test.each(ALL_RULE_BUILDERS)(
    '%s has one event per threshold, from the call that reaches it',
    async (_, buildRule) => {
      const { limiter, decideCalls } = await startWithRule(buildRule(10, 60, ALERT_AT));
      await decideCalls(3);
      await decideCalls(4);
      await decideCalls(5, { dryRun: true });
      expect(await listLevels(limiter)).toEqual([]);
      await decideCalls(2);
      await decideCalls(5);
      expect(await listLevels(limiter)).toEqual([
        [80, 8, 10],
        [100, 10, 10],
      ]);
    },
  );

  test('a fixed window has its second event after aggregated calls beside the first marker', async () => {
    const { limiter, decideCalls } = await startWithRule(buildFixedWindowRule(10, 60, ALERT_AT));
    for (const callCount of [8, 1, 1]) await decideCalls(callCount);
    expect(await listLevels(limiter)).toEqual([
      [80, 8, 10],
      [100, 10, 10],
    ]);
  });

  test('a fixed window has new events in the next window', async () => {
    const { limiter, decideCall, setTime } = await startWithRule(buildFixedWindowRule(10, 60, ALERT_AT));
    for (const seconds of [59, 60]) {
      setTime(seconds);
      await decideCall({ cost: 9 });
    }
    expect((await listAllAlerts(limiter)).map(({ time, resetAfterMs }) => [time, resetAfterMs])).toEqual([
      ['2029-01-01T00:00:59.000Z', 1000],
      ['2029-01-01T00:01:00.000Z', 60_000],
    ]);
  });

  test('a rolling rule with a long log has at most one event per window length', async () => {
    const rule = buildSlidingLogRule(200, 100, { alert_at: '25%' });
    const others = Array.from({ length: 20 }, (_, i) =>
      buildFixedWindowRule(999, 999, { name: `other-${i}`, match: { tool: 'other' } }),
    );
    const { limiter, decideCall, setTime } = await startLimiter(getRedis(), [rule, ...others]);
    await decideCall({ tool: 'other' });
    for (let seconds = 1; seconds < 160; seconds++) {
      setTime(seconds);
      await decideCall();
    }
    expect((await listAllAlerts(limiter)).map(({ time }) => time.slice(14, 19))).toEqual(['00:49', '02:29']);
  });

  test.each(RATE_RULE_BUILDERS)('a settlement under %s reaches a threshold once', async (_, buildRule) => {
    const { limiter, decideCall, settleReceipt } = await startWithRule(buildRule(100, 60, ALERT_AT));
    await settleReceipt(await decideCall({ cost: 80, reserve: true }), { cost: 10 });
    await settleReceipt(await decideCall({ cost: 1, reserve: true }), { cost: 120 });
    expect(await listLevels(limiter)).toEqual([
      [80, 80, 100],
      [100, 130, 100],
    ]);
  });

  test('a postpaid report reaches a threshold even if another rule refuses the call', async () => {
    const rules = [
      buildFixedWindowRule(10, 60, { ...ALERT_AT, postpaid: true }),
      buildSlidingLogRule(1, 60, ALERT_AT),
    ];
    const { limiter, decideCall } = await startLimiter(getRedis(), rules);
    expect((await decideCall({ cost: 15 })).allowed).toBe(false);
    expect(await listLevels(limiter)).toEqual([
      [80, 15, 10],
      [100, 15, 10],
    ]);
  });

  test('units that a grant paid in an earlier window do not count toward a threshold', async () => {
    const { limiter, decideCall, setTime } = await startWithRule(buildFixedWindowRule(10, 60, ALERT_AT));
    const grant = { rule: 'fixed_window', caller: 'bob', amount: 90, expiresAt: '2099-01-01T00:00:00Z' };
    await createAdminCaller(limiter)('Grant', grant);
    await decideCall({ caller: 'bob', cost: 100 });
    setTime(60);
    for (const cost of [1, 7]) await decideCall({ caller: 'bob', cost });
    expect(await listLevels(limiter)).toEqual([
      [80, 100, 100],
      [100, 100, 100],
      [80, 8, 10],
    ]);
  });

  test("the limit is that of the file's override, the run-time override and the grants", async () => {
    const overrides = [{ match: { caller: 'ann' }, limit: 20 }];
    const { limiter, decideCall } = await startWithRule(
      buildFixedWindowRule(10, 60, { ...ALERT_AT, overrides }),
    );
    const callAdmin = createAdminCaller(limiter);
    await callAdmin('SetOverride', { rule: 'fixed_window', caller: 'bob', limit: 5 });
    await callAdmin('Grant', { rule: 'fixed_window', caller: 'bob', amount: 25 });
    for (const [caller, cost] of [
      ['ann', 15],
      ['ann', 1],
      ['bob', 23],
      ['bob', 1],
      ['bob', 6],
    ])
      await decideCall({ caller, cost });
    expect(await listLevels(limiter)).toEqual([
      [80, 16, 20],
      [80, 24, 30],
      [100, 30, 30],
    ]);
  });

  test('usage from before alert_at was set has its event at the next charge', async () => {
    const { limiter, decideCall, reloadRules } = await startWithRule(buildFixedWindowRule(100, 60));
    await decideCall({ cost: 90 });
    reloadRules([buildFixedWindowRule(100, 60, ALERT_AT)]);
    await decideCall();
    reloadRules([buildFixedWindowRule(100, 60)]);
    await decideCall();
    reloadRules([buildFixedWindowRule(100, 60, ALERT_AT)]);
    await decideCall();
    expect(await listLevels(limiter)).toEqual([[80, 91, 100]]);
  });

  test('a shadow rule has events, and Reset allows new ones', async () => {
    const { limiter, decideCall } = await startWithRule(
      buildFixedWindowRule(10, 60, { ...ALERT_AT, shadow: true }),
    );
    await decideCall({ cost: 8 });
    await createAdminCaller(limiter)('Reset', { caller: 'ann' });
    await decideCall({ cost: 9 });
    expect(await listLevels(limiter)).toEqual([
      [80, 8, 10],
      [80, 9, 10],
    ]);
  });

  test('names and subjects keep their text, and a subject of over 1,200 bytes has its digest', async () => {
    const [name, caller] = ['"月" \\ 😀', 'a=b&c%26"\\\n\u007f}s:é😀'];
    const rule = buildFixedWindowRule(1, 60, { name, per: ['caller', 'tool'], alert_at: '100%' });
    const { limiter, decideCall } = await startWithRule(rule, { shard_by: 'tool' });
    await decideCall({ caller });
    await decideCall({ caller: caller.repeat(20) });
    await decideCall({ caller: '&'.repeat(500) });
    expect(await listAllAlerts(limiter)).toMatchObject([
      { rule: name, subject: { caller, tool: 'search' }, subjectDigest: '' },
      { rule: name, subject: { caller: caller.repeat(20) }, subjectDigest: '' },
      { rule: name, subjectDigest: expect.stringMatching(/^[\w-]{22}$/) },
    ]);
  });
});

describe('on Redis', () => {
  const getRedis = stores[0][1];
  async function startWithEvent() {
    const harness = await startLimiter(getRedis(), [buildFixedWindowRule(10, 60, ALERT_AT)]);
    await harness.decideCall({ caller: 'first', cost: 8 });
    return { ...harness, outboxKey: (await getRedis().client.keys('*t:alerts'))[0] };
  }

  test('an unreadable outbox fails no decision, and the event is recorded when it is readable', async () => {
    const { limiter, decideCall, outboxKey } = await startWithEvent();
    await getRedis().client.set(outboxKey, 'not a hash');
    expect(await decideCall({ cost: 8 })).toMatchObject({ allowed: true, degraded: false });
    await getRedis().client.del(outboxKey);
    await decideCall();
    expect(await listLevels(limiter)).toEqual([[80, 9, 10]]);
  });

  test('event 100,001 overwrites event 1, which is reported as dropped', async () => {
    const { store, decideCall, outboxKey } = await startWithEvent();
    const { client } = getRedis();
    const header = await client.hgetBuffer(outboxKey, 'header');
    header.writeUIntLE(100_000, 1, 6);
    header.writeUIntLE(100_000, 7, 6);
    await client.hset(outboxKey, 'header', header);
    expect((await decideCall({ cost: 8 })).allowed).toBe(true);
    expect(await client.hkeys(outboxKey)).toHaveLength(2);
    expect(await pollOutbox(store, undefined, undefined)).toMatchObject({
      droppedCount: 0,
      unloggedEvents: [{ eventNumber: 100_001, data: { subject: { caller: 'ann' } } }],
    });
    expect(await pollOutbox(store, undefined, 0)).toMatchObject({ droppedCount: 1, pendingCount: 1 });
    expect((await pollOutbox(store, undefined, 0)).droppedCount).toBe(0);
  });
});

test('a renamed rule repeats no event, and a receipt of its old name reaches a threshold', async () => {
  const embeddedStore = await EmbeddedStore.create();
  const history = new RuleHistory(embeddedStore);
  const limiter = new Limiter({
    rules: parseTestRules({ rules: [buildSlidingLogRule(1, 1)] }),
    store: history.wrapStore(embeddedStore),
  });
  const loadRule = async (name) => {
    const rules = parseTestRules({ rules: [buildSlidingLogRule(10, 3600, { ...ALERT_AT, name })] });
    await history.registerRules(rules, 'rules.yaml');
    limiter.rules = rules;
  };
  await loadRule('old');
  const [{ response }] = await limiter.decide([{ caller: 'ann', tool: 'a', cost: 8, reserve: true }]);
  await loadRule('new');
  await limiter.decide([{ caller: 'ann', tool: 'a' }]);
  await limiter.settle([{ receipt: response.receipt, cost: 9 }]);
  expect(await listAllAlerts(limiter)).toMatchObject([
    { rule: 'old', threshold: 80 },
    { rule: 'new', threshold: 100 },
  ]);
  limiter.store.close();
});

test('usage that `local` counted in an outage has its event in the store, after the recovery', async () => {
  const [embeddedStore, fallback] = [await EmbeddedStore.create(), await EmbeddedStore.create()];
  const store = {
    isAvailable: false,
    run: async (operations, _, onLateResult) =>
      store.isAvailable
        ? embeddedStore.run(operations)
        : operations.map((_, index) => void onLateResult?.(index, NOT_RUN_RESULT)),
    getTimeMs: Date.now,
    close() {},
  };
  const rules = parseTestRules({
    rules: [buildSlidingLogRule(10, 3600, { ...ALERT_AT, on_store_failure: 'local' })],
  });
  const limiter = new Limiter({ rules, store, fallback });
  const [{ response }] = await limiter.decide([{ caller: 'ann', tool: 'a', cost: 8, reserve: true }]);
  await limiter.settle([{ receipt: response.receipt, cost: 9 }]);
  expect(await listLevels(new Limiter({ rules, store: fallback }))).toEqual([]);
  store.isAvailable = true;
  await waitUntil(async () => (await listLevels(limiter)).length > 0);
  expect(await listLevels(limiter)).toEqual([[80, 9, 10]]);
  [embeddedStore, fallback].forEach((openStore) => openStore.close());
});
