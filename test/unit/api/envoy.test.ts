import fc from 'fast-check';
import { envoyService, handleRateLimitRequest } from '../../../server/api/envoy/service';
import { buildFixedWindowRule } from '../../support/limiter-harness';
import { createVirtualLimiter } from '../../support/virtual';
import { encodeBase64Name } from '../../support/http-api';

const [OK, OVER_LIMIT] = [1, 2];
const excessEntries = Array.from({ length: 40 }, (_, index) => [`key${index}`, 'value']);
const rules = {
  attributes: ['plan', ...excessEntries.map(([key]) => key)],
  aliases: { caller: ['X-User-Id'], tool: ['tool_name'] },
  costs: { render: 3 },
  rules: [
    buildFixedWindowRule(4, 60, { name: 'cap', match: { tool: ['search', 'render'] } }),
    buildFixedWindowRule(2, 60, { name: 'staging', match: { domain: 'staging' }, per: [] }),
    buildFixedWindowRule(0, 60, { name: 'blocked', match: { tool: 'delete' }, on_store_failure: 'allow' }),
    buildFixedWindowRule(100, 60, { name: 'tokens', match: { tool: 'chat' }, postpaid: true }),
    { name: 'slow', match: { tool: 'slow' }, algorithm: 'token_bucket', limit: 3, window: '10s', burst: 1 },
    { name: 'max-limit', match: { tool: 'max-limit' }, algorithm: 'token_bucket', limit: 1e12, window: '1d' },
  ],
};
const rlsMethod = envoyService.ShouldRateLimit;
let virtualLimiter;

beforeAll(async () => (virtualLimiter = await createVirtualLimiter({ rules })));
beforeEach(() => (virtualLimiter.clock.now = (Math.floor(virtualLimiter.clock.now / 60_000) + 1) * 60_000));
afterAll(() => virtualLimiter.close());

async function sendBytes(bytes) {
  const response = await handleRateLimitRequest(virtualLimiter.limiter, rlsMethod.requestDeserialize(bytes));
  const { overallCode, statuses, responseHeadersToAdd, rawBody } = response;
  expect(rlsMethod.responseDeserialize(rlsMethod.responseSerialize(response)).overallCode).toBe(overallCode);
  const headers = Object.fromEntries(responseHeadersToAdd.map(({ key, value }) => [key, value]));
  return { code: overallCode, statuses, headers, problem: rawBody && JSON.parse(rawBody) };
}

const encodeRequest = (descriptors, overrides) =>
  rlsMethod.requestSerialize({ domain: 'tools', descriptors, ...overrides });
const sendDescriptors = (descriptors, overrides) => sendBytes(encodeRequest(descriptors, overrides));
const buildDescriptor = (...pairs) => ({ entries: pairs.map(([key, value]) => ({ key, value })) });
const buildToolDescriptor = (tool, hits, isNegativeHits) => ({
  ...buildDescriptor(['caller', 'ann'], ['tool', tool]),
  hitsAddend: hits === undefined ? undefined : { value: hits },
  isNegativeHits,
});
const getRemaining = async (...request) =>
  (await sendDescriptors(...request)).statuses.map((status) => status.limitRemaining);

test('an allowance that two descriptors match is charged once', async () => {
  const descriptors = [
    buildToolDescriptor('search'),
    buildDescriptor(['x-user-ID', 'ann'], ['tool_name', encodeBase64Name('search')]),
  ];
  for (const remaining of [3, 2, 1, 0]) {
    expect(await getRemaining(descriptors)).toEqual([remaining, remaining]);
  }
  expect((await sendDescriptors(descriptors)).code).toBe(OVER_LIMIT);
});

test('a request is charged atomically, and each descriptor has its own status', async () => {
  const { code, statuses } = await sendDescriptors([
    buildToolDescriptor('search'),
    buildToolDescriptor('delete'),
    buildToolDescriptor('unlisted'),
  ]);
  expect([code, ...statuses.map((status) => status.code)]).toEqual([OVER_LIMIT, OK, OVER_LIMIT, OK]);
  expect(statuses[2].currentLimit).toBeUndefined();
  expect(await getRemaining([buildToolDescriptor('search', 0)])).toEqual([4]);
});

test("the cost is the descriptor's hits_addend, else the request's, else the tool's cost", async () => {
  expect(await getRemaining([buildToolDescriptor('render')])).toEqual([1]);
  expect(
    await getRemaining([buildToolDescriptor('chat'), buildToolDescriptor('search', 1)], { hitsAddend: 30 }),
  ).toEqual([70, 0]);
});

test('negative hits refund only postpaid rules', async () => {
  await sendDescriptors([buildToolDescriptor('chat', 50), buildToolDescriptor('search', 2)]);
  expect(
    (await sendDescriptors([buildToolDescriptor('chat', 20, true), buildToolDescriptor('search', 2, true)]))
      .code,
  ).toBe(OK);
  expect(await getRemaining([buildToolDescriptor('chat', 0), buildToolDescriptor('search', 0)])).toEqual([
    70, 2,
  ]);
});

test('a postpaid cost above the remaining capacity is recorded', async () => {
  virtualLimiter.clock.now += 10_000;
  await sendDescriptors([buildToolDescriptor('chat', 250)]);
  expect(await sendDescriptors([buildToolDescriptor('chat', 0)])).toMatchObject({
    code: OVER_LIMIT,
    problem: { retryAfterMs: 50_000 },
  });
});

test('the domain is a field, and caller and tool are optional', async () => {
  const anonymousDescriptor = buildDescriptor(
    ['generic_key', 'a'],
    ['generic_key', 'b'],
    ['plan', ''],
    ['__proto__', 'x'],
  );
  expect(await getRemaining([anonymousDescriptor], { domain: 'staging' })).toEqual([1]);
});

test('the retry delay is rounded up, in the status and in the header', async () => {
  await sendDescriptors([buildToolDescriptor('slow')]);
  expect(await sendDescriptors([buildToolDescriptor('slow')])).toMatchObject({
    statuses: [{ durationUntilReset: { seconds: 4 } }],
    headers: { 'retry-after': '4' },
    problem: { retryAfterMs: 3334 },
  });
});

test('numbers saturate at 2^32 - 1, and the header has the exact value', async () => {
  for (const idleDays of [0, 30]) {
    virtualLimiter.clock.now += idleDays * 86_400_000;
    expect(await sendDescriptors([buildToolDescriptor('max-limit')])).toMatchObject({
      statuses: [{ limitRemaining: 2 ** 32 - 1, currentLimit: { requestsPerUnit: 2 ** 32 - 1, unit: 4 } }],
      headers: { ratelimit: expect.stringContaining('r=999999999999;') },
    });
  }
});

test('limit 0 refuses without a retry delay, even if the store is down', async () => {
  const storeSpy = jest
    .spyOn(virtualLimiter.store, 'run')
    .mockImplementation(async (operations) => operations.map(() => undefined));
  const [blockedResponse, degradedResponse] = [
    await sendDescriptors([buildToolDescriptor('delete')]),
    await sendDescriptors([buildToolDescriptor('search')]),
  ];
  storeSpy.mockRestore();
  for (const { code, problem, headers, statuses } of [
    blockedResponse,
    await sendDescriptors([buildToolDescriptor('delete')]),
  ]) {
    expect([code, problem.reason]).toEqual([OVER_LIMIT, 'REASON_NEVER_FITS']);
    expect([headers['retry-after'], statuses[0].durationUntilReset]).toEqual([undefined, undefined]);
  }
  expect(degradedResponse).toMatchObject({
    code: OVER_LIMIT,
    statuses: [{ durationUntilReset: { seconds: 1 } }],
  });
});

test.each([
  ['two tools', [buildDescriptor(['tool', 'search'], ['tool_name', 'other'])], /tool is given twice/],
  ['another domain', [buildDescriptor(['domain', 'other'])], /domain is given twice/],
  ['an empty tool', [buildToolDescriptor('')], /tool is empty/],
  ['an oversized tool', [buildToolDescriptor('x'.repeat(1025))], /tool.* is over 1024 bytes/],
  ['invalid base64', [buildToolDescriptor('=?base64?c2VhcmNo=?=')], /not valid base64/],
  ['too many hits', [buildToolDescriptor('search', 1e12 + 1)], /cost must be/],
  ['too many entries', [buildDescriptor(...excessEntries)], /more than 32 attributes/],
  ['too many descriptors', Array(100).fill(buildToolDescriptor('other')), /more than 100 descriptors/],
  ['no caller for a rule that needs one', [buildDescriptor(['tool', 'chat'])], /caller/],
])(
  'a request with %s is refused with an error detail, and is not charged',
  async (_, descriptors, expectedMessage) => {
    const { code, statuses, problem } = await sendDescriptors([
      buildToolDescriptor('search'),
      ...descriptors,
    ]);
    expect([code, problem.detail]).toEqual([OVER_LIMIT, expect.stringMatching(expectedMessage)]);
    expect(statuses).toEqual(Array(descriptors.length + 1).fill({ code: OVER_LIMIT }));
    expect(await getRemaining([buildToolDescriptor('search', 0)])).toEqual([4]);
  },
);

test('a tool that is not valid UTF-8 is refused', async () => {
  const bytes = encodeRequest([buildToolDescriptor('search?')]);
  bytes[bytes.indexOf('?')] = 0xff;
  expect((await sendBytes(bytes)).problem.detail).toBe('tool is not valid UTF-8');
});

test('additional entries or descriptors cannot bypass an exhausted limit', async () => {
  await sendDescriptors([buildToolDescriptor('search', 4)]);
  const key = fc.constantFrom(
    'caller',
    'tool',
    'tool_name',
    'X-User-Id',
    'plan',
    'domain',
    'constructor',
    '',
  );
  const value = fc.oneof(fc.constantFrom('', 'ann', 'search', 'chat'), fc.string({ unit: 'binary' }));
  const pairs = fc.array(fc.tuple(key, value), { maxLength: 3 });
  const extraDescriptor = fc.tuple(
    fc.constantFrom('search', 'chat'),
    fc.option(fc.nat(9), { nil: undefined }),
    fc.boolean(),
  );
  const property = fc.asyncProperty(
    pairs,
    pairs,
    fc.array(extraDescriptor, { maxLength: 3 }),
    async (leadingPairs, trailingPairs, extraDescriptors) => {
      const gatewayDescriptor = buildDescriptor(
        ...leadingPairs,
        ['caller', 'ann'],
        ['tool', 'search'],
        ...trailingPairs,
      );
      expect(
        (
          await sendDescriptors([
            ...extraDescriptors.map((args) => buildToolDescriptor(...args)),
            gatewayDescriptor,
          ])
        ).code,
      ).toBe(OVER_LIMIT);
    },
  );
  await fc.assert(property, { seed: 6, numRuns: 500 });
});

test('a request truncated at any offset gets OVER_LIMIT instead of a gRPC error', async () => {
  const bytes = encodeRequest([buildToolDescriptor('delete', 1)]);
  const codes = [];
  for (let length = 0; length <= bytes.length; length++) {
    codes.push((await sendBytes(bytes.subarray(0, length))).code);
  }
  expect(new Set(codes)).toEqual(new Set([OVER_LIMIT]));
});
