import fc from 'fast-check';
import { RulesError } from '../../../server/rules/parsing/errors';
import { loadRules } from '../../../server/rules/load';
import { writeTempFile } from '../../support/temp-resources';
import { parseTestRules } from '../../support/virtual';
import { collectRuleErrors } from '../../support/rules';

/** Puts `topLevelText` on line 1, the start of the rule on line 3, and `keys` from line 4. */
function buildRulesText(keys, topLevelText = '') {
  const defaults = ['limit: 10', 'window: 1h'].filter(
    (line) => !keys.some((key) => key.startsWith(line.slice(0, 6))),
  );
  return [topLevelText, 'rules:', '  - name: r', ...[...keys, ...defaults].map((key) => `    ${key}`)].join(
    '\n',
  );
}

test.each([
  [['brust: 5'], 'unknown key "brust"; did you mean "burst"?'],
  [['colour: red'], 'the valid keys are name, match,'],
  [['name: s'], '"name" is already set on line 3'],
  [['limit: -1'], 'limit "-1" must be an integer from 0 to 10^12'],
  [['limit: 1.5'], 'must be an integer'],
  [['limit: 1000000000001'], 'must be an integer'],
  [['limit: 60,000'], 'for thousands write 60_000'],
  [['limit: 1.000'], 'could be a fraction or thousands'],
  [['limit:'], 'limit has no value'],
  [['limit: [1]'], 'limit must be a single value'],
  [['limit: 10001', 'algorithm: concurrency'], 'at most 10000 for concurrency'],
  [['window: 60'], 'has no unit; add ms, s, m, h or d'],
  [['window: 1M'], 'could mean minutes or months'],
  [['window: 367d'], 'from 1ms to 366 days'],
  [['window: 1mo'], '1mo requires "algorithm: fixed_window"'],
  [['window: 1mo', 'kind: cheap', 'align: first_call'], 'aligned to the clock'],
  [['algorithm: token_buket', 'burst: 5'], 'did you mean "token_bucket"?'],
  [['kind: delete', 'burst: 5'], 'use read, idempotent_write, write or cheap'],
  [['burst: 5'], 'burst is not used by sliding_log'],
  [['burst: 0', 'kind: read'], 'from 1 to 10^12'],
  [
    ['burst: 367', 'kind: read', 'limit: 1', 'window: 1d'],
    'more than 366 days to refill; it must be at most 366',
  ],
  [['align: clock', 'kind: read'], 'align is not used by token_bucket'],
  [['timezone: UTC', 'kind: cheap'], 'only for a clock-aligned window of 1d, 1w, 1mo or 1y'],
  [['window: 1y'], 'aligned to the clock; otherwise use 365d'],
  [['window: 1mo', 'kind: cheap', 'align: epoch'], 'otherwise use 30d'],
  [['timezone: Europe/Berln', 'kind: cheap', 'window: 1d'], 'did you mean "Europe/Berlin"?'],
  [['timezone: CST', 'kind: cheap', 'window: 1d'], 'is not a time zone name'],
  [['postpaid: true', 'algorithm: concurrency'], 'does not apply to concurrency'],
  [['shadow: maybe'], 'must be true or false'],
  [['counts: tokens'], 'undeclared amount "tokens"'],
  [['match: { plan: pro }'], 'undeclared field "plan"; add it to the top-level "attributes"'],
  [['unless: { Tool: x }'], 'did you mean "tool"?'],
  [['match: { constructor: x }'], 'undeclared field "constructor"'],
  [['match: { __proto__: x, tool: y }'], 'a key must be a string other than "__proto__"'],
  [['match: {}'], 'has no fields'],
  [['match:'], 'match must be a map'],
  [['match: search'], 'match must be a map'],
  [['match: { tool: [] }'], 'is an empty list'],
  [['match: { tool: "" }'], 'has no value for "tool"'],
  [
    ['match: { tool: search, fetch }'],
    'match has no value for "fetch"; if it is a list item, enclose the list in [ ]',
  ],
  [['match: { tool: * }'], 'a pattern that starts with * needs quotes'],
  [['match: { tool: *_file }'], 'a pattern that starts with * needs quotes'],
  [['match: { tool: !search }'], 'to exclude, use "unless"'],
  [[`match: { tool: ${'x'.repeat(1025)} }`], 'is longer than 1024 bytes'],
  [['match: { tool: “get_*” }'], 'is in curly quotes'],
  [['match: { tool: search\u00a0 }'], '"search\\u{a0}" has an invisible character'],
  [['kind:\u00a0read'], 'this line has a no-break space'],
  [['per: [caler]'], 'did you mean "caller"?'],
  [['per: [tool, tool]'], 'lists "tool" twice'],
  [['per: caller, tool'], 'write a list in brackets'],
  [['per:'], 'per has no value'],
  [['overrides: { limit: 5 }'], 'overrides must be a list'],
  [['overrides: [{ limit: 5 }]'], '"match" is missing'],
  [['overrides: [{ match: { tier: a }, limit: 5 }]'], 'undeclared field "tier"'],
  [['overrides: [{ match: { tool: a }, limit: 5, burst: 2 }]'], 'burst is not used by sliding_log'],
  [['overrides: [{ match: { tool: a }, limit: 1, burst: 9000 }]', 'kind: read'], 'at most 8784'],
  [['overrides: [{ match: { tool: a }, limit: 10001 }]', 'algorithm: concurrency'], 'at most 10000'],
  [['overrides: [{ match: { tool: a }, limit: 5, until: 2030-02-29 }]'], 'is not a date'],
  [
    ['overrides: [{ match: { tool: a }, limit: 5, until: 01/02/2030 }]'],
    'expected a value such as 2030-03-31',
  ],
  [['overrides: [{ match: { tool: a }, limit: 5, until: 2030-01-01T10:00 }]'], 'requires an offset'],
])('rejects a rule with %j', (keys, expectedMessage) => {
  const errors = collectRuleErrors(buildRulesText(keys));
  expect(errors).toEqual([expect.stringContaining(expectedMessage)]);
  expect(errors[0]).toMatch(/^4: /);
});

test.each([
  ['attribute: [plan]', 'did you mean "attributes"?'],
  ['attributes: [toString]', 'the name is reserved'],
  ['amounts: [__proto__]', 'the name is reserved'],
  ['amounts: [cost]', 'the name is reserved'],
  ['attributes: [caller]', 'the name is reserved'],
  ['attributes: [Tool]', 'differs from "tool" only by case'],
  ['attributes: [plan, Plan]', 'differs from "plan" only by case'],
  ['amounts: [usd, usd]', 'already declared'],
  ['attributes: ["my plan"]', 'must start with a letter'],
  ['aliases: { caller: [X-Id], tool: [x-id] }', 'already refers to "caller"'],
  ['aliases: { caller: [Tool] }', 'already refers to "tool"'],
  ['aliases: { tenant: [x-org] }', 'undeclared field "tenant"'],
  ['shard_by: tenant', 'undeclared field "tenant"'],
  ['unmatched: deny', 'use allow or refuse'],
  ['costs: { a: free }', 'must be an integer'],
  ['costs: [a]', 'must be a map'],
])('rejects a file with %s', (topLevelText, expectedMessage) => {
  const errors = collectRuleErrors(buildRulesText([], topLevelText));
  expect(errors).toEqual([expect.stringContaining(expectedMessage)]);
  expect(errors[0]).toMatch(/^1: /);
});

test.each([
  ['', /^1: the file is empty/],
  ['# only a comment\n', /^1: the file is empty/],
  ['rules: []', /^1: rules is an empty list/],
  ['rules:', /^1: rules must be a list/],
  ['attributes: [plan]', /^1: "rules" is missing/],
  ['- name: r', /^1: expected a map with "rules"/],
  ['rules:\n  - name: r\n    limit: 1', /^2: "window" is missing/],
  ['rules:\n  - name: r\n    limt: 1\n    window: 1s', /^3: unknown key "limt"/],
  ['rules:\n\t- name: r', /^2: this line is indented with a tab/],
  [`${buildRulesText([])}\n---\nrules: []`, /^6: a second YAML document/],
  [`${buildRulesText([])}\n  - { name: r, limit: 1, window: 1s }`, /^6: name "r" is already used on line 3/],
  [buildRulesText([], 'shard_by: tool'), /^3: per must include "tool".*per: \[tool, caller\]/],
  [buildRulesText([]).replace('name: r', 'name: "a\\e[2J"'), /^3: name "a\\u\{1b\}\[2J" must be printable/],
  [
    buildRulesText([]).replace('name: r', `name: ${'x'.repeat(129)}`),
    /^3: name .* is longer than 128 characters/,
  ],
  ['rules: &self [*self]', /^1: "\*self" refers to an undefined anchor/],
])('rejects the file %j', (text, expectedError) => {
  expect(collectRuleErrors(text)).toEqual([expect.stringMatching(expectedError)]);
});

test('reports all errors in one run, sorted, each with its file and line', () => {
  const text = `${buildRulesText(['limit: many', 'match:', '  - tool: a', '  - tool: b', '    pln: c', 'burst: 2'], 'attributes: [plan]')}
  - { name: r, limit: 1, window: 5 }`;
  expect(() => parseTestRules(text)).toThrow(
    [
      'rules.yaml:4: limit "many" must be an integer from 0 to 10^12',
      'rules.yaml:8: match uses the undeclared field "pln"; did you mean "plan"?',
      'rules.yaml:9: burst is not used by sliding_log; remove it, or set "algorithm: token_bucket"',
      'rules.yaml:11: window "5" has no unit; add ms, s, m, h or d, as in 5ms or 5s',
      'rules.yaml:11: name "r" is already used on line 3; rename one of them',
    ].join('\n'),
  );
});

describe('limits', () => {
  test('rejects aliases that expand beyond the size limit', () => {
    const levels = Array.from({ length: 12 }, (_, i) => `k${i + 1}: &a${i + 1} [${`*a${i}, `.repeat(9)}]`);
    expect(collectRuleErrors(['k0: &a0 lol', ...levels].join('\n'))).toEqual([
      expect.stringContaining('with YAML aliases expanded, the file exceeds the size limit of 8 MiB'),
    ]);
  });

  test.each([
    ['brackets', `rules: ${'['.repeat(50)}${']'.repeat(50)}`],
    [
      'aliases',
      ['a0: &a0 x', ...Array.from({ length: 50 }, (_, i) => `a${i + 1}: &a${i + 1} [*a${i}]`)].join('\n'),
    ],
  ])('rejects nesting by %s beyond the depth limit', (_, text) => {
    expect(collectRuleErrors(text)).toEqual([expect.stringContaining('nesting exceeds 16 levels')]);
  });

  test('stops after 100 errors', () => {
    const errors = collectRuleErrors(`rules:\n${'  - oops\n'.repeat(5000)}`);
    expect(errors).toHaveLength(101);
    expect(errors.at(-1)).toBe('101: stopped after 100 problems');
  });

  test('stops reading an infinite file at the size limit', async () => {
    await expect(loadRules('/dev/zero')).rejects.toThrow(
      '/dev/zero:1: the file exceeds the size limit of 8 MiB',
    );
  });
});

test.each([
  ['latin1', 3],
  ['utf16le', 1],
])('rejects a file encoded as %s, so that no pattern is decoded incorrectly', async (encoding, line) => {
  const text = `${encoding === 'latin1' ? '' : '\uFEFF'}${buildRulesText([]).replace('name: r', 'name: café')}`;
  await expect(loadRules(writeTempFile('r.yaml', Buffer.from(text, encoding)))).rejects.toThrow(
    `r.yaml:${line}: invalid UTF-8`,
  );
});

test('the error for a missing file includes its path', async () => {
  await expect(loadRules('no-such.yaml')).rejects.toThrow('no-such.yaml: no such file');
});

test('a corrupted file either parses or throws a RulesError', () => {
  const text = buildRulesText(
    ['match: &m [{ tool: [a, "b*"] }]', 'unless: *m', 'overrides:', '  - { match: { plan: x }, limit: 2 }'],
    'attributes: [plan]\ncosts: { a: 2 }\naliases: { tool: t }',
  );
  const fragmentArbitrary = fc.constantFrom(
    ...'[]{}:,&*!|>?#"\'-\n \t%@',
    '<<: ',
    '*m',
    '? ',
    '[a: b]',
    '!!map ',
    '',
  );
  const editsArbitrary = fc.array(fc.tuple(fc.nat(text.length), fc.nat(4), fragmentArbitrary), {
    minLength: 1,
    maxLength: 3,
  });
  fc.assert(
    fc.property(editsArbitrary, (edits) => {
      const corruptedText = edits.reduce(
        (partialText, [offset, deleteCount, insertion]) =>
          partialText.slice(0, offset) + insertion + partialText.slice(offset + deleteCount),
        text,
      );
      try {
        expect(parseTestRules(corruptedText).rules).toHaveLength(1);
      } catch (error) {
        expect(error).toBeInstanceOf(RulesError);
      }
    }),
    { seed: 1, numRuns: 1500 },
  );
});
