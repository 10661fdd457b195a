import { stringify } from 'yaml';
import { explainCall } from '../../../server/analysis/explain';
import { lintRules } from '../../../server/analysis/lint/lint';
import { estimateMemory } from '../../../server/analysis/memory-estimate';
import { computeWorstCase } from '../../../server/analysis/worst-case';
import { Limiter } from '../../../server/limiter/limiter';
import { RulesError } from '../../../server/rules/parsing/errors';
import { parseRules, parseRuleSetData } from '../../../server/rules/parsing/parse';
import { deserializeRules, serializeRules } from '../../../server/rules/serialization';
import { EmbeddedStore } from '../../../server/store/embedded/embedded-store';
import { START_MS } from '../../support/virtual';
import { INTERNAL_ERROR_PATTERN, mutateText, mutateTree, runFuzzCases } from './mutation';

const QUOTA = { limit: 20, window: '1h' };
const FILES = [
  {
    attributes: ['plan', 'path'],
    amounts: ['tokens'],
    unmatched: 'refuse',
    costs: { 'get_*': 2 },
    aliases: { plan: ['x-plan'] },
    normalize: { path: 'url_path', caller: 'ip/56' },
    shard_by: 'caller',
    storage_limits: { receipts: 500, request_ids: 500, subjects: 500 },
    rules: [
      { name: 'a', kind: 'read', match: [{ tool: ['get_*', 'pay'], path: '/v1/*' }], ...QUOTA, burst: 5 },
      {
        name: 'b',
        unless: { caller: '10.0.0.0/8' },
        counts: 'tokens',
        default_amount: 1,
        postpaid: true,
        ...QUOTA,
      },
    ],
  },
  {
    attributes: ['plan'],
    rules: [
      {
        name: 'a',
        algorithm: 'fixed_window',
        align: 'clock',
        timezone: 'Asia/Tokyo',
        limit: 9,
        window: '1mo',
        alert_at: ['80%'],
      },
      {
        name: 'b',
        algorithm: 'concurrency',
        per: [],
        on_store_failure: 'local',
        renamed_from: 'old',
        ...QUOTA,
      },
      {
        name: 'c',
        shadow: true,
        ...QUOTA,
        overrides: [{ match: { plan: 'pro' }, limit: 50, until: '2040-03-31' }],
      },
    ],
  },
  {
    normalize: { 'args.to': 'lowercase' },
    rules: [
      {
        name: 'a',
        match: { tool: 'pay' },
        counts: 'args.amount',
        decimals: 2,
        message: 'Ask first.',
        ...QUOTA,
      },
      { name: 'b', unless: { 'args.to': '*@example.com' }, per: ['caller', 'args.to', 'args'], ...QUOTA },
    ],
  },
  {
    rules: [
      {
        name: 'a',
        descriptor: { domain: 'api', entries: ['user', 'path=/v1/*'] },
        per: ['entry.user'],
        ...QUOTA,
      },
      { name: 'b', descriptor: { domain: 'api', entries: ['user=ann'] }, replaces: ['a'], ...QUOTA },
      { name: 'c', descriptor: { domain: 'api', entries: ['user=root'] }, unlimited: true },
    ],
  },
  {
    attributes: ['plan'],
    proxy: {
      identity: {
        api_keys: true,
        header: 'x-user',
        jwt: {
          jwks_url: 'https://id.example/keys',
          issuer: 'id',
          audience: ['api'],
          attributes: { plan: 'org.plan' },
        },
      },
      routes: [
        { path: '/mcp', protocol: 'mcp', upstream: 'http://127.0.0.1:3000/mcp', timeout: '1m' },
        {
          path: '/v1',
          protocol: 'openai',
          upstream: 'https://llm.example',
          api_key_env: 'KEY',
          max_reserved_output_tokens: 99,
        },
      ],
      prices: { model: { input: 1, output: '$4', cache_read: 0.1 } },
      public_url: 'https://proxy.example',
      allowed_origins: ['https://app.example'],
    },
    rules: [{ name: 'a', match: { route: '/v1' }, counts: 'usd_micros', limit: '$50', window: '1d' }],
  },
];
const WORDS = [
  ...'token_bucket sliding_log sliding_window fixed_window concurrency first_call cheap calls cost caller tool domain'.split(
    ' ',
  ),
  ...'args args. args.a.b args.__proto__ entry.user.2 entry. = a=* *=a tokens usd_micros route ip ip/0 url_path none << a b'.split(
    ' ',
  ),
  ...'1ms 0s 366d 367d 1y 1w 1e9h 1h30m 100% 0% $0 $0.000001 $1_000_000 ::/0 0.0.0.0/0 ::1 / /% /../* UTC Etc/GMT+1'.split(
    ' ',
  ),
  ...'0000-01-01 9999-12-31 2040-02-30 2040-03-31T18:00+24:00 http://[::1] http://a/?b#c false'.split(' '),
];
const YAML_FRAGMENTS = [
  ...'[]{}:,&*!|>?#"\'-\n\r \t%@\ufeff',
  '<<: ',
  '*a1',
  '&a1 ',
  '<<: *a1\n',
  '? ',
  '!!set ',
  '---\n',
  '"\\x',
];
const CALL = {
  caller: 'ann',
  tool: 'pay',
  attributes: { plan: 'pro', path: '/v1/a', route: '/v1' },
  amounts: { tokens: 1 },
  arguments: '{"amount":1.5,"to":["A@b.c"]}',
};

let store;
beforeAll(async () => (store = await EmbeddedStore.create({ clock: () => START_MS })));
afterAll(() => store.close());

/** Returns undefined if `text` is invalid. */
function parseOrCheckProblems(text) {
  try {
    return parseRules(text, 'rules.yaml');
  } catch (error) {
    if (!(error instanceof RulesError)) throw error;
    expect(error.message).not.toMatch(INTERNAL_ERROR_PATTERN);
    const lineCount = text.split(/[\r\n]/).length;
    expect(error.problems.filter(({ line }) => !(line >= 1 && line <= lineCount))).toEqual([]);
  }
}

/** A file that the parser accepts must work in every consumer. */
async function checkAcceptedFile(text) {
  const rules = await deserializeRules(serializeRules(parseRuleSetData(text, 'rules.yaml')));
  const reports = [
    ...lintRules(rules, START_MS).map(({ message }) => message),
    ...rules.rules.map(
      (rule) => `${computeWorstCase(rule).sentence} ${estimateMemory(rule).bytesPerSubject}`,
    ),
    explainCall(rules, CALL, START_MS).summary,
  ];
  expect(reports.join('\n')).not.toMatch(INTERNAL_ERROR_PATTERN);
  const limiter = new Limiter({ rules, store });
  const [{ response, error }] = await limiter.decide([{ ...CALL, reserve: true }]);
  if (error) return expect(error.message).not.toMatch(INTERNAL_ERROR_PATTERN);
  expect(response.degraded).toBe(false);
  if (!response.receipt) return;
  const settlement = { receipt: response.receipt, cost: 0 };
  expect(await limiter.settle([settlement])).toEqual([{ response: { applied: true } }]);
}

/** Makes equal collections one object, which `stringify` writes as an anchor and aliases. */
function shareEqualCollections(value, collectionsByJson = new Map()) {
  if (typeof value !== 'object' || value === null) return value;
  const json = JSON.stringify(value);
  if (collectionsByJson.has(json)) return collectionsByJson.get(json);
  const entries = Object.entries(value).map(([key, item]) => [
    key,
    shareEqualCollections(item, collectionsByJson),
  ]);
  collectionsByJson.set(
    json,
    Array.isArray(value) ? entries.map(([, item]) => item) : Object.fromEntries(entries),
  );
  return collectionsByJson.get(json);
}

async function checkFile(text) {
  try {
    const rules = parseOrCheckProblems(text);
    if (rules) await checkAcceptedFile(text);
    return rules?.rules.map(({ name, quota, per }) => ({ name, quota, per }));
  } catch (error) {
    throw new Error(`${error.message}\nfor the file:\n${text}`, { cause: error });
  }
}

test.each(FILES.map((file, index) => [index, file]))('the unmodified file %i is valid', async (_, file) => {
  expect(parseRules(stringify(file), 'rules.yaml').rules).not.toHaveLength(0);
  await checkFile(stringify(file));
});

test('a mutated file has located problems or works, and YAML aliases change neither', () =>
  runFuzzCases(100, async (random) => {
    let file = random.pickItem(FILES);
    for (let count = random.nextLogUniform(3); count > 0; count--) file = mutateTree(random, file, WORDS);
    const options = { nullStr: '', collectionStyle: random.pickItem(['block', 'flow']) };
    const [expandedText, aliasedText] = [
      stringify(file, { ...options, aliasDuplicateObjects: false }),
      stringify(shareEqualCollections(file), options),
    ];
    const summary = await checkFile(expandedText);
    if (aliasedText !== expandedText) expect(await checkFile(aliasedText)).toEqual(summary);
    await checkFile(mutateText(random, aliasedText, YAML_FRAGMENTS));
  }));
