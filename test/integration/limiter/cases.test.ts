// Examples with hard-coded expected results. Numeric times are seconds since the start of a window.
import { resetUsage } from '../../../server/admin/reset';
import { getUsage } from '../../../server/admin/usage';
import { Limiter } from '../../../server/limiter/limiter';
import { parseTestRules, START_MS } from '../../support/virtual';
import {
  ALL_RULE_BUILDERS,
  buildTokenBucketRule,
  buildFixedWindowRule,
  buildSlidingLogRule,
  RATE_RULE_BUILDERS,
  buildSlidingWindowRule,
  buildConcurrencyRule,
  startLimiter,
} from '../../support/limiter-harness';
import { setUpBothStores } from '../../support/stores';

const HOUR_MS = 3_600_000;
const NEVER_FITS_REFUSAL = { allowed: false, reason: 'REASON_NEVER_FITS', retryAfterMs: 0 };
const buildAllowedResult = (remaining) => ({ allowed: true, remaining });
const buildRefusal = (retryAfterMs) => ({ allowed: false, reason: 'REASON_OVER_LIMIT', retryAfterMs });
const listBothOrders = (rules) => [[rules], [rules.toReversed()]];

describe.each(setUpBothStores())('on %s', (_, getRedis) => {
  const createLimiter = (rules) => startLimiter(getRedis(), rules);

  describe('charging', () => {
    describe.each(ALL_RULE_BUILDERS)('%s', (_, buildRule) => {
      test.each(listBothOrders([buildRule(10, 60, { name: 'shared', per: [] }), buildRule(3, 60)]))(
        'refused calls are not charged to a shared rule (order %#)',
        async (rules) => {
          const { countAllowedCalls } = await createLimiter(rules);
          expect(await countAllowedCalls(20, { caller: 'a' })).toBe(3);
          expect(await countAllowedCalls(5, { caller: 'b' })).toBe(3);
          expect(await countAllowedCalls(5, { caller: 'c' })).toBe(3);
          expect(await countAllowedCalls(5, { caller: 'd' })).toBe(1);
        },
      );

      test('500 concurrent calls on two replicas are allowed exactly up to the limit', async () => {
        const { limiter, store } = await createLimiter([buildRule(40, 60)]);
        const replicas = [limiter, new Limiter({ rules: limiter.rules, store })];
        const results = await Promise.all(
          Array.from({ length: 500 }, (_, index) => replicas[index % 2].decide([{ caller: 'a', tool: 't' }])),
        );
        const allowedDecisions = results
          .map(([{ response }]) => response)
          .filter((decision) => decision.allowed);
        expect(allowedDecisions.map(({ remaining }) => remaining).sort((a, b) => a - b)).toEqual([
          ...Array(40).keys(),
        ]);
      });

      test('a rule that matches through several patterns is charged once', async () => {
        const { decideCalls } = await createLimiter([
          buildRule(4, 60, { match: [{ tool: ['sea*', '*rch'] }, { caller: 'ann' }] }),
        ]);
        expect(await decideCalls(5)).toMatchObject([
          ...[3, 2, 1, 0].map(buildAllowedResult),
          { allowed: false },
        ]);
      });

      test('a rule that matches two members of a call group is charged once', async () => {
        const { limiter } = await createLimiter([buildRule(4, 60)]);
        const members = ['a', 'b'].map((tool) => ({ fields: { caller: 'ann', tool }, action: 'charge' }));
        for (const expected of [...[3, 2, 1, 0].map(buildAllowedResult), { allowed: false }]) {
          expect((await limiter.decideGroup(members)).response.decision).toMatchObject(expected);
        }
      });

      test('calls with the same timestamp are each counted', async () => {
        const { countAllowedCalls } = await createLimiter([buildRule(100, 60)]);
        expect(await countAllowedCalls(1000)).toBe(100);
      });

      test('a limit of 0 refuses every call, including one of cost 0', async () => {
        const { decideCall } = await createLimiter([buildRule(0, 60)]);
        expect(await decideCall()).toMatchObject({ ...NEVER_FITS_REFUSAL, limit: 0, remaining: 0 });
        expect(await decideCall({ cost: 0 })).toMatchObject(NEVER_FITS_REFUSAL);
      });
    });

    test.each([':', '|', '=', ',', ' ', '\0', '\n', '}', '\\', '%', '"', ':tool=', '1:'])(
      'subjects that differ only in which field contains %j are counted separately',
      async (separator) => {
        const { decideCall } = await createLimiter([
          buildFixedWindowRule(1, 60, { per: ['caller', 'tool'] }),
        ]);
        expect(await decideCall({ caller: `a${separator}b`, tool: 'c' })).toMatchObject(
          buildAllowedResult(0),
        );
        expect(await decideCall({ caller: 'a', tool: `b${separator}c` })).toMatchObject(
          buildAllowedResult(0),
        );
      },
    );

    test('a call that a concurrency rule refuses is not charged to a rate rule', async () => {
      const { decideCall, settleReceipt } = await createLimiter([
        buildFixedWindowRule(2, 60),
        buildConcurrencyRule(1, 30),
      ]);
      const firstDecision = await decideCall();
      expect(await decideCall()).toMatchObject({
        ...buildRefusal(30_000),
        rules: [buildAllowedResult(1), { allowed: false }],
      });
      await settleReceipt(firstDecision);
      expect(await decideCall()).toMatchObject(buildAllowedResult(0));
    });

    test('a refused high-cost call is not charged to a token bucket', async () => {
      const { decideCall } = await createLimiter([buildTokenBucketRule(1, 10, { burst: 10 })]);
      expect(await decideCall({ cost: 8 })).toMatchObject(buildAllowedResult(2));
      expect(await decideCall({ cost: 5 })).toMatchObject(buildRefusal(30_000));
      expect(await decideCall({ cost: 1_000_000 })).toMatchObject(NEVER_FITS_REFUSAL);
      expect(await decideCall({ cost: 2 })).toMatchObject(buildAllowedResult(0));
    });

    test('a limit of 0 refuses calls regardless of burst', async () => {
      const { decideCall } = await createLimiter([buildTokenBucketRule(0, 60, { burst: 5 })]);
      expect(await decideCall()).toMatchObject(NEVER_FITS_REFUSAL);
    });
  });

  describe('retry delays and arithmetic', () => {
    test('retryAfterMs is rounded up', async () => {
      const { decideCalls } = await createLimiter([buildTokenBucketRule(3, 10, { burst: 1 })]);
      expect(await decideCalls(2)).toMatchObject([buildAllowedResult(0), buildRefusal(3334)]);
    });

    test('a sliding log’s retryAfterMs is the time until enough entries have expired', async () => {
      const { decideCall, setTime } = await createLimiter([buildSlidingLogRule(10, 60)]);
      for (const [seconds, cost] of [
        [0, 2],
        [10, 3],
        [20, 5],
      ]) {
        setTime(seconds);
        await decideCall({ cost });
      }
      setTime(30);
      expect(await decideCall({ cost: 4 })).toMatchObject(buildRefusal(40_000));
    });

    test.each(
      listBothOrders([buildFixedWindowRule(5, 60), buildFixedWindowRule(5, 3600, { name: 'hourly' })]),
    )('retryAfterMs is the maximum over the refusing rules (order %#)', async (rules) => {
      const { decideCalls, setTime } = await createLimiter(rules);
      setTime(10);
      expect((await decideCalls(6))[5]).toMatchObject({ ...buildRefusal(3_590_000), rule: 'hourly' });
    });

    test.each(RATE_RULE_BUILDERS)(
      '%s: a cost above the limit is refused with no retry delay',
      async (_, buildRule) => {
        const { decideCall } = await createLimiter([buildRule(3, 60)]);
        expect(await decideCall({ cost: 4 })).toMatchObject({ ...NEVER_FITS_REFUSAL, remaining: 3 });
        expect(await decideCall({ cost: 3 })).toMatchObject(buildAllowedResult(0));
      },
    );

    test('a sliding window weights the previous window by its overlap', async () => {
      const { decideCall, setTime } = await createLimiter([buildSlidingWindowRule(100, 60)]);
      await decideCall({ cost: 50 });
      setTime(66);
      expect(await decideCall({ cost: 10 })).toMatchObject(buildAllowedResult(45));
    });

    test.each(RATE_RULE_BUILDERS)(
      '%s: the maximum limit is counted exactly after 30 idle days',
      async (_, buildRule) => {
        const { decideCall, setTime } = await createLimiter([buildRule(10 ** 12, 86_400)]);
        expect(await decideCall()).toMatchObject(buildAllowedResult(999_999_999_999));
        setTime(30 * 86_400);
        expect(await decideCall()).toMatchObject(buildAllowedResult(999_999_999_999));
      },
    );

    test('moving the clock back adds no tokens', async () => {
      const { countAllowedCalls, setTime } = await createLimiter([buildTokenBucketRule(10, 1, { burst: 3 })]);
      for (const [seconds, callCount, expectedCount] of [
        [0.1, 1, 1],
        [0, 4, 2],
        [0.1, 3, 0],
        [0.2, 3, 1],
      ]) {
        setTime(seconds);
        expect(await countAllowedCalls(callCount)).toBe(expectedCount);
      }
    });

    test('an empty token bucket’s state is kept until it has refilled', async () => {
      const { decideCall, getRemaining, setTime } = await createLimiter([
        buildTokenBucketRule(1, 15, { burst: 3 }),
      ]);
      expect(await decideCall({ cost: 3 })).toMatchObject({ resetAfterMs: 45_000 });
      setTime(44.999);
      expect(await getRemaining()).toBe(2);
      setTime(45);
      expect(await getRemaining()).toBe(3);
    });

    test.each([
      ['fixed_window', buildFixedWindowRule, 60, buildRefusal(3_540_000)],
      ['sliding_log', buildSlidingLogRule, 0, buildRefusal(3_480_000)],
      ['token_bucket', buildTokenBucketRule, 2, buildRefusal(60_000)],
      ['sliding_window', buildSlidingWindowRule, 1, buildRefusal(60_000)],
    ])(
      '%s: a limit of 60 per hour, with 60 calls at 12:59 and 60 calls at 13:01',
      async (_, buildRule, expectedCount, expectedRefusal) => {
        const { countAllowedCalls, decideCall, setTime } = await createLimiter([buildRule(60, 3600)]);
        setTime('2029-01-01T12:59Z');
        expect(await countAllowedCalls(60)).toBe(60);
        setTime('2029-01-01T13:01Z');
        expect(await countAllowedCalls(60)).toBe(expectedCount);
        expect(await decideCall()).toMatchObject(expectedRefusal);
      },
    );
  });

  describe('calendar windows', () => {
    test.each([
      ['a 23-hour day', '1d', 'Europe/Berlin', '2027-03-28T00:00+01:00', 23],
      ['a 25-hour day', '1d', 'Europe/Berlin', '2027-10-31T00:00+02:00', 25],
      ['a day whose midnight is skipped', '1d', 'America/Santiago', '2027-09-05T01:00-03:00', 23],
      ['a day whose midnight is repeated', '1d', 'America/Havana', '2027-11-07T00:00-04:00', 25],
      ['a day with a half-hour DST shift', '1d', 'Australia/Lord_Howe', '2027-04-04T00:00+11:00', 24.5],
      ['a week from Monday that has a 23-hour day', '1w', 'America/New_York', '2027-03-08T00:00-05:00', 167],
      ['February of a leap year', '1mo', 'Asia/Tokyo', '2028-02-01T00:00+09:00', 29 * 24],
      ['a leap year', '1y', 'Asia/Tokyo', '2028-01-01T00:00+09:00', 366 * 24],
      ['a non-leap year', 'Year', 'UTC', '2027-01-01T00:00Z', 365 * 24],
      ['February of a non-leap year', '1mo', 'UTC', '2027-02-01T00:00Z', 28 * 24],
      ['a month longer than 31 days', '1mo', 'Europe/Berlin', '2027-10-01T00:00+02:00', 31 * 24 + 1],
    ])('%s is one window', async (_, window, timezone, windowStart, hours) => {
      const { decideCall, decideCalls, clock } = await createLimiter([
        buildFixedWindowRule(1, 0, { window, timezone }),
      ]);
      clock.now = Date.parse(windowStart) - 1;
      expect(await decideCalls(2)).toMatchObject([buildAllowedResult(0), buildRefusal(1)]);
      clock.now += 1;
      expect(await decideCalls(2)).toMatchObject([buildAllowedResult(0), buildRefusal(hours * HOUR_MS)]);
      clock.now += hours * HOUR_MS - 1;
      expect(await decideCall()).toMatchObject(buildRefusal(1));
      clock.now += 1;
      expect(await decideCall()).toMatchObject(buildAllowedResult(0));
    });

    test('a reservation in a calendar year can be settled', async () => {
      const { decideCall, settleReceipt, getRemaining } = await createLimiter([
        buildFixedWindowRule(10, 0, { window: '1y' }),
      ]);
      await settleReceipt(await decideCall({ cost: 8, reserve: true }), { cost: 3 });
      expect(await getRemaining({ cost: 0 })).toBe(7);
    });

    test('a first_call window starts with the first charge', async () => {
      const { decideCall, decideCalls, setTime } = await createLimiter([
        buildFixedWindowRule(1, 60, { align: 'first_call' }),
      ]);
      await decideCall({ cost: 0 });
      setTime(45);
      expect(await decideCalls(2)).toMatchObject([buildAllowedResult(0), buildRefusal(60_000)]);
    });
  });

  describe('reservations, postpaid costs and slots', () => {
    test.each(RATE_RULE_BUILDERS)(
      '%s: concurrent reservations cannot exceed the limit, and a receipt settles once',
      async (_, buildRule) => {
        const { decideCall, settleReceipt, getRemaining } = await createLimiter([buildRule(100, 60)]);
        const decisions = await Promise.all(
          Array.from({ length: 5 }, () => decideCall({ cost: 60, reserve: true })),
        );
        const allowedDecisions = decisions.filter((decision) => decision.allowed);
        expect(allowedDecisions).toHaveLength(1);
        for (const isApplied of [true, false]) {
          expect(await settleReceipt(allowedDecisions[0], { cost: 25 })).toBe(isApplied);
          expect(await getRemaining()).toBe(75);
        }
      },
    );

    test.each([
      ['fixed_window', buildFixedWindowRule, 50_000],
      ['sliding_log', buildSlidingLogRule, 60_000],
      ['token_bucket', buildTokenBucketRule, 90_600],
      ['sliding_window', buildSlidingWindowRule, 86_240],
    ])('%s: a postpaid cost above the remaining capacity is recorded', async (_, buildRule, waitMs) => {
      const { decideCall, setTime } = await createLimiter([buildRule(100, 60, { postpaid: true })]);
      setTime(10);
      await decideCall({ cost: 250 });
      expect(await decideCall({ cost: 0 })).toMatchObject(buildRefusal(waitMs));
    });

    test.each(RATE_RULE_BUILDERS)(
      '%s: postpaid usage saturates instead of overflowing',
      async (_, buildRule) => {
        const { decideCalls, limiter } = await createLimiter([buildRule(10 ** 12, 60, { postpaid: true })]);
        await decideCalls(300, { cost: 10 ** 12 });
        const { response } = await getUsage(limiter, { caller: 'ann' });
        expect(response.usages).toMatchObject([{ used: 2 ** 48 - 1, remaining: 0 }]);
      },
    );

    test('a token bucket’s debt is capped at 366 days of refill', async () => {
      const { decideCall } = await createLimiter([buildTokenBucketRule(1, 86_400, { postpaid: true })]);
      expect(await decideCall({ cost: 10 ** 12 })).toMatchObject({ resetAfterMs: 366 * 24 * HOUR_MS });
    });

    test.each([[[{ cost: 1 }, {}]], [[{}, { cost: 1 }]]])(
      'a refused call group records a postpaid cost that either member specifies (order %#)',
      async (costs) => {
        const { limiter } = await createLimiter([
          buildFixedWindowRule(5, 60, { postpaid: true }),
          buildFixedWindowRule(0, 60, { name: 'blocked' }),
        ]);
        const members = costs.map((cost) => ({ fields: { caller: 'ann' }, action: 'charge', ...cost }));
        const { decision } = (await limiter.decideGroup(members)).response;
        expect(decision).toMatchObject({ allowed: false, rules: [{ remaining: 4 }, { allowed: false }] });
      },
    );

    test.each(listBothOrders([{ action: 'check', cost: 0 }, { action: 'charge' }]))(
      'a refused call group records nothing if its only explicit cost is 0 (order %#)',
      async (actions) => {
        const { limiter } = await createLimiter([
          buildFixedWindowRule(5, 60, { postpaid: true }),
          buildFixedWindowRule(0, 60, { name: 'blocked' }),
        ]);
        const members = actions.map((action) => ({ fields: { caller: 'ann' }, ...action }));
        const { decision } = (await limiter.decideGroup(members)).response;
        expect(decision).toMatchObject({
          costRecorded: false,
          rules: [{ remaining: 5 }, { allowed: false }],
        });
      },
    );

    test('two refunds of one allowance both report the quota of the merged check', async () => {
      const overrides = [{ match: { tool: 'erase' }, limit: 0 }];
      const { limiter, decideCall } = await createLimiter([
        buildFixedWindowRule(100, 60, { postpaid: true, overrides }),
      ]);
      await decideCall({ cost: 60 });
      const members = ['search', 'erase'].map((tool) => ({
        fields: { caller: 'ann', tool },
        action: 'refund',
        cost: 10,
      }));
      const { response } = await limiter.decideGroup(members);
      expect(response.memberDecisions).toMatchObject(
        Array(2).fill({ allowed: true, limit: 0, remaining: 0 }),
      );
    });

    test('a call that acquires no slot has the receipt TTL as its renewWithinMs', async () => {
      const { decideCall } = await createLimiter([buildConcurrencyRule(1, 5, { counts: 'cost' })]);
      expect(await decideCall({ cost: 0, reserve: true })).toMatchObject({ renewWithinMs: HOUR_MS });
    });

    test('without reserve, only a call that acquires a slot gets a receipt', async () => {
      const { decideCall, decideCalls } = await createLimiter([
        buildConcurrencyRule(2, 60, { counts: 'cost', shadow: true }),
      ]);
      expect(await decideCall({ cost: 0 })).toMatchObject({ allowed: true, receipt: '' });
      const decisions = await decideCalls(4);
      expect(decisions.map(({ allowed, receipt }) => [allowed, receipt !== ''])).toEqual([
        [true, true],
        [true, true],
        [true, false],
        [true, false],
      ]);
    });

    test('a shadow concurrency rule does not make a call invalid when over 128 rules match', async () => {
      const rateRules = Array.from({ length: 128 }, (_, index) =>
        buildFixedWindowRule(5, 60, { name: `r${index}` }),
      );
      const { decideCall } = await createLimiter([
        ...rateRules,
        buildConcurrencyRule(2, 60, { shadow: true }),
      ]);
      expect(await decideCall()).toMatchObject({ allowed: true, receipt: '' });
    });

    test('a refund is not applied to the next window', async () => {
      const { decideCall, settleReceipt, getRemaining, setTime } = await createLimiter([
        buildFixedWindowRule(100, 60),
      ]);
      setTime(59);
      const firstDecision = await decideCall({ cost: 80, reserve: true });
      setTime(61);
      await decideCall({ cost: 50 });
      expect(await settleReceipt(firstDecision, { cost: 10 })).toBe(true);
      expect(await getRemaining()).toBe(50);
    });

    test('a refund of tokens that have already refilled adds no capacity', async () => {
      const { decideCall, settleReceipt, getRemaining, setTime } = await createLimiter([
        buildTokenBucketRule(60, 60),
      ]);
      const firstDecision = await decideCall({ cost: 60, reserve: true });
      setTime(60);
      await decideCall({ cost: 60 });
      expect(await settleReceipt(firstDecision, { cost: 0 })).toBe(true);
      expect(await getRemaining()).toBe(0);
    });

    test('an unsettled slot is released at lease expiry while another slot is in use', async () => {
      const { decideCall, settleReceipt, getRemaining, setTime } = await createLimiter([
        buildConcurrencyRule(2, 5),
      ]);
      await decideCall();
      for (let seconds = 0; seconds < 5; seconds += 0.5) {
        setTime(seconds);
        expect(await settleReceipt(await decideCall())).toBe(true);
        expect(await getRemaining()).toBe(1);
      }
      setTime(5);
      expect(await getRemaining()).toBe(2);
    });

    test('a settlement after lease expiry does not release another call’s slot', async () => {
      const { decideCall, settleReceipt, setTime } = await createLimiter([buildConcurrencyRule(1, 5)]);
      const expiredDecision = await decideCall();
      setTime(6);
      await decideCall();
      await settleReceipt(expiredDecision);
      await settleReceipt(expiredDecision);
      expect(await decideCall()).toMatchObject(buildRefusal(5000));
    });

    test('renewal extends an active lease, but not an expired one', async () => {
      const { decideCall, renewReceipt, getRemaining, setTime } = await createLimiter([
        buildConcurrencyRule(1, 5),
      ]);
      const decision = await decideCall();
      setTime(4.999);
      expect(await renewReceipt(decision)).toBe(true);
      expect(await decideCall()).toMatchObject(buildRefusal(5000));
      setTime(9.999);
      expect(await renewReceipt(decision)).toBe(false);
      expect(await getRemaining()).toBe(1);
    });
  });

  describe('receipts', () => {
    const createReservation = async () => {
      const harness = await createLimiter([buildFixedWindowRule(100, 86_400)]);
      return { ...harness, reservation: await harness.decideCall({ cost: 60, reserve: true }) };
    };

    test('an unknown receipt changes nothing', async () => {
      const [{ settleReceipt, renewReceipt, getRemaining }, otherNamespace] = [
        await createReservation(),
        await createReservation(),
      ];
      for (const receipt of [otherNamespace.reservation.receipt, 'nonsense', '.', '\0', 'é'.repeat(5000)]) {
        expect(await settleReceipt({ receipt }, { cost: 0 })).toBe(false);
        expect(await renewReceipt({ receipt })).toBe(false);
      }
      expect(await getRemaining()).toBe(40);
    });

    test('a receipt with any character changed, added or removed changes nothing', async () => {
      const { settleReceipt, renewReceipt, getRemaining, reservation } = await createReservation();
      const characters = [...reservation.receipt];
      const mutations = characters.flatMap((character, index) => [
        characters.with(index, character === 'A' ? 'g' : 'A'),
        characters.toSpliced(index, 0, 'A'),
        characters.toSpliced(index, 1),
      ]);
      for (const receipt of mutations.map((mutation) => mutation.join(''))) {
        expect([
          receipt,
          await renewReceipt({ receipt }),
          await settleReceipt({ receipt }, { cost: 0 }),
        ]).toEqual([receipt, false, false]);
      }
      expect(await getRemaining()).toBe(40);
      expect(await settleReceipt(reservation, { cost: 0 })).toBe(true);
    });

    test.each([
      [3599.999, true, 100],
      [3600, false, 40],
    ])('a settlement after %d s returns applied: %s', async (seconds, isApplied, remaining) => {
      const { settleReceipt, getRemaining, setTime, reservation } = await createReservation();
      setTime(seconds);
      expect(await settleReceipt(reservation, { cost: 0 })).toBe(isApplied);
      expect(await getRemaining()).toBe(remaining);
    });

    test('a renewed receipt is valid for another hour', async () => {
      const { settleReceipt, renewReceipt, setTime, reservation } = await createReservation();
      setTime(3000);
      expect(await renewReceipt(reservation)).toBe(true);
      setTime(6599.999);
      expect(await settleReceipt(reservation)).toBe(true);
    });

    test('a receipt that is settled repeatedly in one batch applies once and cannot be renewed', async () => {
      const { limiter, renewReceipt, getRemaining, reservation } = await createReservation();
      const results = await limiter.settle(Array(3).fill({ receipt: reservation.receipt, cost: 70 }));
      expect(results.map(({ response }) => response.applied)).toEqual([true, false, false]);
      expect(await renewReceipt(reservation)).toBe(false);
      expect(await getRemaining()).toBe(30);
    });
  });

  describe('rule changes', () => {
    test.each(ALL_RULE_BUILDERS)('%s: a new limit applies to the existing usage', async (_, buildRule) => {
      const { decideCall, decideCalls, reloadRules } = await createLimiter([buildRule(100, 3600)]);
      await decideCalls(20);
      reloadRules([buildRule(10, 3600)]);
      expect(await decideCall()).toMatchObject({ allowed: false, remaining: 0 });
      reloadRules([buildRule(50, 3600)]);
      expect(await decideCall()).toMatchObject(buildAllowedResult(29));
    });

    describe('retryAfterMs under an expiring override', () => {
      const buildOverride = (seconds, limit) => ({
        match: { caller: 'ann' },
        limit,
        until: new Date(START_MS + seconds * 1000).toISOString(),
      });

      test.each([
        ['a limit of 0', [buildOverride(90, 0)], {}, buildRefusal(90_000)],
        [
          'consecutive limits of 0',
          [buildOverride(90, 0), buildOverride(30, 9), buildOverride(120, 0)],
          {},
          buildRefusal(120_000),
        ],
        ['a limit below the cost', [buildOverride(90, 2)], { cost: 5 }, buildRefusal(90_000)],
        ['a cost above both limits', [buildOverride(90, 2)], { cost: 6 }, NEVER_FITS_REFUSAL],
        [
          'a limit of 0 followed by a permanent limit of 0',
          [buildOverride(90, 0), { match: { caller: '*' }, limit: 0 }],
          {},
          NEVER_FITS_REFUSAL,
        ],
        ['a limit of 0 for more than 366 days', [buildOverride(367 * 86_400, 0)], {}, NEVER_FITS_REFUSAL],
      ])('%s', async (_, overrides, call, expected) => {
        const { decideCall, setTime } = await createLimiter([buildSlidingLogRule(5, 3600, { overrides })]);
        expect(await decideCall(call)).toMatchObject(expected);
        setTime((expected.retryAfterMs - 1) / 1000);
        expect(await decideCall(call)).toMatchObject({ allowed: false });
        setTime(expected.retryAfterMs / 1000);
        expect(await decideCall(call)).toMatchObject({ allowed: expected !== NEVER_FITS_REFUSAL });
      });

      test('a concurrency limit of 0 does not set waitsForSlot', async () => {
        const { decideCall } = await createLimiter([
          buildConcurrencyRule(5, 60, { overrides: [buildOverride(90, 0)] }),
        ]);
        expect(await decideCall()).toMatchObject({ ...buildRefusal(90_000), waitsForSlot: false });
      });

      test('is capped at the expiry of the lower limit, also in a replayed decision', async () => {
        const { decideCall, setTime } = await createLimiter([
          buildSlidingLogRule(5, 3600, { postpaid: true, overrides: [buildOverride(90, 1)] }),
        ]);
        await decideCall();
        const reportCall = { cost: 1, requestId: 'id' };
        expect(await decideCall(reportCall)).toMatchObject(buildRefusal(90_000));
        expect(await decideCall(reportCall)).toMatchObject({ ...buildRefusal(90_000), replayed: true });
        setTime(90);
        expect(await decideCall()).toMatchObject(buildAllowedResult(2));
      });
    });

    test.each(
      listBothOrders([
        buildFixedWindowRule(1, 60, { name: 'trial', shadow: true }),
        buildFixedWindowRule(3, 60),
      ]),
    )('a shadow rule reports its status and does not affect an enforced rule (order %#)', async (rules) => {
      const { decideCalls } = await createLimiter(rules);
      const decisions = await decideCalls(4);
      expect(decisions.map((decision) => decision.allowed)).toEqual([true, true, true, false]);
      const shadowOutcomes = decisions.map((decision) => decision.rules.find(({ shadow }) => shadow).allowed);
      expect(shadowOutcomes).toEqual([true, false, false, false]);
    });

    test.each(ALL_RULE_BUILDERS)(
      '%s: a shadow rule keeps its usage when it becomes enforced',
      async (_, buildRule) => {
        const { decideCall, countAllowedCalls, reloadRules } = await createLimiter([
          buildRule(3, 60, { shadow: true }),
        ]);
        expect(await countAllowedCalls(5)).toBe(5);
        reloadRules([buildRule(4, 60)]);
        expect(await decideCall()).toMatchObject(buildAllowedResult(0));
      },
    );

    test.each(RATE_RULE_BUILDERS)(
      '%s: a settlement after a reload applies to the rules that were charged',
      async (_, buildRule) => {
        const { decideCall, settleReceipt, reloadRules } = await createLimiter([
          buildRule(100, 60),
          buildRule(100, 60, { name: 'dropped' }),
        ]);
        const reservation = await decideCall({ cost: 60, reserve: true });
        const addedRule = buildRule(100, 60, { name: 'added' });
        reloadRules([addedRule, buildRule(200, 60)]);
        await decideCall({ cost: 10 });
        expect(await settleReceipt(reservation, { cost: 25 })).toBe(true);
        reloadRules([addedRule, buildRule(200, 60), buildRule(100, 60, { name: 'dropped' })]);
        expect((await decideCall({ dryRun: true })).rules).toMatchObject(
          [90, 165, 75].map(buildAllowedResult),
        );
      },
    );

    test.each(ALL_RULE_BUILDERS)(
      '%s: a replica with different rules does not delete usage or shorten its TTL',
      async (_, buildRule) => {
        const { decideCalls, getRemaining, store, setTime } = await createLimiter([
          buildRule(1, 86_400, { overrides: [{ match: { caller: 'ann' }, limit: 100 }] }),
        ]);
        const rules = parseTestRules({
          rules: [buildRule(1, 1), buildFixedWindowRule(1, 2, { name: 'brief' })],
        });
        const otherReplica = new Limiter({ rules, store });
        await decideCalls(100);
        for (const seconds of [0, 10, 20]) {
          setTime(seconds);
          expect(await otherReplica.decide([{ caller: 'ann', tool: 'search' }])).toMatchObject([
            { response: buildAllowedResult(0) },
          ]);
        }
        expect((await resetUsage(otherReplica, { caller: 'ann' })).response.rules).toHaveLength(2);
        setTime(600);
        expect(await getRemaining()).toBe(0);
      },
    );

    test('a replica with a higher refill rate does not shorten a token bucket’s TTL', async () => {
      const { decideCall, getRemaining, reloadRules, setTime } = await createLimiter([
        buildTokenBucketRule(1, 60, { burst: 10 }),
      ]);
      await decideCall({ cost: 9 });
      reloadRules([buildTokenBucketRule(600, 60)]);
      await decideCall();
      reloadRules([buildTokenBucketRule(1, 60, { burst: 10 })]);
      setTime(120);
      expect(await getRemaining()).toBe(2);
    });
  });
});
