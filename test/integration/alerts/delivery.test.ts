import { AlertDispatcher } from '../../../server/alerts/alert-dispatcher';
import { AlertMetrics } from '../../../server/alerts/alert-metrics';
import { WebhookSender } from '../../../server/alerts/webhook-sender';
import { pollOutbox } from '../../../server/store/alerts/outbox';
import { listAllAlerts, startReceiver, WEBHOOK_SECRET } from '../../support/alerts';
import { readCodeBlocks } from '../../support/docs';
import { buildFixedWindowRule, startLimiter } from '../../support/limiter-harness';
import { setUpBothStores } from '../../support/stores';
import { parseTestRules } from '../../support/virtual';
import { parse } from 'yaml';

const RULE = buildFixedWindowRule(1, 60, { alert_at: '100%' });
const DAY_SECONDS = 24 * 60 * 60;

let receiver;
beforeEach(async () => (receiver = await startReceiver()));
afterEach(() => receiver.stop());

/** One replica's dispatcher, which polls only in `dispatchEvents`. `url` is null for a replica without a webhook. */
function createReplica(limiter, { url = receiver.url, timeoutMs = undefined } = {}) {
  const logLines = [];
  const log = { info: (line) => logLines.push(line), warn() {} };
  const metrics = new AlertMetrics({ registerScalar() {}, registerGauge() {} }, () => limiter.rules, true);
  const sender = url ? new WebhookSender(url, WEBHOOK_SECRET, timeoutMs) : undefined;
  const dispatcher = new AlertDispatcher(limiter, sender, metrics, log);
  const dispatchEvents = () => dispatcher.pollAllShards().then(() => dispatcher.waitForAttempts());
  return { logLines, metrics, dispatcher, dispatchEvents };
}

describe.each(setUpBothStores())('on %s', (_, getRedis) => {
  async function startWithEvents(eventCount, fileOptions = {}) {
    const harness = await startLimiter(getRedis(), [RULE], fileOptions);
    await harness.limiter.decide(
      Array.from({ length: eventCount }, (_, i) => ({ caller: `c${i}`, tool: 'a' })),
    );
    return harness;
  }

  test('the rules of docs/alerts.md give its message', async () => {
    const { rules } = parse(readCodeBlocks('docs/alerts.md', 'yaml')[0]);
    const { limiter, decideCall } = await startLimiter(getRedis(), rules);
    await decideCall({ cost: 800 });
    await createReplica(limiter).dispatchEvents();
    const [{ id, ...alert }] = await listAllAlerts(limiter);
    const message = JSON.parse(readCodeBlocks('docs/alerts.md', 'json')[0]);
    expect(receiver.requests).toEqual([{ id, path: '/hook', message, status: 204 }]);
    expect(alert).toMatchObject({
      deliveryState: 'DELIVERY_STATE_DELIVERED',
      attemptCount: 1,
      lastError: '',
    });
  });

  test.each([{}, { shard_by: 'caller' }])(
    'replicas log and send each event of a backlog once, with %j',
    async (fileOptions) => {
      const { limiter } = await startWithEvents(150, fileOptions);
      const replicas = [
        createReplica(limiter, { url: null }),
        createReplica(limiter),
        createReplica(limiter),
      ];
      await Promise.all(replicas.map((replica) => replica.dispatchEvents()));
      const ids = (await listAllAlerts(limiter)).map(({ id }) => id).sort();
      expect(new Set(ids).size).toBe(150);
      expect(receiver.requests.map(({ id }) => id).sort()).toEqual(ids);
      expect(replicas.flatMap(({ logLines }) => logLines.map(({ id }) => id)).sort()).toEqual(ids);
    },
  );

  test('a replica without shard_by retries and delivers the events of rules that had it', async () => {
    const { limiter, setTime } = await startWithEvents(10, { shard_by: 'caller' });
    const replica = createReplica({ store: limiter.store, rules: parseTestRules({ rules: [RULE] }) });
    receiver.getStatus = () => (receiver.requests.length <= 10 ? 503 : 204);
    await replica.dispatchEvents();
    setTime(1);
    await replica.dispatchEvents();
    expect(receiver.listAcceptedRequests()).toHaveLength(10);
  });

  test('a replica without a URL logs an event, and leaves it pending', async () => {
    const { limiter } = await startWithEvents(1);
    const replica = createReplica(limiter, { url: null });
    await replica.dispatchEvents();
    expect(replica.logLines).toMatchObject([
      { rule: 'fixed_window', subject: { caller: 'c0' }, threshold: 100 },
    ]);
    expect(await listAllAlerts(limiter)).toMatchObject([
      { deliveryState: 'DELIVERY_STATE_PENDING', attemptCount: 0 },
    ]);
  });

  test.each([
    ['60', 64],
    ['86400', 256],
    ['Fri, 31 Dec 9999 23:59:59 GMT', 256],
    ['Fri Dec 31 23:59:59 9999', 256],
    ['0', 1],
    ['soon', 1],
    ['later 9999', 1],
  ])('Retry-After: %s delays the retry by %i s', async (retryAfter, expectedSeconds) => {
    const { limiter, setTime } = await startWithEvents(1);
    const replica = createReplica(limiter);
    receiver.getStatus = () => 429;
    receiver.headers = { 'retry-after': retryAfter };
    const requestCounts = [];
    for (const seconds of [0, expectedSeconds - 0.5, expectedSeconds]) {
      setTime(seconds);
      await replica.dispatchEvents();
      requestCounts.push(receiver.requests.length);
    }
    expect(requestCounts).toEqual([1, 1, 2]);
  });

  test('the retry delay doubles up to 256 s, and every attempt has the same id and message', async () => {
    const { limiter, clock } = await startWithEvents(1);
    const replica = createReplica(limiter);
    receiver.getStatus = () => (receiver.requests.length < 11 ? 503 : 200);
    await replica.dispatchEvents();
    for (const [index, seconds] of [1, 2, 4, 8, 16, 32, 64, 128, 256, 256].entries()) {
      clock.now += seconds * 1000 - 1;
      await replica.dispatchEvents();
      expect(receiver.requests).toHaveLength(index + 1);
      clock.now += 1;
      await replica.dispatchEvents();
    }
    clock.now += 1_000_000;
    await replica.dispatchEvents();
    expect(new Set(receiver.requests.map(({ id, message }) => JSON.stringify([id, message]))).size).toBe(1);
    expect(replica.metrics.attemptCounts).toEqual({ success: 1, failure: 10 });
    expect(new Set(replica.metrics.pendingCounts.values())).toEqual(new Set([0]));
  });

  test.each([
    ['redirects', () => (receiver.getStatus = () => 307), 'HTTP 307'],
    ['sends no response', () => (receiver.getStatus = () => undefined), 'timeout'],
    ['is down', () => receiver.stop(), 'ECONNREFUSED'],
  ])('an event stays pending if the receiver %s', async (_, breakReceiver, lastError) => {
    const { limiter, setTime } = await startWithEvents(1);
    breakReceiver();
    await createReplica(limiter, { timeoutMs: lastError === 'timeout' ? 50 : undefined }).dispatchEvents();
    expect(await listAllAlerts(limiter)).toMatchObject([
      { deliveryState: 'DELIVERY_STATE_PENDING', lastError },
    ]);
    expect(receiver.requests.filter(({ path }) => path !== '/hook')).toEqual([]);
    receiver.stop();
    receiver = await startReceiver();
    setTime(1);
    await createReplica(limiter).dispatchEvents();
    expect(receiver.listAcceptedRequests()).toHaveLength(1);
  });

  test("a dead replica's event is sent when its lease expires", async () => {
    const { limiter, store, setTime } = await startWithEvents(1);
    const { leasedEvents } = await pollOutbox(store, undefined, 1);
    for (const [seconds, ids] of [
      [19.999, []],
      [20, [leasedEvents[0].id]],
    ]) {
      setTime(seconds);
      await createReplica(limiter).dispatchEvents();
      expect(receiver.requests.map(({ id }) => id)).toEqual(ids);
    }
  });

  test('a stopping replica releases the event of an unfinished attempt', async () => {
    const { limiter, store, setTime } = await startWithEvents(1);
    receiver.getStatus = () => undefined;
    const { dispatcher } = createReplica(limiter);
    await dispatcher.pollAllShards();
    await dispatcher.stopPolling(Promise.resolve());
    setTime(1);
    expect((await pollOutbox(store, undefined, 1)).leasedEvents).toMatchObject([{ attemptCount: 2 }]);
  });

  test('an event is dropped, and counted, after 7 days', async () => {
    const { limiter, setTime } = await startWithEvents(1);
    const replica = createReplica(limiter);
    receiver.getStatus = () => 500;
    for (const seconds of [7 * DAY_SECONDS - 1, 7 * DAY_SECONDS]) {
      setTime(seconds);
      await replica.dispatchEvents();
    }
    expect([receiver.requests.length, replica.metrics.droppedCount]).toEqual([1, 1]);
    expect(await listAllAlerts(limiter)).toMatchObject([{ deliveryState: 'DELIVERY_STATE_EXPIRED' }]);
  });
});

test.each([
  ['ftp://127.0.0.1/private', WEBHOOK_SECRET, /^--webhook-url must be an http:\/\/ or https:\/\/ URL\.$/],
  ['http://user:private@127.0.0.1', WEBHOOK_SECRET, /must not have a user name/],
  ['http://127.0.0.1', undefined, /requires TOOLCAP_WEBHOOK_SECRET/],
  ['http://127.0.0.1', `whsec_${Buffer.alloc(23).toString('base64')}`, /at least 24 bytes/],
  ['http://127.0.0.1', 'not base64!', /^TOOLCAP_WEBHOOK_SECRET must be whsec_/],
])('the URL %s with the secret %s is rejected', (url, secret, message) => {
  expect(() => new WebhookSender(url, secret)).toThrow(message);
});
