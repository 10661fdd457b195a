// HISTORY_ROUNDS sets the length of the run, and HISTORY_SEED selects the calls and faults.
import { setTimeout as sleep } from 'node:timers/promises';
import { Random } from '../../model/random';
import { startReceiver, WEBHOOK_SECRET } from '../../support/alerts';
import { countMatching, createArray } from '../../support/arrays';
import { startCluster } from '../../support/cluster';
import { createGrpcClient } from '../../support/grpc';
import { flushPrograms } from '../../support/redis';
import { startNode } from '../../support/replication';
import { waitUntil } from '../../support/wait';
import { expectThresholdEvents } from './alert-history';
import {
  ABUSIVE_CALLER,
  BUDGET_LIMIT,
  BUDGET_ALGORITHMS,
  History,
  SHORT_WINDOW,
  RULES,
  SLOT_LIMIT,
  UNDO_GRACE_MS,
} from './history';
import { startReplica } from './replica';
import { createCallerPerShard } from './workload';

const SEED = process.env.HISTORY_SEED ?? '1';
const ROUND_COUNT = Number(process.env.HISTORY_ROUNDS ?? 1);
const [REPLICA_COUNT, CLIENT_COUNT, CALLS_BETWEEN_FAULTS] = [3, 12, 120];
const TIMEOUT_MS = 500;
const ADMIN_TOKEN = 'admin';
const GRANT_AMOUNT = 20;

async function startSingleNode() {
  const node = await startNode({ hasProxy: true });
  return { url: node.proxy.url, nodes: [node], stop: node.stop };
}

const createProxyFault =
  (mode) =>
  async ({ node: { proxy }, random }) => {
    proxy.mode = mode;
    await sleep(random.nextInteger(50, TIMEOUT_MS * 1.4));
    proxy.mode = 'pass';
    proxy.disconnectClients();
  };

const allowReplyLoss = (fault) => async (context) => {
  const interval = { startMs: Date.now(), endMs: Infinity };
  context.history.lossIntervals.push(interval);
  await fault(context);
  // A replica notices a closed connection only after the proxy has closed it.
  await waitForRecovery(context.replicas);
  interval.endMs = Date.now();
};

/** Every reply arrives, so the next fault must not start before the last undo has completed. */
const waitForUndos = (fault) => async (context) => {
  await fault(context);
  await waitForRecovery(context.replicas);
  await sleep(UNDO_GRACE_MS);
};

function waitForRecovery(replicas) {
  const calls = createCallerPerShard().map((caller) => ({ caller, tool: 'budget', dryRun: true }));
  const hasRecovered = async (replica) =>
    (await replica.decideCalls(calls)).every(({ degraded }) => !degraded);
  return Promise.all(replicas.map((replica) => waitUntil(() => hasRecovered(replica))));
}

const FAULTS = [
  allowReplyLoss(({ node }) => node.proxy.disconnectClients()),
  ({ node }) => flushPrograms(node.client),
  allowReplyLoss(createProxyFault('drop replies')),
  allowReplyLoss(createProxyFault('close after script')),
  allowReplyLoss(async ({ replicas, startNewReplica, random }) => {
    const index = random.nextInteger(0, REPLICA_COUNT - 1);
    await replicas[index].stop('SIGKILL');
    replicas[index] = await startNewReplica();
  }),
  // Commands stay in Redis's socket buffers, and run after their calls have timed out.
  waitForUndos(async ({ node }) => {
    node.process.kill('SIGSTOP');
    await sleep(TIMEOUT_MS * 1.4);
    node.process.kill('SIGCONT');
  }),
  // Redis runs each batch at once, and its reply arrives first within the timeout, then after it.
  waitForUndos(async ({ node: { proxy } }) => {
    for (const delayMs of [TIMEOUT_MS * 0.6, TIMEOUT_MS * 1.4]) {
      proxy.delayMs = delayMs;
      await sleep(delayMs);
    }
    proxy.delayMs = 0;
  }),
];

/** Replaces the caller's budget with an override and a grant that have the same sum, and blocks one of its tools. */
async function splitBudget(replica, caller) {
  const admin = createGrpcClient(replica.grpc, { service: 'AdminService', token: ADMIN_TOKEN });
  const subject = { caller, rule: caller.split('-')[0] };
  for (const [method, fields] of [
    ['SetOverride', { limit: BUDGET_LIMIT - GRANT_AMOUNT }],
    ['Grant', { amount: GRANT_AMOUNT, requestId: caller }],
    ['Block', { rule: undefined, tool: 'blocked' }],
  ]) {
    await waitUntil(() => admin.callMethod(method, { ...subject, ...fields }).catch(() => false));
  }
  admin.close();
}

const isBlocked = async (replica, caller) =>
  (await replica.decideCall({ caller, tool: 'blocked' })).reason === 'REASON_BLOCKED';

/** Once a replica has applied a block, no fault of the store may remove it. */
async function checkBlocks(replica, callers, seenCallers) {
  for (const caller of callers) {
    const result = await isBlocked(replica, caller).catch(() => undefined);
    if (result) seenCallers.add(caller);
    else if (result === false) expect(seenCallers).not.toContain(caller);
  }
}

const shuffleItems = (items, random) =>
  items
    .map((item) => [random.nextFraction(), item])
    .sort(([a], [b]) => a - b)
    .map(([, item]) => item);

async function expectStoredUsage(replica, history, caller, { budget, slots, short }) {
  const getUsageByRule = async (tool) => {
    const { rules } = await waitUntil(async () => {
      const decision = await replica.decideCall({ caller, tool, dryRun: true });
      return !decision.degraded && decision;
    });
    return rules.map(({ limit, remaining }) => limit - remaining);
  };
  const [budgetUsages, [slotUsage]] = [await getUsageByRule('budget'), await getUsageByRule('slots')];
  // Atomicity: every rule was charged for the same calls.
  expect({ caller, budgetUsages }).toEqual({
    caller,
    budgetUsages: BUDGET_ALGORITHMS.map(() => budgetUsages[0]),
  });
  for (const [storedUsage, bounds, limit] of [
    [budgetUsages[0], budget, BUDGET_LIMIT],
    [slotUsage, slots, SLOT_LIMIT],
  ]) {
    const { confirmedUsage, failedCalls, peakUsage } = bounds;
    const unknownUsage = failedCalls
      .filter(history.mayHaveLostReply)
      .reduce((sum, { amount }) => sum + amount, 0);
    const isWithinBounds =
      peakUsage <= limit && storedUsage >= confirmedUsage && storedUsage <= confirmedUsage + unknownUsage;
    expect({ caller, storedUsage, ...bounds, isWithinBounds }).toEqual({
      caller,
      storedUsage,
      ...bounds,
      isWithinBounds: true,
    });
  }
  for (const { startMs } of short) {
    const minCallCountInWindow = countMatching(
      short,
      (interval) => interval.startMs >= startMs && interval.endMs < startMs + SHORT_WINDOW.windowMs,
    );
    expect(minCallCountInWindow).toBeLessThanOrEqual(SHORT_WINDOW.limit);
  }
}

async function listAlerts({ http }) {
  const headers = { authorization: `Bearer ${ADMIN_TOKEN}`, 'content-type': 'application/json' };
  const body = JSON.stringify({ pageSize: 1000 });
  return (
    await (await fetch(`http://${http}/v1/admin/list-alerts`, { method: 'POST', headers, body })).json()
  ).alerts;
}

test.each([
  ['one node', startSingleNode],
  ['a Cluster', () => startCluster({ hasProxy: true })],
])(
  `on %s, no fault exceeds a limit, loses a charge, duplicates one or charges a refused call (seed ${SEED})`,
  async (_, start) => {
    const random = new Random(SEED);
    const redis = await start();
    const receiver = await startReceiver();
    receiver.getStatus = () => (receiver.requests.length % 5 === 0 ? 503 : 204);
    const startNewReplica = () =>
      startReplica({
        rules: RULES,
        redis: redis.url,
        timeoutMs: TIMEOUT_MS,
        env: {
          TOOLCAP_ADMIN_TOKEN: ADMIN_TOKEN,
          TOOLCAP_WEBHOOK_URL: receiver.url,
          TOOLCAP_WEBHOOK_SECRET: WEBHOOK_SECRET,
        },
      });
    const replicas = await Promise.all(createArray(REPLICA_COUNT, startNewReplica));
    const history = new History(replicas);
    const getDecisionCount = () => history.outcomeCounts.allowed + history.outcomeCounts.refused;
    const prepareCaller = (caller) => splitBudget(replicas[0], caller);
    let isRunning = true;

    async function injectFaults() {
      for (const fault of createArray(ROUND_COUNT, () => shuffleItems(FAULTS, random)).flat()) {
        const targetCount = getDecisionCount() + CALLS_BETWEEN_FAULTS;
        await waitUntil(() => getDecisionCount() >= targetCount || !isRunning, 40_000);
        if (!isRunning) return;
        await history.rotateCallers(prepareCaller);
        await fault({ node: random.pickItem(redis.nodes), replicas, history, startNewReplica, random });
      }
    }
    async function runClient(index) {
      const clientRandom = new Random(`${SEED} ${index}`);
      while (isRunning) await history.runRandomCall(clientRandom);
    }
    async function runBlockedClient() {
      const seenCallersByReplica = new Map();
      while (isRunning) {
        for (const replica of replicas) {
          if (!seenCallersByReplica.has(replica)) seenCallersByReplica.set(replica, new Set());
          await checkBlocks(replica, history.callers, seenCallersByReplica.get(replica));
        }
        await sleep(50);
      }
    }
    async function runAbusiveClient() {
      const floodRandom = new Random(`${SEED} flood`);
      while (isRunning) await history.runFloodBatch(floodRandom);
    }

    try {
      await history.rotateCallers(prepareCaller);
      const tasks = [
        injectFaults(),
        runAbusiveClient(),
        runBlockedClient(),
        ...createArray(CLIENT_COUNT, runClient),
      ].map((task) => task.finally(() => (isRunning = false)));
      await Promise.allSettled(tasks);
      await Promise.all(tasks);
      for (const [caller, records] of history.recordsByCaller)
        await expectStoredUsage(replicas[0], history, caller, records);
      for (const caller of history.recordsByCaller.keys()) {
        if (caller === ABUSIVE_CALLER) continue;
        for (const replica of replicas) await waitUntil(() => isBlocked(replica, caller));
      }
      await expectThresholdEvents(history, receiver, () => listAlerts(replicas[0]));

      const failedCalls = [...history.recordsByCaller.values()].flatMap(({ budget }) => budget.failedCalls);
      expect(countMatching(failedCalls, (call) => !history.mayHaveLostReply(call))).toBeGreaterThan(0);
      for (const count of Object.values(history.outcomeCounts)) expect(count).toBeGreaterThan(10);
      const exhaustedCallers = [...history.recordsByCaller].filter(
        ([, { budget }]) => budget.peakUsage > BUDGET_LIMIT - 5,
      );
      expect(new Set(exhaustedCallers.map(([caller]) => caller.split('-')[0]))).toEqual(
        new Set(BUDGET_ALGORITHMS),
      );
    } finally {
      await Promise.all([redis, receiver, ...replicas].map((server) => server.stop()));
    }
  },
  ROUND_COUNT * 120_000,
);
