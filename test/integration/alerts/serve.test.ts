import { buildMinimalAclArgs } from '../../support/acl';
import { startReceiver, WEBHOOK_SECRET } from '../../support/alerts';
import { readDocPage } from '../../support/docs';
import { startRedis } from '../../support/redis';
import { createTempDirectory } from '../../support/temp-resources';
import { runToolcap, startToolcap, writeRulesFile } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';

const RULES = 'rules: [{ name: quota, limit: 10, window: 1h, alert_at: [100%, 80%] }]';
const EVENT_SERIES = 'toolcap_threshold_events_total{rule="quota",threshold="80"}';

let receiver;
const resources = [];
beforeEach(async () => resources.push((receiver = await startReceiver())));
afterEach(() => Promise.all(resources.splice(0).map((resource) => resource.stop())));

async function startServer({ redis, args = [], env = {} }) {
  const server = await startToolcap({
    rules: RULES,
    redis,
    args,
    env: { TOOLCAP_WEBHOOK_SECRET: WEBHOOK_SECRET, ...env },
  });
  resources.push(server);
  return server;
}

async function chargeCaller({ http }, caller) {
  const body = JSON.stringify({ caller, tool: 'a', cost: 8 });
  const headers = { 'content-type': 'application/json' };
  const response = await fetch(`http://${http}/v1/should-allow`, { method: 'POST', headers, body });
  expect(await response.json()).toMatchObject({ allowed: true, degraded: false });
}

test('workers under the documented ACL log, count and deliver each event once', async () => {
  const redis = await startRedis({ args: buildMinimalAclArgs('secret') });
  resources.push(redis);
  const args = ['--workers', '2', '--webhook-url', `${receiver.url}?token=private`];
  const server = await startServer({ redis: redis.url.replace('//', '//toolcap:secret@'), args });
  expect(await server.getMetric(EVENT_SERIES)).toBe(0);
  receiver.getStatus = () => (receiver.requests.length === 1 ? 500 : 204);
  for (const caller of ['ann', 'bob', 'eve']) await chargeCaller(server, caller);
  await waitUntil(
    async () => (await server.getMetric('toolcap_webhook_attempts_total{outcome="success"}')) === 3,
  );
  await waitUntil(async () => (await server.getMetric('toolcap_webhook_pending_events')) === 0);
  expect(receiver.requests).toHaveLength(4);
  expect(await server.getMetric(EVENT_SERIES)).toBe(3);
  expect(server.getLogs().filter(({ msg }) => msg === 'threshold reached')).toHaveLength(3);
  expect(server.output.stderr).not.toContain('private');
  const listNames = (text, pattern) => new Set([...text.matchAll(pattern)].map(([, name]) => name));
  expect(listNames(await server.scrapeMetrics(), /^# TYPE (toolcap_(?:webhook|threshold)\w+)/gm)).toEqual(
    listNames(readDocPage('docs/metrics.md'), /`(toolcap_(?:webhook|threshold)\w+)/g),
  );
});

test('an event in the embedded store outlasts a killed server that had no URL', async () => {
  const options = { redis: 'embedded', env: { TOOLCAP_STATE_DIR: createTempDirectory() } };
  const firstServer = await startServer(options);
  await chargeCaller(firstServer, 'ann');
  await waitUntil(async () => (await firstServer.getMetric(EVENT_SERIES)) === 1);
  await firstServer.stop('SIGKILL');
  const secondServer = await startServer({ ...options, args: ['--webhook-url', receiver.url] });
  await waitUntil(() => receiver.requests.length > 0);
  expect(receiver.requests).toMatchObject([{ message: { data: { subject: { caller: 'ann' }, used: 8 } } }]);
  expect(await secondServer.getMetric(EVENT_SERIES)).toBe(0);
});

test('check reports the thresholds', async () => {
  expect((await runToolcap(['check', writeRulesFile(RULES)])).stdout).toContain(
    '  Alerts at 80% and 100%.\n',
  );
});
