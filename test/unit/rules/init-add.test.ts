// Adding an upstream to an existing rules file.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse, stringify } from 'yaml';
import { lintRules } from '../../../server/analysis/lint/lint';
import { buildNewFile, extendFile } from '../../../server/init/file-builder';
import { describeLlmApi } from '../../../server/init/upstream';
import { parseRules } from '../../../server/rules/parsing/parse';

const STARTER_TEXT = readFileSync(join(__dirname, '../../../server/rules/starter.yaml'), 'utf8');
const toolsByKind = { read: ['lookup'], idempotent_write: ['set_title'], write: ['send'] };
const UPSTREAMS = {
  stdio: { suggestedName: 'My Mail!', toolsByKind, command: ['mail-server'] },
  http: {
    suggestedName: 'null',
    toolsByKind,
    route: { protocol: 'mcp', upstream: 'http://127.0.0.1:1/mcp' },
  },
  openai: describeLlmApi('openai'),
  anthropic: describeLlmApi('anthropic'),
};

const addUpstreams = (text, upstreams) =>
  upstreams.reduce((currentText, upstream) => extendFile(currentText, 'rules.yaml', upstream).text, text);
const listMatchingRules = (text, fields) =>
  parseRules(text, 'rules.yaml')
    .findMatchingRules({ caller: 'a', ...fields })
    .map(({ name }) => name)
    .filter((name) => !name.includes('repeated'));

function isSubsequence(text, longerText) {
  let index = 0;
  for (const character of text) if ((index = longerText.indexOf(character, index) + 1) === 0) return false;
  return true;
}

test.each(Object.keys(UPSTREAMS))(
  'a file for %s gets no advice, before or after each addition',
  (firstKind) => {
    const { [firstKind]: firstUpstream, ...otherUpstreams } = UPSTREAMS;
    const upstreams = Object.values(otherUpstreams);
    for (let count = 0; count <= upstreams.length; count++) {
      const text = addUpstreams(buildNewFile(firstUpstream).text, upstreams.slice(0, count));
      expect(lintRules(parseRules(text, 'rules.yaml'), Date.now())).toEqual([]);
    }
  },
);

const starterData = parse(STARTER_TEXT);
const withUnless = (unless) => STARTER_TEXT.replaceAll('unless: [*reads, *cheap]', unless);

test.each([
  ['the starter rules', STARTER_TEXT],
  ['CRLF and a BOM', `\uFEFF${STARTER_TEXT.replaceAll('\n', '\r\n')}`],
  ['no final newline', STARTER_TEXT.trimEnd()],
  ['document markers and comments', `---\n${STARTER_TEXT.trimEnd()} # Last.\n  # Footer.\n...\n`],
  ['an unindented list', stringify(starterData, { indentSeq: false })],
  ['an indentation of 4', stringify(starterData, { indent: 4 })],
  ['flow style', stringify(starterData, { collectionStyle: 'flow' })],
  ['JSON', JSON.stringify(starterData, null, 2)],
  ['keys after the rules', `${STARTER_TEXT}\nattributes:\n  - plan # A comment.\ncosts: { search: 2 }\n`],
  ['an alias as unless', withUnless('unless: *reads')],
  ['a block map as unless', withUnless('unless:\n      tool: search # A comment.\n      caller: a')],
])('inserts into a file with %s, and separates the upstreams', (_, originalText) => {
  const text = addUpstreams(originalText, [UPSTREAMS.stdio, ...Object.values(UPSTREAMS)]);
  expect(isSubsequence(originalText, text)).toBe(true);
  expect(/(?<!\r)\n/.test(text)).toBe(!originalText.includes('\r'));
  if (originalText.startsWith('{\n  "')) expect(JSON.parse(text)).toEqual(parse(text));
  for (const tool of ['search', 'ping', 'lookup', 'send'])
    expect(listMatchingRules(text, { tool })).toEqual(listMatchingRules(originalText, { tool }));
  expect(listMatchingRules(text, { tool: 'lookup', server: 'my-mail' })).toEqual(['my-mail-reads']);
  expect(listMatchingRules(text, { tool: 'lookup', server: 'my-mail-2' })).toEqual(['my-mail-2-reads']);
  expect(listMatchingRules(text, { tool: 'send', route: '/null' })).toEqual([
    'null-writes',
    'null-daily-writes',
  ]);
  for (const protocol of ['openai', 'anthropic'])
    expect(listMatchingRules(text, { tool: 'model', protocol })).toEqual([
      'monthly-spend',
      'tokens-per-minute',
    ]);
});

test("reports the user's own rules that also match, and does not change them", () => {
  const originalText = 'rules:\n  - { name: monthly-spend, limit: 5, window: 1h }\n';
  const { text, sharedRuleNames } = extendFile(originalText, 'rules.yaml', UPSTREAMS.openai);
  expect([text.startsWith(originalText), sharedRuleNames]).toEqual([true, ['monthly-spend']]);
  expect(listMatchingRules(text, { tool: 'model', protocol: 'openai' })).toContain('openai-monthly-spend');
});

test.each([
  [
    'an unlimited rule before it',
    `- { name: exempt, descriptor: { domain: d, entries: [key] }, unlimited: true }
- { name: payments, match: { tool: pay }, limit: 1, window: 1h }
- { name: writes, limit: 5, window: 1h }`,
    [],
  ],
  [
    'its unless from a merge key',
    `- &base { name: payments, unless: { tool: search }, match: { tool: pay }, limit: 1, window: 1h }
- { <<: *base, name: writes, match: { tool: '*' } }`,
    ['writes'],
  ],
  [
    'another rule that merges it',
    `- &base { name: writes, limit: 5, window: 1h }
- { <<: *base, name: payments, match: { tool: pay } }`,
    ['writes'],
  ],
])('changes no other match if the rule "writes" has %s', (_, ruleItems, expectedSharedNames) => {
  const originalText = `rules:\n${ruleItems}\n`;
  const { text, sharedRuleNames } = extendFile(originalText, 'rules.yaml', UPSTREAMS.stdio);
  expect(listMatchingRules(text, { tool: 'pay', server: 'my-mail' })).toEqual([
    ...listMatchingRules(originalText, { tool: 'pay' }).filter(
      (name) => name !== 'writes' || expectedSharedNames.includes(name),
    ),
    'my-mail-writes',
    'my-mail-daily-writes',
  ]);
  expect(listMatchingRules(text, { tool: 'search' })).toEqual(
    listMatchingRules(originalText, { tool: 'search' }),
  );
  expect(sharedRuleNames).toEqual(expectedSharedNames);
});

test("another host gets the provider's key only on request", () => {
  expect(describeLlmApi('openai').route.api_key_env).toBe('OPENAI_API_KEY');
  expect(describeLlmApi('openai', 'http://127.0.0.1:1/v1').route.api_key_env).toBeUndefined();
});
