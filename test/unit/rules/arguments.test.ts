import { encodeArguments } from '../../../proto/typescript/arguments/encoding';
import { explainCall } from '../../../server/analysis/explain';
import { lintRules } from '../../../server/analysis/lint/lint';
import { generateRules } from '../../../server/init/rule-generator';
import { computeWorstCase } from '../../../server/analysis/worst-case';
import { planDecision } from '../../../server/limiter/plan';
import { parseRules } from '../../../server/rules/parsing/parse';
import { readDocPage } from '../../support/docs';
import { simulateTrace } from '../../support/simulation';
import { parseTestRules, START_MS } from '../../support/virtual';

const buildFile = (rule, fileOptions = {}) => ({
  ...fileOptions,
  rules: [{ name: 'quota', limit: 500, window: '1d', ...rule }],
});
const parseRule = (rule, fileOptions = {}) => parseTestRules(buildFile(rule, fileOptions));
const MONEY_RULE = { counts: 'args.amount', decimals: 2 };

test.each([
  [{ counts: 'args' }, 'name one argument'],
  [{ match: { args: 'x' } }, 'name one argument'],
  [{ match: { 'args.to[0]': 'x' } }, 'dots between them'],
  [{ per: ['args.a..b'] }, 'dots between them'],
  [{ per: ['arguments.to'] }, 'did you mean "args.to"'],
  [{ decimals: 2 }, 'requires "counts: args.PATH"'],
  [{ ...MONEY_RULE, decimals: 7 }, 'from 0 to 6'],
  [{ ...MONEY_RULE, limit: 1e11 }, 'at most 10000000000'],
  [{ ...MONEY_RULE, postpaid: true }, 'known before the work'],
  [{ message: 'x'.repeat(501) }, 'longer than 500'],
])('rejects %j', (rule, expectedMessage) => {
  expect(() => parseRule(rule)).toThrow(expectedMessage);
});

test('a declared attribute keeps its meaning', () => {
  const rules = parseRule({ per: ['args.to'] }, { attributes: ['args.to'] });
  const call = { caller: 'a', tool: 't', attributes: { 'args.to': 'x' }, arguments: { to: 'y' } };
  expect(planDecision(rules, call, START_MS, true).response.checks[0].subject).toBe('args.to=x');
});

test('the stored subject and the rule id are stable', () => {
  const call = { caller: 'a', tool: 't', arguments: { to: 'abc', a: [1.5, null] } };
  const { checks } = planDecision(parseRule({ per: ['args', 'args.to'] }), call, START_MS, true).response;
  expect(checks[0].subject).toBe(
    'args=sha256-d3f9c016fae0cbed80ca611b&args.to=sha256-ba7816bf8f01cfea414140de',
  );
  const getRuleId = (decimals) => parseRule({ ...MONEY_RULE, decimals }).rules[0].quota.ruleId;
  expect(getRuleId(2)).not.toBe(getRuleId(3));
});

test.each([
  ['the starter rules', readDocPage('server/rules/starter.yaml')],
  ['generated rules', generateRules({ read: ['search'], idempotent_write: [], write: [] })],
])('%s limit repeated writes that send their arguments', (_, text) => {
  const hasRepeatCheck = (call) =>
    planDecision(
      parseRules(text, 'rules.yaml'),
      { caller: 'a', ...call },
      START_MS,
      true,
    ).response.checks.some(({ rule }) => rule.name === 'repeated-writes');
  const calls = [{ tool: 'write', arguments: {} }, { tool: 'write' }, { tool: 'search', arguments: {} }];
  expect(calls.map(hasRepeatCheck)).toEqual([true, false, false]);
});

test('encoding bounds the size, keeps small values, and is idempotent', () => {
  const manyKeys = Object.fromEntries(Array.from({ length: 5000 }, (_, i) => [`key${i}`, i]));
  const text = encodeArguments({
    amount: 5,
    manyKeys,
    list: Array(9000).fill('a'),
    file: { text: 'é'.repeat(1e5) },
  });
  expect(text.length).toBeLessThan(300);
  expect(JSON.parse(text)).toMatchObject({ amount: 5, list: { length: 9000 } });
  expect(encodeArguments(JSON.parse(text))).toBe(text);
});

test('check reports whole units, and a rule that requires an argument of every tool', () => {
  const rules = parseRule(MONEY_RULE);
  expect(computeWorstCase(rules.rules[0]).sentence).toContain('spend 500 args.amount at once');
  const listCodes = (ruleSet) => lintRules(ruleSet, START_MS).map(({ code }) => code);
  expect(listCodes(rules)).toContain('argument-scope');
  expect(listCodes(parseRule({ ...MONEY_RULE, match: { tool: 'refund' } }))).not.toContain('argument-scope');
});

test('explain reports the amount, a refusal and a mismatch', () => {
  const rules = parseRule({ ...MONEY_RULE, match: { 'args.currency': 'usd' } });
  const explainArguments = (value) =>
    explainCall(rules, { caller: 'a', tool: 't', attributes: {}, arguments: value }, START_MS);
  expect(explainArguments({ currency: 'usd', amount: 1.001 }).met).toMatchObject([
    { amount: '1.01', limit: 500 },
  ]);
  expect(explainArguments({ currency: 'usd', amount: 500.01 }).outcome).toBe('blocked');
  expect(explainArguments({ currency: 'usd' }).summary).toContain('args.amount is required');
  expect(explainArguments({ currency: 'eur' }).notMet[0].why).toBe(
    'args.currency "eur" does not match "usd"',
  );
});

test('simulate reads an arguments column, and reports a missing one', async () => {
  const formatRow = (amount) => `2030-01-01T00:00:00Z,a,t,"{""amount"":${amount}}"\n`;
  const rows = [499.99, 0.02, 0.01].map(formatRow).join('');
  const { decisions } = await simulateTrace(buildFile(MONEY_RULE), `time,caller,tool,arguments\n${rows}`);
  expect(decisions.map(({ allowed }) => allowed)).toEqual([true, false, true]);
  await expect(simulateTrace(buildFile(MONEY_RULE), `time,caller,tool,input\n${rows}`)).rejects.toThrow(
    'needs an arguments column',
  );
});
