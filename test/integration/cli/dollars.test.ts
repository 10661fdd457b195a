import { createClient } from '../../../clients/typescript';
import { writeTempFile } from '../../support/temp-resources';
import { runToolcap, startToolcap } from '../../support/toolcap';

const rules = `
amounts: [usd_micros]
rules:
  - { name: spend, algorithm: sliding_log, counts: usd_micros, limit: $50, window: 1d, alert_at: 50% }
  - { name: calls, limit: 5000, window: 1d }
`;

let server;
beforeAll(async () => (server = await startToolcap({ rules, env: { TOOLCAP_ADMIN_TOKEN: 'admin' } })));
afterAll(() => server?.stop());

async function runCommand(line) {
  const env = { TOOLCAP_ADDRESS: server.grpc, TOOLCAP_ADMIN_TOKEN: 'admin' };
  const { stdout, stderr } = await runToolcap(line.split(' '), { env });
  return stdout + stderr;
}
const runCommands = (...lines) => Promise.all(lines.map(runCommand));

test('the admin commands read and print dollars, and their JSON has micro-dollars', async () => {
  expect(
    await runCommands('override set ann --rule spend --limit $1_500', 'grant ann --rule spend --amount $0.5'),
  ).toEqual([
    'Set spend to $1,500.00 for caller=ann, with no expiry.\n',
    expect.stringContaining('Granted $0.50 under spend to caller=ann'),
  ]);
  const client = createClient({ address: server.grpc, timeoutMs: 10_000 });
  await client.shouldAllow({ caller: 'ann', tool: 'model', amounts: { usd_micros: 1_000_000_081 } });
  await client.close();

  const [usage, top, overrides, grants, audit, alerts, json] = await runCommands(
    ...[
      'usage ann',
      'top --rule spend',
      'override list',
      'grant --list',
      'audit',
      'alerts',
      'usage ann --json',
    ],
  );
  const row = / \$1,000\.000081 +\$1,500\.50 \(override, \$0\.50 granted\) +\$500\.499919 /;
  expect(usage).toMatch(row);
  expect(usage).toMatch(/calls +caller=ann +1 +5000 +4999 /);
  expect(top).toMatch(row);
  expect(overrides).toMatch(/caller=ann +\$1,500\.00 +- /);
  expect(grants).toMatch(/caller=ann +\$0\.50 +\$0\.50 /);
  expect(audit).toContain('limit=$1,500.00');
  expect(alerts).toMatch(/50% +\$1,000\.000081 +\$1,500\.50 /);
  expect(JSON.parse(json).usages[0]).toMatchObject({ used: 1_000_000_081, limit: 1_500_500_000 });
});

test('dollars are an error for a rule that counts something else', async () => {
  expect(
    await runCommands('override set bob --rule calls --limit $50', 'grant bob --rule calls --amount $5'),
  ).toEqual([
    expect.stringContaining('--limit is in dollars, but rule "calls" counts cost'),
    expect.stringContaining('--amount is in dollars, but rule "calls" counts cost'),
  ]);
});

test('check, explain and simulate print dollars', async () => {
  const tracePath = writeTempFile(
    'trace.csv',
    'time,caller,tool,usd_micros\n2030-01-01T00:00:00Z,a,b,250000',
  );
  const [check, explain, simulate] = await runCommands(
    `check ${server.rulesPath}`,
    `explain ${server.rulesPath} ann model --amount usd_micros=60000000`,
    `simulate ${server.rulesPath} ${tracePath}`,
  );
  expect(check).toMatch(
    /sliding_log, \$50\.00 per 1d\n {2}Worst case: One caller can spend \$50\.00 at once/,
  );
  expect(explain).toContain('has a capacity of $50.00, but the call costs $60.00');
  expect(simulate).toMatch(/\$50\.00 per day.*max \$0\.25/s);
});
