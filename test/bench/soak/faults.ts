import { writeFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { buildRules } from './rules';

/** Returns a fault that sets `key` of the deployment's `component` to `value` for its duration. */
const createSettingFault = (component, key, value) => async (deployment, durationMs) => {
  const previousValue = deployment[component][key];
  deployment[component][key] = value;
  await sleep(durationMs);
  deployment[component][key] = previousValue;
};

/** The replicas have different files for the fault's duration. */
async function writeRules({ replicas }, durationMs, text) {
  for (const { rulesPath } of replicas) {
    writeFileSync(rulesPath, text);
    await sleep(durationMs);
  }
}

const STORE_FAULTS = {
  async 'Redis paused'({ getRedis }, durationMs) {
    getRedis().process.kill('SIGSTOP');
    await sleep(durationMs);
    getRedis().process.kill('SIGCONT');
  },
  async 'Redis killed and restarted'({ getRedis, restartRedis }, durationMs) {
    await getRedis().stop();
    await sleep(durationMs);
    await restartRedis();
  },
  'Redis connections closed': ({ redisProxy }) => redisProxy.disconnectClients(),
  'Redis unreachable after a charge': createSettingFault('redisProxy', 'mode', 'close after script'),
  'Redis replies late': createSettingFault('redisProxy', 'delayMs', 250),
};

const OTHER_FAULTS = {
  'upstreams reset': createSettingFault('upstreams', 'fault', 'reset'),
  'upstreams stall': createSettingFault('upstreams', 'fault', 'stall'),
  'webhook receiver fails': createSettingFault('receiver', 'getStatus', () => 503),
  'webhook receiver stalls': createSettingFault('receiver', 'getStatus', () => undefined),
  async 'rules reloaded'(deployment, durationMs, random) {
    deployment.lastReloadMs = Infinity;
    await writeRules(deployment, durationMs, buildRules(deployment.upstreams, random.nextInteger(0, 14)));
    deployment.lastReloadMs = performance.now();
  },
  'rules invalid': (deployment, durationMs) => writeRules(deployment, durationMs, 'rules: ['),
};

/** The faults of one group never overlap. */
export const FAULT_GROUPS = [
  { faults: STORE_FAULTS, maxIntervalMs: 20_000 },
  { faults: OTHER_FAULTS, maxIntervalMs: 6000 },
];

/** Injects faults until `endTimeMs`, and returns their names. */
export async function injectFaults({ faults, maxIntervalMs }, deployment, random, endTimeMs) {
  const names = [];
  for (;;) {
    const intervalMs = random.nextInteger(500, maxIntervalMs);
    if (performance.now() + intervalMs > endTimeMs) return names;
    await sleep(intervalMs);
    names.push(random.pickItem(Object.keys(faults)));
    await faults[names.at(-1)](deployment, random.nextInteger(200, 3000), random);
  }
}
