import { lintRules } from '../../../server/analysis/lint/lint';
import { importEnvoyConfigs } from '../../../server/envoy-import/import-configs';
import { RulesError } from '../../../server/rules/parsing/errors';
import { getSeeds, Random } from '../../model/random';
import { parseTestRules } from '../../support/virtual';
import { generateScenario } from './scenario';

const importTexts = (...texts) => importEnvoyConfigs(texts.map((text, i) => ({ file: `${i}.yaml`, text })));
/** The first descriptor is on line 3. */
const buildConfig = (...descriptors) =>
  `domain: d\ndescriptors:\n${descriptors.map((text) => `  - { ${text} }\n`).join('')}`;
const importRules = (...descriptors) =>
  parseTestRules(importTexts(buildConfig(...descriptors)).rulesText).rules;
const formatLimit = (keys = '') => `rate_limit: { unit: day, requests_per_unit: 5, ${keys} }`;
const buildNestedDescriptor = (depth) =>
  depth === 1
    ? `key: k, ${formatLimit('replaces: [{ name: n }]')}`
    : `key: k, descriptors: [{ ${buildNestedDescriptor(depth - 1)} }]`;

test.each([
  [`key: a, quota_mode: true, ${formatLimit()}`, 'quota_mode cannot be imported'],
  ['key: a=b', 'key "a=b" cannot be imported'],
  ['value: a', 'key is required'],
  ['key: [a]', 'key must be a single value'],
  ['key: first', 'the descriptor "first" duplicates the one at 0.yaml:3'],
  ['key: a, ratelimit: {}', 'unknown key "ratelimit"; did you mean "rate_limit"?'],
  [`key: a, ${formatLimit('shadow_mode: true')}`, 'unknown key "shadow_mode"'],
  ['key: a, shadow_mode: maybe', 'shadow_mode "maybe" must be true or false'],
  ['key: a, value: b, share_threshold: true', 'share_threshold requires a * in the value'],
  ['key: a, descriptors: b', 'descriptors must be a list'],
  ['key: a, rate_limit: {}', 'unit is required'],
  ['key: a, rate_limit: { unit: fortnight }', 'unit "fortnight" is unknown'],
  ['key: a, rate_limit: { unit: day, unlimited: true }', 'unit cannot be used with "unlimited: true"'],
  [
    'key: a, rate_limit: { unit: day, requests_per_unit: 4294967296 }',
    'requests_per_unit "4294967296" must be',
  ],
  ['key: a, rate_limit: { unit: day, requests_per_unit: 1.000 }', 'requests_per_unit "1.000" must be'],
  [`key: a, ${formatLimit('name: n, replaces: [{ name: n }]')}`, 'the limit "n" replaces itself'],
  [`key: a, ${formatLimit('replaces: [n]')}`, 'expected a map with "name"'],
  ['key: a, <<: { key: b }', '"key" is also set by <<'],
  [`<<: { ${formatLimit()} }, key: a, rate_limit: { unit: hour }`, '"rate_limit" is also set by <<'],
  [buildNestedDescriptor(33), 'descriptors are nested more than 32 levels deep'],
])('error %# has its file and line', (descriptor, message) => {
  expect(() => importTexts(buildConfig('key: first', descriptor))).toThrow(`0.yaml:4: ${message}`);
});

test('a descriptor that two files of one domain have is an error', () => {
  expect(() => importTexts(buildConfig('key: a'), buildConfig('key: b', 'key: a'))).toThrow(
    '1.yaml:4: the descriptor "a" duplicates the one at 0.yaml:3',
  );
});

test('a key that affects no decision gets a warning', () => {
  const text = buildConfig(
    'key: a, detailed_metric: true',
    'key: b, value_to_metric: true',
    `key: c, ${formatLimit('replaces: [{ name: n }]')}`,
    'key: d, quota_mode: true, metadata: { name: x }',
  );
  expect(importTexts(text).warnings.map(({ line, message }) => `${line} ${message.split(' ')[0]}`)).toEqual([
    '3 detailed_metric',
    '4 value_to_metric',
    '6 metadata',
    '5 replaces',
  ]);
});

test.each([
  ['010', 8],
  ['0x10', 16],
  ['1_000', 1000],
  ['~', 0],
])('requests_per_unit %s is %i', (text, expected) => {
  expect(importRules(`key: a, rate_limit: { unit: day, requests_per_unit: ${text} }`)[0].quota.limit).toBe(
    expected,
  );
});

test('a rule is named after its limit or its path, and only a plain null is no value', () => {
  const rules = importRules(
    `key: a, value: null, ${formatLimit()}`,
    `key: a, value: 'null', ${formatLimit()}`,
    `key: a, value: 007, ${formatLimit()}`,
    `key: b, ${formatLimit('name: gold')}`,
    `key: c, ${formatLimit('name: shared')}`,
    `<<: { key: x, ${formatLimit('name: shared')} }, key: e`,
  );
  const sharedName = expect.stringMatching(/^shared \w{16}$/);
  expect(rules.map(({ name }) => name)).toEqual([
    'd/a',
    'd/a=null',
    'd/a=007',
    'gold',
    sharedName,
    sharedName,
  ]);
});

test('32 levels of one key are 32 fields', () => {
  expect(new Set(importRules(buildNestedDescriptor(32))[0].per).size).toBe(32);
});

test('more than 50,000 descriptors in all files are refused', () => {
  const text = `domain: d\ndescriptors:\n${'- key: k\n'.repeat(25_001)}`;
  expect(() => importTexts(text, text)).toThrow(
    '1.yaml:25002: the configs have more than 50,000 descriptors',
  );
});

test('a config whose rules would exceed the size limit is refused at the descriptor that exceeds it', () => {
  const children = Array.from({ length: 1000 }, (_, i) => `      - key: k${i}\n`).join('');
  const text = `domain: d\ndescriptors:\n  - key: ${'k'.repeat(2 ** 20)}\n    descriptors:\n${children}`;
  expect(() => importTexts(text)).toThrow('0.yaml:12: with this descriptor, the rules file would exceed');
});

test.each(getSeeds(4))(
  'a mutated config gives located errors or a valid rules file, with seed %i',
  (seed) => {
    const random = new Random(seed);
    const fragments = [
      '',
      '\n',
      '- ',
      ': ',
      '"',
      '*',
      '&a ',
      '*a',
      '<<: ',
      '=',
      '~',
      '[',
      '{}',
      '#',
      '\\0',
      '\\ud800',
      '\u202e',
      '__proto__',
    ];
    const originalText = generateScenario(seed).files[1].text;
    const outcomes = random.generateList(50, 50, () => {
      const offset = random.nextInteger(0, originalText.length);
      const text =
        originalText.slice(0, offset) +
        random.pickItem(fragments) +
        originalText.slice(offset + random.nextLogUniform(30) - 1);
      let rulesText;
      try {
        ({ rulesText } = importTexts(text));
      } catch (error) {
        expect(error).toBeInstanceOf(RulesError);
        expect(error.message).toMatch(/^0\.yaml:[1-9]\d*: /);
        return 'error';
      }
      expect(lintRules(parseTestRules(rulesText), 0)).toEqual([]);
      return 'imported';
    });
    expect(new Set(outcomes)).toEqual(new Set(['error', 'imported']));
  },
);
