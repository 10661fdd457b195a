import { collectRuleErrors, parseSingleRule } from '../../support/rules';
import { parseTestRules } from '../../support/virtual';

const route = { path: '/mcp', protocol: 'mcp', upstream: 'http://127.0.0.1:3000/mcp' };
const jwt = { jwks_url: 'https://id.example/jwks', issuer: 'https://id.example', audience: 'tools' };
const buildFile = (proxyKeys, topLevelKeys = {}) => ({
  ...topLevelKeys,
  proxy: { identity: { api_keys: true }, routes: [route], ...proxyKeys },
  rules: [{ name: 'r', per: ['caller', 'route'], counts: 'tokens', limit: 1, window: '1h' }],
});

test('the section declares its fields and amounts, which a file may also list', () => {
  const prices = { model: { input: 0.15, output: '$4' } };
  const { proxy, attributes } = parseTestRules(buildFile({ prices }, { amounts: ['tokens'] }));
  expect([...attributes]).toEqual(['domain', 'protocol', 'route']);
  expect(proxy.pricesByModel.get('model')).toEqual({ input: 150_000, output: 4_000_000 });
});

test.each([
  [{ identity: {} }, 'identity has no source'],
  [{ identity: { header: 'Authorization' } }, 'contains a secret'],
  [{ identity: { jwt: { ...jwt, audience: undefined } } }, '"audience" is missing'],
  [{ identity: { jwt: { ...jwt, attributes: { plan: 'plan' } } } }, 'undeclared field "plan"'],
  [{ identity: { jwt: { ...jwt, attributes: { route: 'r' } } } }, 'cannot set the built-in field "route"'],
  ...['http://id.example/?key=hunter2', 'http://127.0.0.1.id.example', 'http://[2001:db8::1]'].map((url) => [
    { identity: { jwt: { ...jwt, jwks_url: url } } },
    'jwks_url must be an https:// URL, unless its host is localhost or a loopback address',
  ]),
  [{ routes: [] }, 'routes is an empty list'],
  [{ routes: [route, { ...route, path: '/mcp/' }] }, '"/mcp" is already used'],
  [{ routes: [{ ...route, path: '/a/../b' }] }, 'must be a path such as /mcp'],
  [{ routes: [{ ...route, path: '/toolcap/x' }] }, 'is reserved'],
  [{ routes: [{ ...route, upstream: 'localhost:3000' }] }, 'must be an http:// or https:// URL'],
  [
    { routes: [{ ...route, upstream: 'http://user:hunter2@host' }] },
    'must not contain a user name or password',
  ],
  [{ routes: [{ ...route, api_key_env: 'sk-hunter2' }] }, 'name of an environment variable'],
  [{ routes: [{ ...route, api_key_env: 'TOOLCAP_ADMIN_TOKEN' }] }, 'is reserved'],
  [{ routes: [{ ...route, max_reserved_output_tokens: 1 }] }, 'is not used by mcp'],
  [{ prices: { model: { input: -1, output: 1 } } }, 'input "-1" must be from $0'],
  [{ public_url: 'https://a.example/mcp' }, 'must be an origin without a path'],
])('%j is one error, without a secret', (proxyKeys, expectedMessage) => {
  const errors = collectRuleErrors(buildFile(proxyKeys));
  expect(errors).toEqual([expect.stringContaining(expectedMessage)]);
  expect(errors[0]).not.toContain('hunter2');
});

test.each(['localhost', '127.0.0.2:8080', '[::1]'])('jwks_url can use HTTP on %s', (host) => {
  const identity = { jwt: { ...jwt, jwks_url: `http://${host}/jwks` } };
  expect(parseTestRules(buildFile({ identity })).proxy.identity.jwt.jwksUrl).toBe(`http://${host}/jwks`);
});

describe('a limit in dollars', () => {
  const parseLimit = (limit) =>
    parseSingleRule({ counts: 'usd_micros', limit }, { amounts: ['usd_micros'] }).quota.limit;

  test('is exact', () => {
    expect(['$50', '$0.29', '$1_500.000001', '$0'].map(parseLimit)).toEqual([
      50_000_000, 290_000, 1_500_000_001, 0,
    ]);
  });

  test.each(['$1,500', '$0.0000001', '$1000001', '$'])('cannot be %s', (limit) => {
    expect(() => parseLimit(limit)).toThrow('must be from $0 to $1_000_000');
  });

  test('requires usd_micros', () => {
    expect(() => parseSingleRule({ limit: '$50' })).toThrow('requires "counts: usd_micros"');
  });
});
