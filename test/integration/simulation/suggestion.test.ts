import { spawnSync } from 'node:child_process';
import { gzipSync } from 'node:zlib';
import { parse } from 'yaml';
import { parseRules } from '../../../server/rules/parsing/parse';
import { formatSummary } from '../../../server/simulation/report/summary';
import { suggestRules } from '../../../server/simulation/suggestion/suggest-rules';
import { buildTraceRow, simulateTrace } from '../../support/simulation';
import { writeTempFile } from '../../support/temp-resources';
import { runToolcap, TOOLCAP_BIN, writeRulesFile } from '../../support/toolcap';

const formatRequest = (address, time) =>
  `${address} - - [07/Jan/2027:${time} +0000] "GET / HTTP/1.1" 200 2\n`;
/** 200 clients make 4 requests each, and one makes 50 an hour later. */
const ACCESS_LOG =
  Array.from({ length: 200 }, (_, i) => formatRequest(`10.0.0.${i}`, '12:00:00').repeat(4)).join('') +
  formatRequest('10.9.9.9', '13:00:00').repeat(50);

test('--suggest writes rules for a gzip log on standard input, and reports what a replay of them refuses', async () => {
  const { stdout, stderr } = spawnSync(process.execPath, [TOOLCAP_BIN, 'simulate', '--suggest', '-'], {
    input: gzipSync(ACCESS_LOG),
    encoding: 'utf8',
  });
  expect(parse(stdout).rules).toMatchObject([
    { name: 'per-minute', limit: 6 },
    { name: 'per-hour', limit: 6 },
  ]);
  expect(stderr).toContain('806 allowed, 44 refused');
  expect(stderr).toContain('Top refused callers: "10.9.9.9" 44');
  expect((await simulateTrace(stdout, ACCESS_LOG)).total.refusedCount).toBe(44);
  expect(await runToolcap(['check', '--strict', writeTempFile('rules.yaml', stdout)])).toMatchObject({
    code: 0,
  });
});

test('--suggest does not size a limit by the callers that have an override', async () => {
  const overrides = [{ match: { caller: '10.0.0.*' }, limit: 4 }];
  const rulesPath = writeRulesFile({ rules: [{ name: 'r', limit: 1, window: '1m', overrides }] });
  const { stdout } = await runToolcap(['simulate', rulesPath, writeTempFile('log', ACCESS_LOG), '--suggest']);
  expect(parse(stdout).rules).toMatchObject([{ limit: 75, overrides }]);
});

test('a suggestion changes only limits and bursts, and replaces its earlier notes', async () => {
  const rulesText = `amounts: [usd_micros]
rules:
  # Reads.
  - &base { name: reads, algorithm: token_bucket, limit: &small 2, burst: 1, window: 1m, match: { tool: [t, 007] } }
  - { <<: *base, name: unused, match: { tool: other } }
  - { name: slots, algorithm: concurrency, limit: *small, window: 1m }
  - { name: blocked, limit: 0, window: 1m, match: { caller: b } }
  - name: spend
    counts: usd_micros
    limit: $50 # Per day.
    window: 1d
`;
  const rows = ['a', 'a', 'a', 'b'].map((caller) => buildTraceRow(0, { caller, usd_micros: 123_456 }));
  const simulation = await simulateTrace(rulesText, rows);
  const suggestion = suggestRules(rulesText, simulation);
  const { rules } = parseRules(suggestion, 'suggestion');
  expect(rules.map(({ name, quota }) => [name, quota.limit, quota.capacity])).toEqual([
    ['reads', 5, 5],
    ['unused', 2, 1],
    ['slots', 2, 2],
    ['blocked', 0, 0],
    ['spend', 560_000, 560_000],
  ]);
  for (const text of [
    '# Reads.',
    '[t, 007]',
    'limit: $0.56 # Per day.',
    'was 2, and the burst 1',
    'shorter than',
  ])
    expect(suggestion).toContain(text);
  expect(suggestRules(rulesText.replaceAll('\n', '\r'), simulation)).toBe(suggestion);
  expect(suggestRules(suggestion, simulation)).toBe(suggestion);
});

test('suggests an integer limit for a rule with decimals, whatever the Unicode form of its name', async () => {
  const rulesText = `rules:
  - { name: ${'café'.normalize('NFD')}, counts: args.amount, decimals: 2, limit: 100, window: 1d }
`;
  const simulation = await simulateTrace(rulesText, [buildTraceRow(0, { arguments: { amount: 2.5 } })]);
  expect(parseRules(suggestRules(rulesText, simulation), 'suggestion').rules[0].quota.limit).toBe(400);
});

test('the summary gives the compared peaks of a spend rule in dollars', async () => {
  const rulesText = 'amounts: [usd_micros]\nrules: [{ name: r, counts: usd_micros, limit: $50, window: 1d }]';
  const rows = [buildTraceRow(0, { usd_micros: 1_500_000 })];
  const simulation = await simulateTrace(rulesText, rows, { shouldCompare: true });
  expect(formatSummary(simulation)).toMatch(/^ +sliding_log +1 +0 +\$1\.50$/m);
});
