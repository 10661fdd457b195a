import { execFileSync, spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { request } from 'node:http';
import { Agent, fetch } from 'undici';
import { launchBrowser } from '../../support/browser';
import { createCertificates } from '../../support/certificates';
import { execFileAsync } from '../../support/child-process';
import { openConsolePage } from '../../support/console-page';
import { startHttpServer } from '../../support/http-api';
import { startLlmUpstream } from '../../support/llm-upstream';
import { startRedis } from '../../support/redis';
import { NPX_ENV, REPO_ROOT, startToolcap } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';

const ENV = {
  TOOLCAP_ADMIN_TOKEN: 'admin-token',
  TOOLCAP_VIEWER_TOKEN: 'viewer-token',
  TOOLCAP_TOKEN: 'gateway-token',
};
const LONG_RULE_NAME = 'r'.repeat(70);
const buildRule = (name, match, limit, options = {}) => ({
  name,
  match,
  algorithm: 'sliding_log',
  limit,
  window: '1h',
  ...options,
});
const RULES = {
  attributes: ['tenant', 'plan'],
  rules: [
    buildRule('writes', { tool: 'delete_*' }, 2, { per: ['caller', 'tool'] }),
    buildRule('exports', { tool: 'export' }, 5, {
      overrides: [{ match: { plan: 'enterprise' }, limit: 40 }],
    }),
    buildRule('trial', { tool: 'export' }, 1, { shadow: true }),
    buildRule('banned', { caller: 'mallory' }, 0),
    buildRule('tenants', { tool: 'report' }, 5, { per: ['tenant'], alert_at: ['80%'] }),
    buildRule(LONG_RULE_NAME, { tool: 'search' }, 6, { algorithm: 'token_bucket', burst: 3 }),
  ],
};

/** `server` and `tlsServer`, which has two workers, are replicas on one Redis. */
let browser, redis, server, tlsServer, dispatcher, tab, page;

beforeAll(async () => {
  if (!process.env.TEST_SKIP_BUILD)
    execFileSync('npm', ['run', '-s', 'build:page', '--', '--noCheck'], { cwd: REPO_ROOT, stdio: 'inherit' });
  redis = await startRedis();
  const { ca, server: tls } = createCertificates();
  dispatcher = new Agent({ connect: { ca: readFileSync(ca) } });
  const startReplica = (args) => startToolcap({ rules: RULES, redis: redis.url, env: ENV, args });
  [server, tlsServer, browser] = await Promise.all([
    startReplica([]),
    startReplica(['--tls-cert', tls.cert, '--tls-key', tls.key, '--workers', '2']),
    launchBrowser(),
  ]);
  tab = await openConsolePage(browser);
  page = tab.page;
}, 120_000);
afterAll(() =>
  Promise.all([browser?.close(), dispatcher?.close(), server?.stop(), tlsServer?.stop(), redis?.stop()]),
);
beforeEach(() => void (tab.errors.length = 0));

const getOrigin = (replica) => `${replica === tlsServer ? 'https' : 'http'}://${replica.http}`;

async function openConsole(query = '', { token = 'admin-token', origin = getOrigin(server) } = {}) {
  await page.goto(`${origin}/console${query}#${token}`);
  await page.locator('#view section').first().waitFor();
}
const openUsage = (caller, options) =>
  openConsole(`?${new URLSearchParams({ view: 'usage', 'field.caller': caller })}`, options);

async function postJson(url, token, body) {
  const headers = { 'content-type': 'application/json', authorization: `Bearer ${token}` };
  return fetch(url, { method: 'POST', headers, body: JSON.stringify(body), dispatcher });
}

async function countAllowedCalls(callCount, call, replica = server) {
  const requests = Array(callCount).fill({ tool: 'delete_repo', ...call });
  const response = await postJson(`${getOrigin(replica)}/v1/should-allow-batch`, 'gateway-token', {
    requests,
  });
  return (await response.json()).results.filter(({ response }) => response.allowed).length;
}

const getFocusedLabel = () => page.locator(':focus').getAttribute('aria-label');

test('the link signs in, and each replica shows the calls, rates and refusals of both, also over TLS', async () => {
  await openConsole();
  expect(page.url()).toBe(`${getOrigin(server)}/console`);
  await tab.waitForText('#refusals', 'No call was refused');
  const hasRefusedPixels = () =>
    page.locator('#chart canvas').evaluate((canvas) => {
      const { data } = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height / 2);
      return data.some((red, i) => i % 4 === 0 && data[i + 3] > 100 && red > data[i + 2] + 100);
    });
  expect(await hasRefusedPixels()).toBe(false);

  await countAllowedCalls(5, { caller: 'alice' });
  await countAllowedCalls(4, { caller: 'alice' }, tlsServer);
  await countAllowedCalls(3, { caller: 'bob', attributes: { plan: 'free' } }, tlsServer);
  for (const replica of [server, tlsServer]) {
    await openConsole('', { origin: getOrigin(replica) });
    await tab.waitForText('.totals', '4 allowed 8 refused');
    expect(await tab.getTexts('#callers tbody tr')).toEqual(['alice 7', 'bob 1']);
    await tab.waitForText('#calls-scope', 'on 2 replicas');
    await tab.waitForText('#rates tbody', /^writes 4 0\.\d\/min 8 1\.\d\/min$/);
    await tab.waitForText('#refusals', 'bob tool delete_repo plan free writes Over the limit of 2 1');
    await tab.pollUntil(async () => expect(await hasRefusedPixels()).toBe(true));
  }
  expect(tab.errors).toEqual([]);
});

test('explains a refusal for a tool that only a pattern matches, and one action resets all usage', async () => {
  await countAllowedCalls(2, { caller: 'alice', tool: 'delete_branch' });
  await openConsole();
  await tab.clickLink('alice');
  await tab.waitForText(
    '#diagnosis',
    /Refused by writes for tool "delete_repo"\. The next call passes in (59 min|1 h)/,
  );
  await tab.waitForText('#diagnosis', 'delete_branch');

  await tab.clickButton('Reset all usage');
  await tab.clickButton('Cancel');
  expect(await countAllowedCalls(1, { caller: 'alice' })).toBe(0);
  await tab.clickButton('Reset all usage');
  await tab.submitDialog();
  await tab.waitForText('#diagnosis', 'No block or exhausted limit applies now');
  for (const tool of ['delete_repo', 'delete_branch'])
    expect(await countAllowedCalls(2, { caller: 'alice', tool })).toBe(2);
  await tab.waitForText('#diagnosis', 'Refused by writes');
  expect(tab.errors).toEqual([]);
});

test('marks only the rules that refuse the caller, with the limit of its plan', async () => {
  const call = { caller: 'erin', tool: 'export', attributes: { plan: 'enterprise' } };
  await countAllowedCalls(40, call);
  await openUsage('erin');
  await tab.waitForText('#usage', '40 used The limit depends on plan');
  expect(await page.locator('#usage .danger').count()).toBe(0);

  await countAllowedCalls(1, call, tlsServer);
  await tab.waitForText(
    '#usage tr:has(.danger)',
    /^exports tool export 40 of 40 override in file in [^\n]*$/,
  );
  await tab.waitForText('#usage', /trial shadow .* Would be refused if enforced/);
  expect((await tab.getTexts('#usage')).join()).not.toContain('banned');
  await tab.waitForText('#refusals', 'erin tool export plan enterprise exports Over the limit of 40');
});

test('trims a pasted name, shows when the next call passes, and keeps the focus through a reset by keyboard', async () => {
  await countAllowedCalls(3, { caller: 'frank', tool: 'search' });
  await openConsole('?view=usage');
  await page.getByLabel('caller').fill('frank ');
  await page.keyboard.press('Enter');
  await tab.waitForText('#usage', /3 of 3 in (9 min \d+ s|10 min) Full reset in (29|30) min/);

  const label = `Reset ${LONG_RULE_NAME} for caller "frank"`;
  await page.getByRole('button', { name: label }).focus();
  await page.keyboard.press('Enter');
  await page.keyboard.type('by keyboard\n');
  await tab.waitForText('#usage', '0 of 3');
  expect(await getFocusedLabel()).toBe(label);

  // The row moves to the top.
  await countAllowedCalls(3, { caller: 'frank', tool: 'search' });
  await tab.waitForText('#usage tbody tr:first-child', '3 of 3');
  expect(await getFocusedLabel()).toBe(label);
});

test('sets, lists and removes an override, a grant and a block, and audits them', async () => {
  const call = { caller: 'grace' };
  await countAllowedCalls(2, call);
  await openUsage('grace');
  await tab.clickButton('Override writes');
  await tab.submitDialog({
    'Limit per 1h': '3',
    Expires: 'At a specific time',
    'Date and time': '2020-01-01T00:00',
  });
  await tab.waitForText('dialog [role=alert]', 'expires_at');
  await tab.submitDialog({ Expires: 'In 1 day', Note: '<b>upgrade</b>' });
  await tab.waitForText('#usage', '2 of 3 override');
  await tab.clickButton('Grant writes');
  await tab.submitDialog({ Amount: '4', Note: 'incident' });
  await tab.waitForText('#usage', '4 granted, 4 unspent');
  expect(await countAllowedCalls(4, call, tlsServer)).toBe(4);
  await tab.clickButton('Block all calls');
  await tab.submitDialog({ Note: 'abuse' });
  await tab.waitForText(
    '#diagnosis',
    'Blocked: calls with caller "grace" are refused until the block is removed',
  );
  expect(await countAllowedCalls(1, call)).toBe(0);

  await tab.clickLink('Blocks and overrides');
  await tab.waitForText('#overrides', /grace tool delete_repo writes 3 .* <b>upgrade<\/b>/);
  await tab.waitForText('#grants', /grace tool delete_repo writes 1 of 4 .* incident/);
  await tab.waitForText('#blocks', 'grace Never abuse');
  await tab.clickButton('Remove block');
  await tab.submitDialog();
  await tab.waitForText('#blocks', 'Nothing is blocked');
  expect(await getFocusedLabel()).toBe('Blocks');
  expect(await countAllowedCalls(1, call)).toBe(1);
  await tab.clickButton('Revoke grant');
  await tab.submitDialog();
  await tab.waitForText('#grants', 'No grants');
  await tab.clickButton('Remove override');
  await tab.submitDialog();
  await tab.waitForText('#overrides', 'No overrides');

  await tab.clickLink('Audit');
  await tab.waitForText(
    '#audit',
    /Removed override.*Revoked grant.*Removed block.*abuse.*amount 4.*Set override.*limit 3, until/,
  );
});

test('lists who is nearest a limit and the alerts, and looks up a tenant', async () => {
  await countAllowedCalls(1, { caller: 'carol', tool: 'report', attributes: { tenant: 'initech' } });
  await countAllowedCalls(4, { caller: 'carol', tool: 'report', attributes: { tenant: 'acme' } });
  await openConsole('?view=top');
  await page.getByRole('combobox', { name: 'Rule' }).selectOption('tenants');
  await tab.waitForText('#top-usage tbody', /^tenant acme 4 of 5 .* tenant initech 1 of 5/);
  await tab.clickLink('Alerts');
  await tab.waitForText('#alerts tbody', 'tenant acme tenants 80% 4 of 5 Pending');
  await tab.clickLink('tenant acme');
  await tab.waitForText('#usage', /tenants .* 4 of 5/);
  await page.goBack();
  await tab.waitForText('#view h2', 'Recent alerts');
  expect(tab.errors).toEqual([]);
});

test('shows a name as text, and resets only that caller', async () => {
  const caller = '<img src=x>\n\u202eeve ';
  const similarCaller = caller.replace('\n', '');
  await countAllowedCalls(3, { caller });
  await countAllowedCalls(2, { caller: similarCaller });
  await openConsole();
  await tab.clickLink('<img src=x>\\u{a}\\u{202e}eve\\u{20}');
  await tab.clickButton('Reset writes');
  expect(await page.locator('img').count()).toBe(0);
  await tab.submitDialog();
  await tab.waitForText('#usage', '0 of 2');
  expect(await countAllowedCalls(1, { caller })).toBe(1);
  expect(await countAllowedCalls(1, { caller: similarCaller })).toBe(0);
  expect(tab.errors).toEqual([]);
});

test('every page fits in 390 px, with long names in full', async () => {
  const callers = ['a', 'b'].map((suffix) => `${'x'.repeat(90)}${suffix}`);
  for (const caller of callers) await countAllowedCalls(4, { caller, tool: 'search' });
  await page.setViewportSize({ width: 390, height: 800 });
  await openConsole();
  const expectNoOverflow = async () =>
    expect(await page.locator('html').evaluate((root) => root.scrollWidth)).toBe(390);
  for (const caller of callers) await tab.waitForText('#callers', caller);
  await expectNoOverflow();
  await tab.clickLink(callers[0]);
  await tab.waitForText('#diagnosis', LONG_RULE_NAME);
  await expectNoOverflow();
  for (const title of ['Nearest the limit', 'Blocks and overrides', 'Rules', 'Alerts', 'Audit']) {
    await tab.clickLink(title);
    await page.locator('#view section').first().waitFor();
    await expectNoOverflow();
  }
  await page.setViewportSize({ width: 1280, height: 720 });
});

test('works behind a path prefix with the viewer token, which gets no controls', async () => {
  const gateway = await startHttpServer((incoming, response) => {
    if (!incoming.url.startsWith('/ops/toolcap/')) return response.writeHead(404).end();
    const url = getOrigin(server) + incoming.url.slice('/ops/toolcap'.length);
    const { method, headers } = incoming;
    incoming.pipe(
      request(url, { method, headers }, (reply) =>
        reply.pipe(response.writeHead(reply.statusCode, reply.headers)),
      ),
    );
  });
  try {
    await openConsole('/', { token: 'viewer-token', origin: `http://127.0.0.1:${gateway.port}/ops/toolcap` });
    await tab.clickLink('bob');
    await tab.waitForText('#diagnosis', 'Refused by writes');
    expect(await page.getByRole('button').allInnerTexts()).toEqual(['Sign out', 'Look up']);
    await tab.waitForText('header', 'Read-only');
    await tab.clickLink('Blocks and overrides');
    await tab.waitForText('#blocks', 'Nothing is blocked');
    expect(await page.getByRole('button').allInnerTexts()).toEqual(['Sign out']);
    expect(tab.errors).toEqual([]);
  } finally {
    await page.goto('about:blank');
    gateway.close();
  }
});

test('shows the sign-in form and no data without a valid token', async () => {
  await openConsole('?view=rules');
  await tab.clickButton('Sign out');
  const signIn = async (token) => {
    await page.getByLabel('Token').fill(token);
    await page.keyboard.press('Enter');
  };
  await signIn('gateway-token');
  await tab.waitForText('#banners', 'Invalid token');
  expect(await page.content()).not.toContain('exports');
  await signIn('admin-token');
  await tab.waitForText('#rules', 'exports');
  expect(await tab.getTexts('#banners')).toEqual(['']);
});

test('the reports require a token', async () => {
  for (const headers of [{}, { authorization: 'Bearer gateway-token' }]) {
    for (const path of ['status', 'rules', 'spend', 'subject']) {
      const method = path === 'subject' ? 'POST' : 'GET';
      expect((await fetch(`${getOrigin(server)}/console/${path}`, { method, headers })).status).toBe(401);
    }
  }
});

test('the content security policy forbids other hosts, framing and innerHTML assignment', async () => {
  const response = await page.goto(`${getOrigin(server)}/console`);
  expect(response.headers()['content-security-policy']).toMatch(
    /^default-src 'none';.*frame-ancestors 'none'/,
  );
  await expect(page.locator('h1').evaluate((title) => (title.innerHTML = '<b>'))).rejects.toThrow(
    'TrustedHTML',
  );
});

test("shows another replica's rules error until the file is valid again", async () => {
  await openConsole();
  writeFileSync(tlsServer.rulesPath, 'rules: [{ name: a, limit: many, window: 1h }]');
  await tab.waitForText(
    '#banners',
    /failed to load since \d.* last valid rules are in force on [^,]* \(pid \d+\)\. .*limit/,
  );
  const [sinceText] = /since .*?\./.exec(await tab.getTexts('#banners'));
  rmSync(tlsServer.rulesPath);
  await tab.waitForText('#banners', /no such file|not found|does not exist/i);
  await tab.waitForText('#banners', sinceText);
  writeFileSync(tlsServer.rulesPath, JSON.stringify(RULES));
  await tab.waitForText('#banners', /^$/);
});

test('with a proxy section, creates and revokes an API key, and shows its spend', async () => {
  const upstream = await startLlmUpstream();
  let proxyServer;
  try {
    await openConsole();
    expect(await tab.getTexts('#tabs a')).not.toContain('API keys');
    const routes = [{ path: '/v1', protocol: 'openai', upstream: `${upstream.url}/v1` }];
    proxyServer = await startToolcap({
      rules: { ...RULES, proxy: { identity: { api_keys: true }, routes } },
      redis: redis.url,
      env: ENV,
    });
    await openConsole('?view=keys', { origin: getOrigin(proxyServer) });
    await tab.clickButton('Create key');
    await tab.submitDialog({ caller: 'agent-7', plan: 'pro' });
    const key = await page.getByRole('textbox', { name: 'API key' }).inputValue();
    await tab.clickButton('Done');
    await tab.waitForText('#keys', 'agent-7 plan pro tck_');
    expect(await page.locator('dialog').count()).toBe(0);
    expect(await getFocusedLabel()).toBe('Create key');

    const body = { model: 'gpt-4o', messages: [{ role: 'user', content: 'Hello' }] };
    const sendCompletion = () => postJson(`http://${proxyServer.proxy}/v1/chat/completions`, key, body);
    const { usage } = await (await sendCompletion()).json();
    await tab.clickLink('Spend');
    await tab.waitForText(
      '#spend-by-caller tbody',
      `agent-7 gpt-4o 1 ${usage.prompt_tokens} ${usage.completion_tokens} $0.000`,
    );
    await page.getByRole('combobox', { name: 'Month' }).selectOption('Last month');
    await tab.waitForText('#spend', '$0.00 spent');

    await tab.clickLink('API keys');
    await tab.clickButton('Revoke key');
    await tab.submitDialog();
    await tab.waitForText('#keys', 'No API keys');
    await waitUntil(async () => (await sendCompletion()).status === 401);
    expect(tab.errors).toEqual([]);
  } finally {
    await page.goto('about:blank');
    await proxyServer?.stop();
    upstream.close();
  }
});

test('searches names in overrides, and shows 5,000 reloaded rules in pages', async () => {
  await openConsole('?view=rules');
  await page.getByRole('searchbox').pressSequentially('ENTERP');
  await tab.waitForText('#rules', /1 rule found.* exports .* For plan enterprise/);
  await page.getByRole('searchbox').fill('');
  const rules = Array.from({ length: 5000 }, (_, i) => ({
    name: `rule-${i}`,
    match: { tool: `tool_${i}` },
    limit: 5,
    window: '1h',
  }));
  writeFileSync(server.rulesPath, JSON.stringify({ rules }));
  await tab.waitForText('#rules', '5,000 rules active');
  await tab.clickButton('Next page');
  await tab.waitForText('#rules', /Page 2 of 200\..*? rule-25 /);
  await openUsage('alice');
  await tab.waitForText('#usage', 'Not shown: 4,950 with lower usage');
});

test('an open page reports an outage of the server, recovers after a restart, and reports one of the store', async () => {
  await openUsage('bob');
  await server.stop();
  await tab.waitForText('#banners', 'The server is not responding');
  const rules = { rules: [{ ...RULES.rules[0], limit: 9 }] };
  server = await startToolcap({ rules, redis: redis.url, env: ENV, args: ['--http', server.http] });
  await tab.waitForText('#usage', '2 of 9');
  expect(await tab.getTexts('#banners')).toEqual(['']);
  await redis.stop();
  await tab.waitForText('#banners', 'The store is unavailable');
});

test('/console returns 404 if the server has no admin token', async () => {
  const serverWithoutToken = await startToolcap({ rules: RULES });
  const { status } = await fetch(`http://${serverWithoutToken.http}/console`);
  await serverWithoutToken.stop();
  expect(status).toBe(404);
});

test('`npm start` on a terminal prints a working sign-in link and usage command', async () => {
  // The previous page would keep polling a server whose store is down.
  await page.goto('about:blank');
  tab.errors.length = 0;
  const listeners = { TOOLCAP_GRPC: '127.0.0.1:0', TOOLCAP_HTTP: '127.0.0.1:0', TOOLCAP_METRICS: 'off' };
  const terminal = spawn('script', ['-qec', 'npm start', '/dev/null'], {
    cwd: REPO_ROOT,
    env: { ...process.env, ...listeners },
  });
  const closePromise = once(terminal, 'close');
  let terminalOutput = '';
  terminal.stdout.on('data', (text) => (terminalOutput += text));
  try {
    await page.goto(await waitUntil(() => /http:\S+#\S+(?=\s)/.exec(terminalOutput)?.[0]));
    await tab.clickLink('Rules');
    await tab.waitForText('#rules', 'daily-writes');
    expect(tab.errors).toEqual([]);
    const [usageCommand] = /TOOLCAP_ADMIN_TOKEN=.*/.exec(terminalOutput);
    const options = { cwd: REPO_ROOT, env: { ...process.env, ...NPX_ENV } };
    expect((await execFileAsync('sh', ['-c', usageCommand], options)).stdout).toContain('daily-writes');
  } finally {
    terminal.stdin.write('\x03');
    await closePromise;
  }
});
