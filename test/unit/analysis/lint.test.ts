import { join } from 'node:path';
import { lintRules } from '../../../server/analysis/lint/lint';
import { loadRules } from '../../../server/rules/load';
import { REPO_ROOT } from '../../support/toolcap';
import { parseTestRules } from '../../support/virtual';

const NOW_MS = Date.parse('2030-01-01T00:00:00Z');

/** Returns the advice with `code`, as `rule: message`. Rules are named a, b, c and default to 20 per hour. */
function collectAdvice(code, rules, topLevelKeys = {}) {
  const completeRules = rules.map((keys, i) => ({ name: 'abc'[i], limit: 20, window: '1h', ...keys }));
  return lintRules(
    parseTestRules({ attributes: ['plan'], amounts: ['tokens'], ...topLevelKeys, rules: completeRules }),
    NOW_MS,
  )
    .filter((advice) => advice.code === code)
    .map(({ rule = 'file', message }) => `${rule}: ${message}`);
}

/** Each row is [rules, expected message or null for no advice, optional top-level keys]. */
const defineLintTests = (code, rows) =>
  test.each(rows.map(([rules, message, topLevelKeys]) => ({ rules, message, topLevelKeys })))(
    `${code} %#: $message`,
    ({ rules, message, topLevelKeys }) => {
      expect(collectAdvice(code, rules, topLevelKeys)).toEqual(
        message ? [expect.stringMatching(message)] : [],
      );
    },
  );

const buildToolRule = (tool, keys = {}) => ({ match: { tool }, ...keys });
const WRITE = { kind: 'write' };
const READ = { kind: 'read' };

test('the starter rules produce no advice', async () => {
  expect(lintRules(await loadRules(join(REPO_ROOT, 'server/rules/starter.yaml')), NOW_MS)).toEqual([]);
});

defineLintTests('write-overshoot', [
  [[{ ...WRITE, algorithm: 'fixed_window' }], /^a: .*limit of 20.* 40 calls/],
  [[{ ...WRITE, algorithm: 'token_bucket' }], /39 in any hour/],
  [[{ ...WRITE, algorithm: 'sliding_window' }], /39 in any hour/],
  [[{ ...WRITE, algorithm: 'token_bucket', burst: 1 }], null],
  [[WRITE], null],
  [[{ kind: 'idempotent_write' }], null],
  [[buildToolRule('send', WRITE), { ...WRITE, algorithm: 'fixed_window', limit: 200, window: '1d' }], null],
]);

defineLintTests('large-log', [
  [[{ limit: 5000 }], /5,000 calls, which uses \d+ kB .*sliding_window uses \d+ bytes and can allow 9,999/],
  [[{ overrides: [{ match: { plan: 'pro' }, limit: 900 }] }], /up to 900 calls/],
  [[{ limit: 500 }], null],
  [[{ limit: 60_000, counts: 'tokens' }], null],
]);

defineLintTests('tight-reads', [
  [
    [buildToolRule('get_*', READ), buildToolRule('send', WRITE)],
    /^a: limits reads to 20 per 1h, as strictly as "b"/,
  ],
  [[buildToolRule('get_*', { ...READ, limit: 200 }), WRITE], /^a: .*also match the write rule "b"/],
  [
    [
      buildToolRule('get_*', { ...READ, limit: 200 }),
      buildToolRule('send', { ...WRITE, limit: 5, window: '1m' }),
    ],
    null,
  ],
  [[buildToolRule('get_*', READ), buildToolRule('send', { ...WRITE, per: [], limit: 1000 })], null],
  [
    [
      { ...READ, match: { plan: 'free' } },
      { ...WRITE, match: { plan: 'pro' } },
    ],
    null,
  ],
]);

defineLintTests('no-second-cap', [
  [[{ ...WRITE, per: ['caller', 'tool'] }], /^a: .*480 in a day on each tool/],
  [[buildToolRule(['send', 'delete'], WRITE), buildToolRule('send', { limit: 100, window: '1d' })], /^a: /],
  [[WRITE, { limit: 100, window: '1d', shadow: true }], /^a: /],
  [[buildToolRule('send', WRITE), { limit: 100, window: '12h' }], null],
  [[{ ...WRITE, per: ['caller', 'tool'] }, { limit: 50 }], null],
  [[READ], null],
]);

defineLintTests('no-rule', [
  [[buildToolRule('send')], /^file: A call to a tool that no rule names can/],
  [[{ unless: { tool: ['ping', 'get_*'] } }, buildToolRule('ping')], /A call to "get_\*" can/],
  [[{ shadow: true }], /unlimited/],
  [[buildToolRule('send')], null, { unmatched: 'refuse' }],
  [[{ unless: { caller: 'internal-*' } }], null],
]);

const buildRulesWithOverrides = (keys, ...matches) => [
  { ...keys, overrides: matches.map(({ until, ...match }) => ({ match, until, limit: 5 })) },
];

defineLintTests('no-effect', [
  [[buildToolRule(['get_a', 'get_b*'], { unless: { tool: 'get_*' } })], /"unless" excludes every call/],
  [[buildToolRule('get_*', { unless: { tool: 'get_*x' } })], null],
  [
    [buildToolRule('send', { limit: 500 }), { limit: 100, window: '1d' }],
    /^a: .*"b", at 100 per 1d, always refuses first/,
  ],
  [[{}, {}], /^b: .*"a"/],
  [[buildToolRule('send'), buildToolRule('s*', { limit: 0 })], /^a: .*"b", at 0/],
  [[buildToolRule('s*', { limit: 500 }), buildToolRule('send')], null],
  [[{ limit: 500 }, { unless: { plan: 'pro' } }], null],
  [[{ limit: 30 }, { per: ['caller', 'tool'] }], null],
  [[{ limit: 30 }, { algorithm: 'fixed_window' }], null],
  [[{ limit: 500 }, { shadow: true }], null],
  [buildRulesWithOverrides({}, { plan: 'pro', until: '2029-12-31' }), /it expired at 2030-01-01T00:00/],
  [
    buildRulesWithOverrides({}, { plan: 'pro*' }, { plan: 'pro', caller: 'x' }),
    /the override on line 1 matches first/,
  ],
  [buildRulesWithOverrides({}, { plan: 'pro', until: '2030-06-01' }, { plan: 'pro' }), null],
  [buildRulesWithOverrides({}, { plan: 'pro', caller: 'x' }, { plan: 'pro' }), null],
  [buildRulesWithOverrides(buildToolRule('get_*'), { tool: 'send' }), /applies to none of its calls/],
  [buildRulesWithOverrides(buildToolRule('get_*'), { tool: 'send_*' }), /applies to none of its calls/],
  [buildRulesWithOverrides({ unless: { plan: 'p*' } }, { plan: 'pro' }), /applies to none of its calls/],
  [buildRulesWithOverrides(buildToolRule('get_*'), { tool: '*_file' }), null],
  [[buildToolRule('search, get_*')], /Write a list of tools in brackets/],
  [[{}], /cost of "render_big" .*"render_\*" matches first/, { costs: { 'render_*': 2, render_big: 9 } }],
]);

defineLintTests('never-fits', [
  [[{ ...READ, burst: 4 }], /has a capacity of 4, but a call to "render" costs 5/, { costs: { render: 5 } }],
  [[{ ...READ, burst: 5 }], null, { costs: { render: 5 } }],
  [[{ limit: 1, counts: 'calls' }], null, { costs: { render: 5 } }],
]);

const buildProxyKeys = (...protocols) => ({
  proxy: {
    identity: { api_keys: true },
    routes: protocols.map((protocol) => ({ path: `/${protocol}`, protocol, upstream: 'http://127.0.0.1:1' })),
  },
});

defineLintTests('outage-stops-reads', [
  [[buildToolRule('search', READ), { ...WRITE, limit: 900 }], /^b: .*would stop the calls of "a"/],
  [[{}], /would stop reads too/],
  [[buildToolRule('list_*')], /"list_\*", which looks like a read/],
  [[buildToolRule('search', READ), { on_store_failure: 'refuse' }], null],
  [[buildToolRule('search', READ), { unless: { tool: 'search' } }], null],
  [[buildToolRule('listen')], null],
  [[{ counts: 'usd_micros' }], null, buildProxyKeys('openai', 'anthropic')],
  [[{ counts: 'usd_micros' }], /would stop reads too/, buildProxyKeys('openai', 'mcp')],
  [[{ match: { protocol: 'openai' } }], null, buildProxyKeys('openai', 'mcp')],
  [[{ match: { route: '/openai' } }], null, buildProxyKeys('openai', 'mcp')],
  [[{ match: { route: '/m*' } }], /would stop reads too/, buildProxyKeys('openai', 'mcp')],
]);

test('finds the single mistake among 5,000 rules', () => {
  const rules = Array.from({ length: 5000 }, (_, i) => ({
    name: `r${i}`,
    kind: i % 2 ? 'read' : 'write',
    match: { caller: `customer-${i >> 1}-*`, tool: i % 2 ? ['search', 'get_*'] : 'send' },
    limit: i % 2 && i !== 4001 ? 2000 : 200,
    window: '1d',
  }));
  expect(lintRules(parseTestRules({ unmatched: 'refuse', rules }), NOW_MS)).toMatchObject([
    { code: 'tight-reads', rule: 'r4001' },
  ]);
});

// Counts reads of `rule.unless` instead of elapsed time, which would be unreliable.
test('work is linear in the rule count when half the rules match every tool and half match one', () => {
  function countRuleReads(ruleCount) {
    const ruleSet = parseTestRules({
      rules: Array.from({ length: ruleCount }, (_, i) => ({
        name: `r${i}`,
        ...(i % 2 ? buildToolRule(`t${i}`) : { unless: { caller: `c${i}` } }),
        limit: 10 + i,
        window: '1h',
      })),
    });
    let readCount = 0;
    for (const rule of ruleSet.rules) {
      const { unless } = rule;
      Object.defineProperty(rule, 'unless', { get: () => (readCount++, unless) });
    }
    lintRules(ruleSet, NOW_MS);
    return readCount;
  }
  expect(countRuleReads(3000) / countRuleReads(1000)).toBeLessThan(3.5);
});
