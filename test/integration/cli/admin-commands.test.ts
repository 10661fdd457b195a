import { createAdminClient, paginate } from '../../../clients/typescript';
import { writeTempFile } from '../../support/temp-resources';
import { runToolcap, startToolcap } from '../../support/toolcap';

const rules = `
attributes: [tenant]
rules:
  - { name: each-tool, per: [caller, tool], algorithm: token_bucket, limit: 5, window: 1h }
  - { name: each-tenant, match: { tool: report }, per: [tenant], algorithm: token_bucket, limit: 100, window: 1h, alert_at: 80% }
  - { name: ban, match: { caller: eve }, algorithm: fixed_window, limit: 0, window: 1h }
`;

let server, admin;
beforeAll(async () => {
  server = await startToolcap({
    rules,
    env: { TOOLCAP_ADMIN_TOKEN: 'admin', TOOLCAP_VIEWER_TOKEN: 'viewer' },
  });
  admin = createAdminClient({ address: server.grpc, token: 'admin' });
});
afterAll(async () => {
  admin?.close();
  await server?.stop();
});

const runCommand = (line, env: object = { TOOLCAP_ADMIN_TOKEN: 'admin' }) =>
  runToolcap(line.split(' '), { env: { TOOLCAP_ADDRESS: server.grpc, ...env } });
const importText = (text, flags = '') =>
  runCommand(`override import ${writeTempFile('plans.csv', text)}${flags}`);
async function listOverrides(tenantPrefix) {
  const overrides = [];
  for await (const override of paginate(admin.listOverrides, { rule: 'each-tenant' }))
    overrides.push(override);
  return overrides
    .filter(({ subject }) => subject.tenant.startsWith(tenantPrefix))
    .sort((a, b) => a.limit - b.limit);
}

test('usage shows a tool that no rule names, its limit and its next call; reset --all clears it', async () => {
  await admin.setOverride({ rule: 'each-tool', caller: 'alice', tool: 'delete_repo', limit: 2 });
  await Promise.all(['alice', 'bob'].map((caller) => runCommand(`ask ${caller} delete_repo --cost 2`)));
  expect((await runCommand('usage alice')).stdout).toMatch(
    /caller=alice tool=delete_repo +2 +2 \(override\) +0 +in (30m|29m \d+s) /,
  );
  expect(await runCommand('reset  --rule each-tool --all')).toMatchObject({ code: 2 });
  expect((await runCommand('reset alice --all')).stdout).toMatch(/^Reset \d+ subjects?: each-tool\n$/);
  const { usages } = JSON.parse((await runCommand('top --rule each-tool --json')).stdout);
  expect(usages).toMatchObject([{ subject: { caller: 'bob' }, used: 2 }]);
});

test("usage shows a caller's block, and no refusal by another caller's rule", async () => {
  await admin.block({ caller: 'kim' });
  const [kim, joe, eve] = await Promise.all(
    ['kim', 'joe', 'eve'].map((caller) => runCommand(`usage ${caller} x`)),
  );
  expect(kim.stdout).toMatch(/each-tool .* blocked .*\nBlocked: caller=kim, with no expiry\.\n/s);
  expect(joe.stdout).toMatch(/each-tool .* now .*\nban .* not enforced /);
  expect(eve.stdout).toMatch(/ban .* never /);
});

test('a duration is an expiry, and a note cannot control the terminal', async () => {
  const startMs = Date.now();
  const { stdout } = await runCommand('block mallory --expires-at 2h --note a\u001b[2J\u009b --json');
  const { block } = JSON.parse(stdout);
  expect(Date.parse(block.expiresAt) - 7_200_000).toBeGreaterThanOrEqual(startMs);
  expect(Date.parse(block.expiresAt) - 7_200_000).toBeLessThanOrEqual(Date.now());
  expect([block.note, stdout.includes('\u009b')]).toEqual(['a\u001b[2J\u009b', false]);
  const audit = await runCommand('audit -n 1', { TOOLCAP_VIEWER_TOKEN: 'viewer' });
  expect(audit.stdout).toMatch(/block +- +caller=mallory +- +until \S+ +a\\u\{1b\}\[2J\\u\{9b\}\n$/);
  expect(audit.stderr).toContain('raise --count');
});

test('import reads a file saved from a spreadsheet, in several batches', async () => {
  const rows = Array.from({ length: 1200 }, (_, i) => `s${i};${2000 + i};;;x\r\n`);
  const header = '\ufeffPlans, January\r\n\r\nTenant;Limit;Expires At;Note;Owner\r\n';
  const text = `${header}sä;"1 000";31.01.2099 12:00;"a; b";x\r\n;;;;\r\n${rows.join('')}`;
  const flags = ' --rule each-tenant --ignore-column owner --timezone Europe/Berlin';
  expect((await importText(text, flags)).stdout).toBe('Imported 1,201 overrides: 1,201 new or changed.\n');
  const overrides = await listOverrides('s');
  expect([overrides.length, overrides[0]]).toMatchObject([
    1201,
    { subject: { tenant: 'sä' }, limit: 1000, expiresAt: '2099-01-31T11:00:00.000Z', note: 'a; b' },
  ]);
});

test("import skips a spreadsheet's total row, and rejects one that is not the sum", async () => {
  const flags = ' --rule each-tenant --dry-run';
  const results = await Promise.all([
    importText('tenant,limit\nTa,2\nTb,3\nTotal,5\n', flags),
    importText('rule,tenant,limit\neach-tenant,Ta,2\neach-tenant,Total,2\nGrand Total,,4\n', flags),
    importText('tenant,limit\nTa,2\nTotal,7\n', flags),
  ]);
  const stdout = 'Validated 2 overrides; nothing was changed.\n';
  expect(results).toMatchObject([
    { stdout },
    { stdout },
    { stderr: expect.stringContaining('line 3: a total row') },
  ]);
  expect(await listOverrides('T')).toEqual([]);
});

test('an empty caller does not block a tool for everyone', async () => {
  expect(await runCommand('block  search')).toMatchObject({ code: 2 });
  expect((await admin.listBlocks({})).blocks.filter(({ subject }) => subject.tool)).toEqual([]);
});

test('the list commands show an override, a grant, a block and an alert', async () => {
  const subject = { rule: 'each-tool', caller: 'lee', tool: 'x' };
  await admin.setOverride({ ...subject, limit: 7, burst: 8, note: 'plan' });
  await admin.grant({ ...subject, amount: 3 });
  await admin.block({ attributes: { tenant: 'late' }, note: 'unpaid' });
  await runCommand('ask lee report --attr tenant=near --cost 5');
  await admin.setOverride({ rule: 'each-tenant', attributes: { tenant: 'near' }, limit: 6 });
  await runCommand('ask lee2 report --attr tenant=near');
  const lines = ['override list --rule each-tool', 'grant --list', 'block --list', 'alerts'];
  expect((await Promise.all(lines.map((line) => runCommand(line)))).map(({ stdout }) => stdout)).toEqual([
    expect.stringMatching(/each-tool +caller=lee tool=x +7 +8 +- +plan\n/),
    expect.stringMatching(/each-tool +caller=lee tool=x +3 +3 +\d{4}-/),
    expect.stringMatching(/tenant=late +- +unpaid\n/),
    expect.stringMatching(/each-tenant +tenant=near +80% +[56] +6 +pending +0\n/),
  ]);
  for (const code of [0, 1])
    expect(await runCommand('override delete lee x --rule each-tool')).toMatchObject({ code });
});

test('import reads JSON Lines', async () => {
  await importText(
    '{"rule":"each-tenant","attributes":{"tenant":"j1"},"limit":0}\n{"rule":"each-tenant","tenant":"j2","limit":7,"burst":9}\n',
  );
  expect(await listOverrides('j')).toMatchObject([{ limit: 0 }, { limit: 7, burst: 9 }]);
});

test.each([
  ['nope,b,1', 'rule "nope" does not exist'],
  ['each-tenant,b,', 'limit is required'],
  ['each-tenant,b,1.5', 'limit "1.5" must be'],
  ['each-tenant,b,1,2099-01-31 12:00', 'expires_at "2099-01-31 12:00" has no UTC offset'],
  ['each-tenant,b,1,,2099', 'unknown column "valid_until"'],
])('import of the row %s names its line and changes nothing', async (row, message) => {
  const validRows = Array.from({ length: 1001 }, (_, i) => `each-tenant,b${i},1\n`).join('');
  const { code, stderr } = await importText(`rule,tenant,limit,expires_at,valid_until\n${validRows}${row}\n`);
  expect([code, stderr]).toEqual([2, expect.stringContaining(`line 1003: ${message}`)]);
  expect(await listOverrides('b')).toEqual([]);
});

test.each([
  ['block', { caller: 'a', expires_at: '2099-01-31T00:00:00Z' }, 'unknown field "expires_at"'],
  [
    'setOverrides',
    { overrides: [{ rule: 'each-tenant', limit: NaN }] },
    'overrides[0]: limit must be an integer',
  ],
])(
  'the TypeScript client rejects a request to %s that encoding would change',
  async (method, request, message) => {
    await expect(admin[method](request)).rejects.toMatchObject({
      code: 3,
      message: expect.stringContaining(message),
    });
  },
);

test('import of an empty file, as a failed export leaves, is an error', async () => {
  expect(await importText('')).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('the file is empty'),
  });
});

test('--count limits the lists of blocks, grants and keys, and is an error in a change', async () => {
  for (const caller of ['lee', 'max']) {
    await admin.block({ caller });
    await admin.grant({ rule: 'each-tool', caller, tool: 'x', amount: 1 });
    await admin.createKey({ caller });
  }
  const lines = ['block --list', 'grant --list', 'key list', 'block --tool x'];
  const results = await Promise.all(lines.map((line) => runCommand(`${line} --count 1`)));
  expect(results.pop()).toMatchObject({ code: 2, stdout: '' });
  for (const { stdout, stderr } of results) {
    expect([stdout.trim().split('\n').length, stderr]).toEqual([2, expect.stringContaining('raise --count')]);
  }
});
