// Without a decision listener, calls that cannot be refused skip the store. That must not change any statistic.
import fc from 'fast-check';
import { renderReportPage } from '../../../server/simulation/report/page';
import { formatSummary } from '../../../server/simulation/report/summary';
import { simulateTrace } from '../../support/simulation';
import { START_MS } from '../../support/virtual';

const windowRules = [
  { name: 'bucket', algorithm: 'token_bucket', limit: 12, burst: 7, window: '10s', match: { tool: 'a' } },
  { name: 'deep', algorithm: 'token_bucket', limit: 6, burst: 15, window: '10s', match: { tool: 'b' } },
  { name: 'log', algorithm: 'sliding_log', limit: 9, window: '5s', per: ['caller', 'tool'] },
  { name: 'weighted', algorithm: 'sliding_window', limit: 25, window: '20s', unless: { tool: 'c' } },
  { name: 'fixed', algorithm: 'fixed_window', limit: 8, window: '3s', shadow: true },
];
const daily = { name: 'daily', algorithm: 'fixed_window', limit: 40, window: '1d', timezone: 'Asia/Tokyo' };
const overrides = [{ match: { tool: 'b' }, limit: 30 }];

/** Callers take turns to be busy, so that each reaches the store with a history of deferred charges. */
function generateRows(buildExtraFields) {
  const gapArbitrary = fc.oneof(
    { weight: 700, arbitrary: fc.nat(60) },
    { weight: 1, arbitrary: fc.constantFrom(15_000, 20 * 3_600_000) },
  );
  const rowArbitrary = fc.tuple(gapArbitrary, fc.nat(2), fc.nat(29), fc.constantFrom(...'aabc'), fc.nat(2));
  let time = START_MS;
  return fc
    .sample(fc.noBias(rowArbitrary), { seed: 3, numRuns: 2000 })
    .map(([gapMs, kind, callerOffset, tool, cost], i) => {
      time += gapMs;
      const caller = `c${Math.floor(i / 60) + (kind === 0 ? 0 : callerOffset)}`;
      return { time, caller, tool, cost, ...buildExtraFields(i) };
    });
}

const buildReceiptFields = (i) =>
  [
    { reserve: true, ref: `r${i}` },
    { event: 'settle', ref: `r${i - 1}`, cost: 9 },
    { dry_run: true },
    { request_id: `q${i}` },
  ][i % 150];

test.each([
  ['each algorithm', { rules: windowRules }, () => ({})],
  [
    'calendar and first-call windows, and overrides',
    {
      rules: [
        daily,
        { ...windowRules[0], match: undefined, overrides },
        { ...windowRules[4], align: 'first_call', match: { tool: 'c' }, per: ['caller', 'tool'], limit: 2 },
      ],
    },
    () => ({}),
  ],
  [
    'receipts, dry runs, request ids and a reset',
    { rules: windowRules },
    (i) => (i === 1300 ? { event: 'reset', rules: ['weighted'] } : buildReceiptFields(i)),
  ],
  [
    'a storage limit',
    { storage_limits: { subjects: 20 }, rules: windowRules },
    (i) => (i % 2 === 0 ? { tool: `t${i}` } : {}),
  ],
])('reports the same as a replay of every call, with %s', async (_, rules, buildExtraFields) => {
  const rows = generateRows(buildExtraFields);
  const [expected, actual] = await Promise.all([
    simulateTrace(rules, rows, { shouldCompare: true }),
    simulateTrace(rules, rows, { shouldCompare: true, onDecision: undefined }),
  ]);
  expect(Math.min(expected.total.allowedCount, expected.total.refusedCount)).toBeGreaterThan(50);
  expect(formatSummary(actual)).toBe(formatSummary(expected));
  const fileNames = { rules: 'rules', trace: 'trace' };
  expect(renderReportPage(actual, fileNames)).toBe(renderReportPage(expected, fileNames));
});

test('subjects far below their limits take no key in the store', async () => {
  const rows = Array.from({ length: 100 }, (_, i) => ({ time: START_MS + i, caller: `c${i}`, tool: 'a' }));
  const options = { maxKeys: 10, onDecision: undefined };
  expect((await simulateTrace({ rules: windowRules }, rows, options)).total.allowedCount).toBe(100);
  await expect(simulateTrace({ rules: windowRules }, rows, { maxKeys: 10 })).rejects.toThrow('limit of 10');
});
