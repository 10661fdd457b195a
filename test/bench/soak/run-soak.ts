// Sends calls at a fixed rate under seeded faults, and fails unless memory is flat and every count is within its bounds.
import { setTimeout as sleep } from 'node:timers/promises';
import { paginate } from '../../../clients/typescript';
import { groupBy } from '../../../server/common/group-by';
import { Random } from '../../model/random';
import { waitUntil } from '../../support/wait';
import { formatMarkdownTable, formatNumber } from '../report';
import { startDeployment } from './deployment';
import { FAULT_GROUPS, injectFaults } from './faults';
import { findMemoryErrors, formatMemoryTable, MIN_MEMORY_CHECK_SECONDS, sampleMemory } from './memory';
import { CALLS_PER_SESSION, runSession } from './session';

const CALLS_PER_SECOND = 50;
/** Exceeds the longest retry delay of a webhook. */
const DELIVERY_TIMEOUT_MS = 300_000;

async function runSessions(deployment, seed, endTimeMs) {
  const sessions = [];
  while (performance.now() < endTimeMs) {
    const caller = `caller-${sessions.length}`;
    const session = runSession(caller, seed, deployment);
    sessions.push(session);
    void session.then(({ errors }) => errors.forEach((error) => console.error(`${caller}: ${error}`)));
    await sleep((1000 * CALLS_PER_SESSION) / CALLS_PER_SECOND);
  }
  return Promise.all(sessions);
}

async function findAlertErrors({ replicas: [{ admin }], receiver }, sessions) {
  const alerts = [];
  for await (const alert of paginate(admin.listAlerts, { pageSize: 1000 })) alerts.push(alert);
  const listDeliveredIds = () => new Set(receiver.listAcceptedRequests().map(({ id }) => id));
  await waitUntil(() => listDeliveredIds().size >= alerts.length, DELIVERY_TIMEOUT_MS);
  console.log(`\n${alerts.length} alerts were delivered in ${receiver.requests.length} requests.`);
  const requestsByKey = groupBy(
    receiver.listAcceptedRequests(),
    ({ message: { data } }) => `${data.subject.caller} ${data.threshold}`,
  );
  return sessions.flatMap(({ caller, alertBounds }) =>
    alertBounds.flatMap(({ threshold, min, max }) => {
      const { size } = new Set(requestsByKey.get(`${caller} ${threshold}`)?.map(({ id }) => id));
      if (size >= min && size <= max) return [];
      return `${caller} has ${size} alerts at ${threshold}%, expected ${min} to ${max}`;
    }),
  );
}

async function findLeakErrors({ replicas, getRedis }) {
  const errors = [];
  for (const { scrapeMetrics, output } of replicas) {
    errors.push(...((await scrapeMetrics()).match(/^toolcap_proxy_open_streams\S* [^0].*/gm) ?? []));
    // A warning of Node, or a stack trace.
    errors.push(...(output.stderr.match(/^[^{\n].*/gm) ?? []));
  }
  const keyspace = await getRedis().client.info('keyspace');
  const [, keyCount, expiringCount] = /keys=(\d+),expires=(\d+)/.exec(keyspace);
  if (keyCount !== expiringCount) errors.push(`only ${expiringCount} of ${keyCount} Redis keys have a TTL`);
  return errors;
}

function formatFrequencyTable(title, names) {
  const rows = [...groupBy(names, (name) => name)].map(([name, group]) => [name, formatNumber(group.length)]);
  return formatMarkdownTable([title, 'Count'], rows.sort());
}

function formatTotalsTable(sessions) {
  const names = Object.keys(sessions[0].counts).filter((name) => !name.startsWith('revision-'));
  const rows = names.map((name) => {
    const getters = [
      ({ ledger }) => ledger.getBounds(name).min,
      ({ counts }) => counts[name],
      ({ ledger }) => ledger.getBounds(name).max,
      ({ ledger }) => Number(ledger.getBounds(name).min === ledger.getBounds(name).max),
    ];
    const totals = getters.map((getValue) => sessions.reduce((sum, session) => sum + getValue(session), 0));
    return [name, ...totals.map((total) => formatNumber(total))];
  });
  return formatMarkdownTable(
    [`${sessions.length} callers`, 'Min', 'Stored', 'Max', 'Callers with min = max'],
    rows,
  );
}

export async function runSoak({ seconds = 1200, seed }) {
  const deployment = await startDeployment();
  const endTimeMs = performance.now() + seconds * 1000;
  const [sessions, memoryRows, ...faultNames] = await Promise.all([
    runSessions(deployment, seed, endTimeMs),
    sampleMemory(deployment.replicas, endTimeMs),
    ...FAULT_GROUPS.map((group, index) =>
      injectFaults(group, deployment, new Random(`${seed} ${index}`), endTimeMs),
    ),
  ]);
  const outcomeNames = sessions.flatMap(({ outcomes }) => outcomes.map(({ name }) => name));
  const logMessages = deployment.replicas.flatMap(({ getLogs }) => getLogs().map(({ msg }) => msg));
  console.log(formatFrequencyTable('Fault', faultNames.flat()));
  console.log(formatFrequencyTable('Outcome', outcomeNames));
  console.log(formatFrequencyTable('Log message', logMessages));
  console.log(formatTotalsTable(sessions));
  console.log(formatMemoryTable(memoryRows));

  const shouldCheckMemory = seconds >= MIN_MEMORY_CHECK_SECONDS;
  if (!shouldCheckMemory) console.log(`\nMemory is checked only from --seconds ${MIN_MEMORY_CHECK_SECONDS}.`);
  const errors = [
    ...sessions.flatMap(({ caller, errors }) => errors.map((error) => `${caller}: ${error}`)),
    ...(await findAlertErrors(deployment, sessions)),
    ...(await findLeakErrors(deployment)),
    ...(shouldCheckMemory ? findMemoryErrors(memoryRows) : []),
  ];
  if (errors.length > 0) throw new Error(`the soak with --seed ${seed} failed:\n${errors.join('\n')}`);
}
