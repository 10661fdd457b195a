import { createCertificates } from '../../support/certificates';
import { findFreePort, writeTempFile } from '../../support/temp-resources';
import { runToolcap, startToolcap } from '../../support/toolcap';

const rules = `
attributes: [plan]
amounts: [tokens, usd_micros]
rules:
  - { name: writes, match: { tool: write }, limit: 2, window: 1h, overrides: [{ match: { plan: a=b }, limit: 9 }] }
  - { name: tokens, match: { tool: model }, counts: tokens, limit: 1000, window: 1m }
  - { name: trial, match: { tool: model }, shadow: true, limit: 0, window: 1m }
  - { name: spend, match: { tool: buy }, counts: usd_micros, algorithm: sliding_log, limit: $50, window: 1h }
`;

let server;
beforeAll(async () => (server = await startToolcap({ rules, env: { TOOLCAP_TOKEN: 'the-token' } })));
afterAll(() => server?.stop());

const runAsk = (args, env = { TOOLCAP_TOKEN: 'the-token' }) =>
  runToolcap(['ask', ...args], { env: { TOOLCAP_ADDRESS: server.grpc, ...env } });
const buildExpectedFailure = (pattern) => ({ code: 2, stdout: '', stderr: expect.stringMatching(pattern) });

test('exits 0 when allowed and 1 when refused, and prints the reason', async () => {
  const capacityLine = '"writes" has 1 of 2 remaining, so a smaller call would pass now\n';
  expect(await runAsk(['a', 'write'])).toEqual({
    code: 0,
    stdout: 'allowed: 1 of 2 remaining under writes\n',
    stderr: '',
  });
  expect(await runAsk(['a', 'write', '--cost', '2', '--dry-run'])).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(
      `^refused by writes: retry in (1h|59m( \\d+s)?) \\(dry run\\)\n${capacityLine}$`,
    ),
  });
  expect(await runAsk(['a', 'write', '--cost', '3'])).toMatchObject({
    code: 1,
    stdout: `refused by writes: cost exceeds capacity (limit 2)\n${capacityLine}`,
  });
  expect(await runAsk(['a', 'other'])).toMatchObject({ code: 0, stdout: 'allowed: no rule matches\n' });
});

test('prints a row per rule when several match, and the receipt', async () => {
  const { stdout } = await runAsk(['b', 'model', '--amount', 'tokens=400', '--reserve']);
  expect(stdout.split('\n')).toEqual([
    'allowed: 600 of 1000 remaining under tokens',
    '  tokens          600 of 1000 remaining',
    '  trial (shadow)  0 of 0 remaining       cost exceeds capacity',
    expect.stringMatching(/^receipt: \S+$/),
    '',
  ]);
});

test('prints a usd_micros rule in dollars', async () => {
  const spendMicros = async (micros) =>
    (await runAsk(['e', 'buy', '--amount', `usd_micros=${micros}`])).stdout;
  expect(await spendMicros(250_000)).toBe('allowed: $49.75 of $50.00 remaining under spend\n');
  expect(await spendMicros(60_000_000)).toBe(
    'refused by spend: cost exceeds capacity (limit $50.00)\n' +
      '"spend" has $49.75 of $50.00 remaining, so a smaller call would pass now\n',
  );
});

test('--json includes false and 0 values; the command reads the token from a file', async () => {
  const env = { TOOLCAP_TOKEN_FILE: writeTempFile('token', 'the-token\n') };
  const { stdout } = await runAsk(['c', 'write', '--attr', 'plan=a=b', '--json'], env);
  expect(JSON.parse(stdout)).toMatchObject({ allowed: true, remaining: 8, retryAfterMs: 0, degraded: false });
});

test('an unreachable server is reported as an error with a suggested fix, not as a refusal', async () => {
  const address = `127.0.0.1:${await findFreePort()}`;
  expect(await runAsk(['d', 'write', '--address', address])).toEqual(
    buildExpectedFailure(/ECONNREFUSED.*\n.*toolcap serve/),
  );
});

test('an untrusted certificate is reported as a TLS error, not as an unreachable server', async () => {
  const { ca, server: identity } = createCertificates();
  const tlsServer = await startToolcap({
    rules,
    args: ['--tls-cert', identity.cert, '--tls-key', identity.key],
  });
  const runAskOverTls = (...flags) => runAsk(['d', 'write', '--address', tlsServer.grpc, ...flags]);
  const results = [
    await runAskOverTls('--tls'),
    await runAskOverTls('--tls-ca', ca, '--tls-server-name', 'other'),
  ];
  await tlsServer.stop();
  expect(results).toEqual(
    Array(2).fill(buildExpectedFailure(/^TLS to .* failed: .*certificate.*\nCheck --tls-ca/)),
  );
});

test('the error for an invalid token names the environment variable', async () => {
  expect(await runAsk(['d', 'write'], { TOOLCAP_TOKEN: 'wrong' })).toEqual(
    buildExpectedFailure('set TOOLCAP_TOKEN'),
  );
});

test.each([
  [['--cost', '1.5'], '--cost.*an integer'],
  [['--attr', 'plan'], 'NAME=VALUE'],
  [['--attr', 'plan=a', '--attr', 'plan=b'], 'already has a value'],
  [['--attr', 'caller=x'], 'attributes must not be named'],
  [['--tls-ca', 'missing.pem'], '--tls-ca: ENOENT'],
  [['--tls', '--tls-server-name', 'localhost'], 'does not use TLS'],
])('%j is an error', async (flags, pattern) => {
  expect(await runAsk(['d', 'write', ...flags])).toEqual(buildExpectedFailure(pattern));
});
