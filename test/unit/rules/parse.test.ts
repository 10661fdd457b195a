import { join } from 'node:path';
import { loadRules } from '../../../server/rules/load';
import { REPO_ROOT } from '../../support/toolcap';
import { parseTestRules } from '../../support/virtual';
import { getRuleNames, parseSingleRule } from '../../support/rules';

const HOUR_MS = 3_600_000;
const DAY_MS = 24 * HOUR_MS;

/** Parses `text` and serializes the result without line numbers or the digest. */
const serializeParsedRules = (text) =>
  JSON.stringify(parseTestRules(text), (key, value) => {
    if (key === 'line' || key === 'digest') return undefined;
    return value instanceof Set || value instanceof Map ? [...value] : value;
  });

describe('defaults', () => {
  test('a minimal rule is an enforced write rule that counts every call per caller', () => {
    expect(parseSingleRule({})).toMatchObject({
      kind: undefined,
      match: undefined,
      per: ['caller'],
      counts: 'cost',
      isShadow: false,
      isPostpaid: false,
      onStoreFailure: 'refuse',
      hasDefaultFailurePolicy: true,
      quota: { algorithm: 'sliding_log', limit: 10, capacity: 10, window: { align: 'clock', ms: HOUR_MS } },
    });
  });

  test.each([
    ['read', 'token_bucket', 'local'],
    ['idempotent_write', 'token_bucket', 'local'],
    ['write', 'sliding_log', 'refuse'],
    ['cheap', 'fixed_window', 'local'],
  ])('kind %s defaults to %s and on_store_failure: %s', (kind, algorithm, onStoreFailure) => {
    expect(parseSingleRule({ kind })).toMatchObject({ quota: { algorithm }, onStoreFailure });
  });

  test('concurrency counts calls', () => {
    expect(parseSingleRule({ algorithm: 'concurrency' }).counts).toBe('calls');
  });

  test('a limit of 0 sets the capacity to 0, regardless of burst', () => {
    expect(parseSingleRule({ kind: 'read', limit: 0, burst: 5 }).quota.capacity).toBe(0);
  });

  test.each([
    [{ window: '24h' }, { align: 'calendar', unit: 'day', ms: DAY_MS, timezone: 'UTC' }],
    [{ window: '7d' }, { align: 'calendar', unit: 'week', ms: 7 * DAY_MS, timezone: 'UTC' }],
    [
      { window: '1w', align: 'epoch' },
      { align: 'clock', ms: 7 * DAY_MS },
    ],
    [{ window: '1y' }, { align: 'calendar', unit: 'year', ms: 366 * DAY_MS, timezone: 'UTC' }],
    [
      { window: '1mo', timezone: 'europe/berlin' },
      { align: 'calendar', unit: 'month', ms: 31 * DAY_MS, timezone: 'Europe/Berlin' },
    ],
    [{ window: '31d' }, { align: 'clock', ms: 31 * DAY_MS }],
    [
      { window: '1d', align: 'first_call' },
      { align: 'first_call', ms: DAY_MS },
    ],
    [
      { window: '1d', algorithm: 'sliding_window' },
      { align: 'clock', ms: DAY_MS },
    ],
  ])('%j resolves to the expected window', (keys, window) => {
    expect(parseSingleRule({ algorithm: 'fixed_window', ...keys }).quota.window).toEqual(window);
  });
});

describe('overrides', () => {
  const parseWithOverrides = (...overrides) =>
    parseSingleRule({ kind: 'read', burst: 3, overrides }, { attributes: ['plan'] });

  test('the first matching override applies, with its own burst and a stable quota object', () => {
    const rule = parseWithOverrides(
      { match: { caller: 'acme' }, limit: 50, burst: 7 },
      { match: { plan: 'pro' }, limit: 100 },
    );
    expect(rule.resolveQuota({ caller: 'acme', plan: 'pro' }, 0)).toBe(rule.overrides[0].quota);
    expect(rule.resolveQuota({ caller: 'b', plan: 'pro' }, 0)).toEqual({
      ...rule.quota,
      limit: 100,
      capacity: 100,
    });
    expect(rule.resolveQuota({ caller: 'b' }, 0)).toBe(rule.quota);
  });

  test.each([
    ['2030-03-31', '2030-04-01T00:00:00Z'],
    ['2028-02-29', '2028-03-01T00:00:00Z'],
    ['2030-03-31T18:00+02:00', '2030-03-31T16:00:00Z'],
    ['2030-03-31 18:00:30 utc', '2030-03-31T18:00:30Z'],
  ])('until: %s expires at %s, and the next override applies', (until, expiry) => {
    const rule = parseWithOverrides(
      { match: { caller: 'a' }, limit: 50, until },
      { match: { caller: '*' }, limit: 20 },
    );
    expect(rule.resolveQuota({ caller: 'a' }, Date.parse(expiry) - 1).limit).toBe(50);
    expect(rule.resolveQuota({ caller: 'a' }, Date.parse(expiry)).limit).toBe(20);
  });
});

test('parses the top-level keys', () => {
  const rules = parseTestRules(`
    attributes: [tenant]
    amounts: tokens
    unmatched: refuse
    shard_by: tenant
    aliases: { caller: [X-User-Id, user], tool: tool_name }
    costs: { render_big: 20, "render_*": 5, "4*": 0, 404: 9 }
    rules:
      - { name: r, per: [tool, tenant], counts: tokens, unless: { tool: [ping, "x*"] }, limit: 1, window: 1s }
  `);
  expect(rules).toMatchObject({
    unmatched: 'refuse',
    shardBy: 'tenant',
    rules: [{ per: ['tenant', 'tool'] }],
  });
  expect([...rules.attributes]).toEqual(['domain', 'tenant']);
  expect([...rules.amounts]).toEqual(['tokens']);
  expect(Object.fromEntries(rules.aliases)).toEqual({
    'x-user-id': 'caller',
    user: 'caller',
    tool_name: 'tool',
  });
  expect(rules.namedTools).toEqual(new Set(['ping', 'render_big', '404']));
  expect(['render_big', 'render_x', '404', 'other', undefined].map(rules.getToolCost)).toEqual([
    20, 5, 0, 1, 1,
  ]);
});

describe('alternative encodings and spellings', () => {
  const CANONICAL_TEXT = `attributes: [région]
rules:
  - name: café
    algorithm: token_bucket
    match: { tool: [search] }
    per: [région]
    counts: calls
    limit: 60000
    window: 1h
    shadow: true
`;

  test.each([
    ['CRLF', CANONICAL_TEXT.replaceAll('\n', '\r\n')],
    ['CR', CANONICAL_TEXT.replaceAll('\n', '\r')],
    ['a byte-order mark', `\uFEFF${CANONICAL_TEXT}`],
    ['decomposed accents', CANONICAL_TEXT.normalize('NFD')],
    ['a document marker and trailing spaces', `---\n${CANONICAL_TEXT.replaceAll('\n', '  \n')}`],
    ...[
      ['token_bucket', 'Token-Bucket'],
      ['calls', 'CALLS'],
      ['true', 'Yes'],
      ['true', '"TRUE"'],
      ['1h', '1H'],
      ['1h', '60 Minutes'],
      ['1h', 'hour'],
      ['60000', '"60000"'],
      ['60000', '60_000'],
      ['60000', '60 000'],
      ['60000', '060000'],
      ['60000', '6e4'],
      ['60000', '60000.0'],
      ['[search]', 'search'],
      ['per: [région]', 'per: région'],
      ['limit: 60000', '<<: { limit: 60000, window: 5m }'],
    ].map(([original, variant]) => [variant, CANONICAL_TEXT.replace(original, variant)]),
  ])('%s parses to the same rules as the canonical text', (_, text) => {
    expect(serializeParsedRules(text)).toBe(serializeParsedRules(CANONICAL_TEXT));
  });

  test.each(['007', '1.10', '0x1F', '1e3', 'no', 'True', 'null', '~', '12345678901234567890', '2030-01-01'])(
    'the pattern %s matches that literal string',
    (text) => {
      const rules = parseTestRules(`rules: [{ name: r, match: { caller: ${text} }, limit: 1, window: 1s }]`);
      expect(rules.rules[0].match.alternatives).toEqual([{ caller: [text] }]);
      expect(rules.findMatchingRules({ caller: text })).toHaveLength(1);
    },
  );

  test.each(['NFC', 'NFD'])('a pattern saved as %s matches a call in either form', (form) => {
    const { match } = parseSingleRule({
      match: { caller: ['josé', '*-münchen'].map((text) => text.normalize(form)) },
    });
    for (const caller of ['josé', 'a-münchen']) {
      expect(match.matches({ caller: caller.normalize('NFC') })).toBe(true);
      expect(match.matches({ caller: caller.normalize('NFD') })).toBe(true);
    }
    expect(match.matches({ caller: 'jose' })).toBe(false);
  });

  test.each(['读取 / "quoted" <b>', '👩‍💻', '__proto__', 'x'.repeat(128)])('a rule may be named %s', (name) => {
    expect(parseSingleRule({ name }).name).toBe(name);
  });
});

test.each([
  ['search', ['reads']],
  ['get_time', ['reads']],
  ['list_tickets', ['reads']],
  ['ping', ['cheap']],
  ['create_ticket', ['writes', 'daily-writes']],
  ['never_heard_of', ['writes', 'daily-writes']],
])('under the starter rules, %s matches %j', async (tool, names) => {
  const rules = await loadRules(join(REPO_ROOT, 'server/rules/starter.yaml'));
  expect(getRuleNames(rules.findMatchingRules({ caller: 'a', tool }))).toEqual(names);
});
