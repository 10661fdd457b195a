// The bounds on what one caller can store.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { resetUsage } from '../../../server/admin/reset';
import { createAdminCaller } from '../../support/admin';
import { parseDescriptors } from '../../../server/api/envoy/request';
import { Limiter } from '../../../server/limiter/limiter';
import { EmbeddedStore } from '../../../server/store/embedded/embedded-store';
import { createGrpcClient } from '../../support/grpc';
import { ALL_RULE_BUILDERS, buildConcurrencyRule, buildFixedWindowRule } from '../../support/limiter-harness';
import { startLimiter } from '../../support/limiter-harness';
import { startRedis } from '../../support/redis';
import { setUpBothStores, setUpSharedRedis } from '../../support/stores';
import { REPO_ROOT, startToolcap } from '../../support/toolcap';
import { parseTestRules } from '../../support/virtual';

const RESERVATION = { cost: 0, reserve: true };
const PER_TOOL = { per: ['caller', 'tool'] };

const buildRefusal = (limitName) => ({
  allowed: false,
  reason: 'REASON_OVER_LIMIT',
  rule: `storage_limits.${limitName}`,
  remaining: 0,
  receipt: '',
});

/** Decides `callCount` calls one by one, and returns whether each was allowed. */
async function decideSequence(decideCall, callCount, buildCall) {
  const outcomes = [];
  for (let index = 0; index < callCount; index++) outcomes.push((await decideCall(buildCall(index))).allowed);
  return outcomes;
}

describe.each(setUpBothStores())('on %s', (_, getRedis) => {
  // Below 20, a replica allows no call without a check.
  const start = (rules, fileOptions = {}) =>
    startLimiter(getRedis(), rules, {
      storage_limits: { receipts: 3, request_ids: 3, subjects: 3 },
      ...fileOptions,
    });
  const rules = [buildFixedWindowRule(100, 3600, { match: { tool: 'search' } })];

  test.each(['search', 'unmatched'])('limits the receipts of the tool %s per caller', async (tool) => {
    const { decideCall, decideCalls, setTime } = await start(rules);
    const call = { ...RESERVATION, tool };
    const decisions = await decideCalls(4, call);
    expect(decisions.map(({ renewWithinMs }) => renewWithinMs)).toEqual([3_600_000, 3_600_000, 3_600_000, 0]);
    expect(decisions[3]).toMatchObject({ ...buildRefusal('receipts'), limit: 3, retryAfterMs: 3_660_000 });
    expect((await decideCall({ ...call, caller: 'bob' })).allowed).toBe(true);
    expect((await decideCall({ tool })).allowed).toBe(true);
    setTime(3659.999);
    expect((await decideCall(call)).allowed).toBe(false);
    setTime(3660);
    expect((await decideCall(call)).allowed).toBe(true);
  });

  test('a call that a storage limit refuses is charged nothing', async () => {
    const { countAllowedCalls, getRemaining } = await start(rules);
    expect(await countAllowedCalls(10, { reserve: true })).toBe(3);
    expect(await getRemaining()).toBe(97);
  });

  test('a receipt that another replica settles stops counting', async () => {
    const { limiter, store, decideCall, setTime } = await start(rules);
    const otherReplica = new Limiter({ rules: limiter.rules, store });
    await decideCall(RESERVATION);
    for (let index = 0; index < 20; index++) {
      setTime(index * 25);
      const { receipt } = await decideCall({ reserve: true });
      expect(await otherReplica.settle([{ receipt }])).toEqual([{ response: { applied: true } }]);
    }
  });

  test('a renewed receipt still counts, and a long lease outlasts the count', async () => {
    const { decideCall, decideCalls, renewReceipt, setTime } = await start([buildConcurrencyRule(9, 86_400)]);
    const decisions = await decideCalls(3);
    expect(decisions[0].renewWithinMs).toBe(86_400_000);
    setTime(3000);
    for (const decision of decisions) await renewReceipt(decision);
    setTime(6000);
    expect(await decideCall()).toMatchObject(buildRefusal('receipts'));
    setTime(20_000);
    expect(await renewReceipt(decisions[0])).toBe(true);
  });

  test.each([
    ['search', [3, 3, 0]],
    ['other', [3, 0, 0]],
  ])(
    'only the attributes of a matching rule divide the limits, with a rule for %s',
    async (tool, expected) => {
      const userRules = [buildFixedWindowRule(100, 3600, { match: { tool }, per: ['user'] })];
      const { countAllowedCalls } = await start(userRules, { attributes: ['user', 'note'] });
      const countReservations = (user, note) =>
        countAllowedCalls(4, { ...RESERVATION, tool: 'search', attributes: { user, note } });
      expect([
        await countReservations('a', '1'),
        await countReservations('b', '1'),
        await countReservations('a', '2'),
      ]).toEqual(expected);
    },
  );

  test.each([
    ['receipts', () => ({ ...RESERVATION, tool: 'named' })],
    ['request_ids', (index) => ({ tool: 'named', requestId: `${index}` })],
    ['subjects', (index) => ({ tool: `tool-${index}` })],
  ])('all sessions of a caller share 10 times the limit of %s', async (limitName, buildFields) => {
    const rule = buildFixedWindowRule(100, 600, {
      per: ['session', 'tool'],
      match: { tool: ['named', '*'] },
    });
    const { decideCall } = await start([rule], {
      attributes: ['session'],
      storage_limits: { [limitName]: 1 },
    });
    const buildCall = (index) => ({ ...buildFields(index), attributes: { session: `${index}` } });
    expect(await decideSequence(decideCall, 10, buildCall)).not.toContain(false);
    expect(await decideCall(buildCall(10))).toMatchObject({ ...buildRefusal(limitName), limit: 10 });
    expect((await decideCall({ ...buildCall(10), caller: 'bob' })).allowed).toBe(true);
    // A call that exceeds both the session's limit and the total reports the limit once.
    const decision = await decideCall({ ...buildCall(11), attributes: { session: '0' } });
    expect(decision.rules.slice(1)).toMatchObject([{ name: `storage_limits.${limitName}` }]);
  });

  test("a settled receipt is subtracted from the session's count and the caller's total", async () => {
    const { decideCall, settleReceipt } = await start(
      [buildFixedWindowRule(100, 600, { per: ['session'] })],
      {
        attributes: ['session'],
        storage_limits: { receipts: 1 },
      },
    );
    for (let index = 0; index < 12; index++) {
      const decision = await decideCall({ ...RESERVATION, attributes: { session: 'a' } });
      expect(decision.allowed).toBe(true);
      await settleReceipt(decision);
    }
  });

  test('a long window refuses new subjects for at most an hour, or until a reset', async () => {
    const { limiter, decideCall, setTime } = await start([buildFixedWindowRule(9, 86_400, PER_TOOL)]);
    const buildCall = (index) => ({ caller: 'ann', tool: `tool-${index}` });
    const decideRange = (offset) => decideSequence(decideCall, 4, (index) => buildCall(offset + index));
    expect(await decideRange(0)).toEqual([true, true, true, false]);
    expect((await decideCall(buildCall(3))).retryAfterMs).toBe(3_600_000);
    setTime(3600);
    expect(await decideRange(3)).toEqual([true, true, true, false]);
    expect(await decideRange(0)).not.toContain(false);
    const rule = 'storage_limits.subjects';
    expect((await resetUsage(limiter, { rule })).error.message).toBe(`caller is required to reset ${rule}`);
    expect(await resetUsage(limiter, { caller: 'ann', rule })).toEqual({
      response: { rules: [rule], subjectCount: 1 },
    });
    expect(await decideRange(6)).toEqual([true, true, true, false]);
  });

  test.each([
    ['receipts', () => RESERVATION],
    ['request_ids', (index) => ({ requestId: `${index}` })],
  ])("a reset clears the caller's total of %s, with one audit event", async (limitName, buildFields) => {
    const { limiter, decideCall } = await start([buildFixedWindowRule(100, 600, { per: ['session'] })], {
      attributes: ['session'],
      storage_limits: { [limitName]: 1 },
    });
    const buildCall = (index) => ({
      ...buildFields(index),
      caller: 'ann',
      attributes: { session: `${index}` },
    });
    expect((await decideSequence(decideCall, 11, buildCall)).indexOf(false)).toBe(10);
    await resetUsage(limiter, { caller: 'ann', rule: `storage_limits.${limitName}` });
    expect((await decideCall(buildCall(10))).allowed).toBe(true);
    const { events } = await createAdminCaller(limiter)('ListAuditEvents');
    expect(events).toMatchObject([{ rule: `storage_limits.${limitName}`, subject: { caller: 'ann' } }]);
  });

  test.each([
    ['a settlement', {}, RESERVATION, false],
    ['a postpaid cost', { postpaid: true }, { cost: 1e9 }, false],
    ['no debt', {}, {}, true],
  ])(
    'a 1 s token bucket counts subjects per hour only if debt is possible: %s',
    async (_name, options, call, expected) => {
      const rule = {
        name: 'bucket',
        algorithm: 'token_bucket',
        limit: 10,
        window: '1s',
        ...PER_TOOL,
        ...options,
      };
      const { limiter, decideCall, setTime } = await start([rule]);
      for (let index = 0; index < 3; index++) {
        const { receipt } = await decideCall({ ...call, tool: `tool-${index}` });
        if (receipt) await limiter.settle([{ receipt, cost: 1e9 }]);
      }
      setTime(3599);
      expect((await decideCall({ ...call, tool: 'new' })).allowed).toBe(expected);
      setTime(3600);
      expect((await decideCall({ ...call, tool: 'new' })).allowed).toBe(true);
    },
  );

  test.each([
    ['1 s', [], 3],
    ['60 s', [buildFixedWindowRule(100, 3600, { name: 'cost' })], 62],
  ])(
    'a counted receipt without reserve expires %s after its lease',
    async (_name, otherRules, ttlSeconds) => {
      const { limiter, decideCall, decideCalls, setTime } = await start([
        buildConcurrencyRule(9, 2),
        ...otherRules,
      ]);
      const isApplied = async ({ receipt }) =>
        (await limiter.settle([{ receipt, cost: 5 }]))[0].response.applied;
      const decisions = await decideCalls(4);
      expect(decisions[3]).toMatchObject(buildRefusal('receipts'));
      setTime(ttlSeconds - 0.001);
      expect(await isApplied(decisions[0])).toBe(true);
      setTime(ttlSeconds * 1.02);
      expect(await isApplied(decisions[1])).toBe(false);
      expect(await decideSequence(decideCall, 4, () => ({}))).toEqual([true, true, true, false]);
    },
  );

  test('a renewal restarts the short TTL, and a receipt with reserve keeps its hour', async () => {
    const { limiter, decideCall, renewReceipt, setTime } = await start([buildConcurrencyRule(9, 2)]);
    const decisions = [await decideCall(), await decideCall({ reserve: true })];
    for (let second = 1; second <= 10; second++) {
      setTime(second);
      expect(await renewReceipt(decisions[0])).toBe(true);
    }
    setTime(14);
    const results = await limiter.settle(decisions.map(({ receipt }) => ({ receipt })));
    expect(results.map(({ response }) => response.applied)).toEqual([false, true]);
  });

  test('limits request ids, and still replays the stored ones', async () => {
    const { decideCall, setTime } = await start(rules);
    const first = await decideCall({ requestId: 'first' });
    const buildCall = (index) => ({ requestId: `${index}` });
    expect(await decideSequence(decideCall, 3, buildCall)).toEqual([true, true, false]);
    expect(await decideCall(buildCall(2))).toMatchObject({
      ...buildRefusal('request_ids'),
      retryAfterMs: 60_000,
    });
    expect(await decideCall({ requestId: 'first' })).toEqual({ ...first, replayed: true });
    setTime(60);
    expect(await decideCall(buildCall(2))).toMatchObject({ allowed: true, replayed: false, remaining: 96 });
  });

  test('counts the request ids of refused calls that report a cost, and still records the cost', async () => {
    const { decideCall } = await start([buildFixedWindowRule(1, 1, { postpaid: true })]);
    await decideSequence(decideCall, 3, (index) => ({ cost: 1, requestId: `${index}` }));
    const decision = await decideCall({ cost: 1, requestId: 'last' });
    expect(decision).toMatchObject({ ...buildRefusal('request_ids'), costRecorded: true });
  });

  test.each(ALL_RULE_BUILDERS)('limits the subjects of unknown tools under %s', async (_name, buildRule) => {
    const toolRules = [buildRule(100, 600, { ...PER_TOOL, match: { tool: ['named', '*'] } })];
    const { decideCall, setTime } = await start(toolRules, { storage_limits: { subjects: 3 } });
    const buildCall = (index) => ({ tool: `tool-${index}` });
    expect(await decideSequence(decideCall, 6, (index) => buildCall(index % 3))).not.toContain(false);
    expect(await decideCall(buildCall(3))).toMatchObject({
      ...buildRefusal('subjects'),
      retryAfterMs: 600_000,
    });
    for (const call of [buildCall(0), { tool: 'named' }, { ...buildCall(3), caller: 'bob' }]) {
      expect((await decideCall(call)).allowed).toBe(true);
    }
    setTime(600);
    expect((await decideCall(buildCall(3))).allowed).toBe(true);
  });

  test.each(['tool', 'path'])('limits the subjects of call groups by %s', async (field) => {
    const { limiter } = await start([buildFixedWindowRule(9, 600, { per: [field] })], {
      attributes: ['path'],
    });
    const decideGroup = async (value) => {
      const members = [{ caller: 'ann' }, { [field]: value }].map((fields) => ({ fields, action: 'charge' }));
      return (await limiter.decideGroup(members)).response.memberDecisions[1];
    };
    const outcomes = await decideSequence(decideGroup, 5, (index) => `/${index % 4}`);
    expect(outcomes).toEqual([true, true, true, false, true]);
  });

  // The caller's total is 10 subjects, and the replica allows none without a check.
  const ONE_SUBJECT = { attributes: ['session', 'path'], storage_limits: { subjects: 1 } };

  test.each([
    [['caller', 'session'], {}],
    [['session'], {}],
    [['path'], { path: 'none' }],
  ])('limits the subjects of a rule with per %j, and normalize %j', async (per, normalize) => {
    const { decideCall } = await start([buildFixedWindowRule(9, 600, { per })], {
      ...ONE_SUBJECT,
      normalize,
    });
    const buildCall = (index) => ({ attributes: { [per.at(-1)]: `${index}` } });
    expect(await decideSequence(decideCall, 10, buildCall)).not.toContain(false);
    expect(await decideCall(buildCall(10))).toMatchObject({ ...buildRefusal('subjects'), limit: 10 });
    expect(await decideCall(buildCall(0))).toMatchObject({ allowed: true, remaining: 7 });
    expect((await decideCall({ ...buildCall(10), caller: 'bob' })).allowed).toBe(true);
  });

  test.each([
    ['caller', 'ann', 'bob'],
    ['remote_address', '192.0.2.1', '192.0.2.2'],
  ])("limits the subjects of a descriptor's own limit per %s", async (key, sender, otherSender) => {
    const { limiter } = await start(rules, ONE_SUBJECT);
    const decideDescriptor = async (index, value = sender) => {
      const entries = [
        { key, value },
        { key: 'undeclared', value: `${index}` },
      ];
      const request = { descriptors: [{ entries, limit: { requestsPerUnit: 5, unit: 3 } }] };
      return (await limiter.decideGroup(parseDescriptors(request, limiter.rules))).response.decision;
    };
    expect((await decideSequence(decideDescriptor, 11, (index) => index)).indexOf(false)).toBe(10);
    expect(await decideDescriptor(0)).toMatchObject({ allowed: true, remaining: 3 });
    expect((await decideDescriptor(10, otherSender)).allowed).toBe(true);
  });

  test('a replica exempts a twentieth of the total of attribute subjects', async () => {
    const rule = buildFixedWindowRule(9, 600, { per: ['session'] });
    const { decideCall } = await start([rule], { ...ONE_SUBJECT, storage_limits: { subjects: 4 } });
    const buildCall = (index) => ({ attributes: { session: `${index}` } });
    expect((await decideSequence(decideCall, 43, buildCall)).indexOf(false)).toBe(42);
    expect((await decideCall(buildCall(0))).allowed).toBe(true);
  });

  test('past the limit, a reported cost creates no subject, but is recorded for the existing ones', async () => {
    const { decideCall, getRemaining } = await start([
      buildFixedWindowRule(100, 600, { name: 'caller', postpaid: true }),
      buildFixedWindowRule(1000, 600, { name: 'tool', postpaid: true, ...PER_TOOL }),
    ]);
    await decideSequence(decideCall, 3, (index) => ({ tool: `tool-${index}`, cost: 1 }));
    const decision = await decideCall({ tool: 'new', cost: 10 });
    expect(decision).toMatchObject({ ...buildRefusal('subjects'), costRecorded: true });
    expect([decision.rules[1].remaining, await getRemaining()]).toEqual([1000, 87]);
  });

  test.each([
    ['subjects', buildFixedWindowRule(9, 600, PER_TOOL), (index) => ({ tool: `tool-${index}` })],
    ['receipts', buildConcurrencyRule(9, 600), () => ({})],
    ['request_ids', buildFixedWindowRule(9, 600), (index) => ({ requestId: `${index}` })],
  ])(
    'past the limit of %s, a shadow rule is not charged and refuses no call',
    async (_name, rule, buildCall) => {
      const { decideCall } = await start([{ ...rule, shadow: true }]);
      await decideSequence(decideCall, 3, buildCall);
      const [first, second] = [await decideCall(buildCall(3)), await decideCall(buildCall(3))];
      expect(first).toMatchObject({ allowed: true, receipt: '', rules: [{ allowed: false }] });
      expect(second).toEqual(first);
    },
  );

  test('a replica allows a twentieth more before it counts in the store', async () => {
    const { countAllowedCalls } = await start(rules, { storage_limits: { receipts: 100 } });
    expect(await countAllowedCalls(200, RESERVATION)).toBe(105);
  });
});

test('the limits apply to the local store during an outage', async () => {
  const rules = parseTestRules({
    storage_limits: { receipts: 2 },
    rules: [buildFixedWindowRule(100, 3600, { on_store_failure: 'local' })],
  });
  const store = { getTimeMs: Date.now, run: async (operations) => operations.map(() => undefined) };
  const fallback = await EmbeddedStore.create();
  const limiter = new Limiter({ rules, store, fallback });
  const reserve = async () =>
    (await limiter.decide([{ caller: 'ann', tool: 'a', reserve: true }]))[0].response;
  const [{ receipt }] = [await reserve(), await reserve()];
  expect(await reserve()).toMatchObject({ ...buildRefusal('receipts'), degraded: true });
  await limiter.settle([{ receipt }]);
  expect((await reserve()).allowed).toBe(true);
  fallback.close();
});

test.each([
  [{ reciepts: 5 }, 'unknown key "reciepts"; did you mean "receipts"?'],
  [{ subjects: 0 }, 'subjects "0" must be an integer from 1'],
  [5, 'expected a map with "receipts", "request_ids" or "subjects"'],
])('storage_limits: %j is an error', (limits, message) => {
  const file = { storage_limits: limits, rules: [buildFixedWindowRule(1, 1)] };
  expect(() => parseTestRules(file)).toThrow(message);
});

describe('in Redis', () => {
  const getRedis = setUpSharedRedis();

  test('the receipt count does not grow with the receipts that were settled', async () => {
    const { decideCall, settleReceipt, setTime } = await startLimiter(
      getRedis(),
      [buildFixedWindowRule(1, 1)],
      { storage_limits: { receipts: 3 } },
    );
    await decideCall(RESERVATION);
    for (let second = 0; second < 200; second++) {
      setTime(second);
      await settleReceipt(await decideCall(RESERVATION));
    }
    const { client } = getRedis();
    const [key, ...otherKeys] = await client.keys('*storage:*');
    expect([await client.strlen(key), otherKeys]).toEqual([40 + 4 * 4, []]);
  });
});

test('under the starter rules, one caller that exceeds every limit cannot fill a 20 MB Redis', async () => {
  const redis = await startRedis({ args: ['--maxmemory', '20mb'] });
  const rules = readFileSync(join(REPO_ROOT, 'server/rules/starter.yaml'), 'utf8');
  const toolcap = await startToolcap({ rules, redis: redis.url });
  const client = createGrpcClient(toolcap.grpc);
  let callCount = 0;
  async function floodUntilRefused(buildCall, shouldSettle = false) {
    for (let batchCount = 0; batchCount < 30; batchCount++) {
      const requests = Array.from({ length: 500 }, () => ({ caller: 'abuser', ...buildCall(callCount++) }));
      const decisions = (await client.callMethod('ShouldAllowBatch', { requests })).results.map(
        (r) => r.response,
      );
      const receipts = shouldSettle ? decisions.flatMap(({ receipt }) => receipt || []) : [];
      const stream = client.stub.SettleStream();
      stream.end({ requests: receipts.map((receipt) => ({ receipt, cost: 0 })) });
      await stream.toArray();
      if (decisions.at(-1).rule.startsWith('storage_limits.')) return decisions.at(-1).rule;
    }
  }
  try {
    const buildToolName = (index) => `${index}`.padEnd(100, 'x');
    const refusingRules = [
      await floodUntilRefused((index) => ({ tool: buildToolName(index), ...RESERVATION }), true),
      await floodUntilRefused(
        (index) => ({ tool: 'send_email', ...RESERVATION, requestId: `${index}` }),
        true,
      ),
      await floodUntilRefused(() => ({ tool: 'send_email', ...RESERVATION })),
    ];
    const limitNames = ['subjects', 'request_ids', 'receipts'];
    expect(refusingRules).toEqual(limitNames.map((name) => `storage_limits.${name}`));
    const usedBytes = Number(/used_memory:(\d+)/.exec(await redis.client.info('memory'))[1]);
    expect(usedBytes).toBeLessThan(14e6);

    const otherCall = { caller: 'ann', tool: 'new_tool', reserve: true, requestId: 'a' };
    expect(await client.callMethod('ShouldAllow', otherCall)).toMatchObject({
      allowed: true,
      degraded: false,
    });
    for (const limit of limitNames) {
      expect(
        await toolcap.getMetric(`toolcap_storage_limit_exceeded_total{limit="${limit}"}`),
      ).toBeGreaterThan(0);
      expect(toolcap.getLogs()).toContainEqual(
        expect.objectContaining({ level: 'warn', limit, subject: 'storage:caller=abuser' }),
      );
    }
  } finally {
    client.close();
    await toolcap.stop();
    await redis.stop();
  }
});
