// A session is one caller: it gets an API key and its limits, sends calls, and has its counts verified.
import { setTimeout as sleep } from 'node:timers/promises';
import { UNAVAILABLE } from '../../../proto/typescript/messages';
import { Random } from '../../model/random';
import { CALL_SENDERS } from './calls';
import { Ledger } from './ledger';
import { ALERT_THRESHOLDS, MODEL, WRITE_LIMIT } from './rules';

export const CALLS_PER_SESSION = 40;
const CALL_INTERVAL_MS = 100;
/** Covers several store faults in a row, after which settlements, undos and write-backs are retried. */
const CONVERGENCE_TIMEOUT_MS = 45_000;
const CALL_WEIGHTS = {
  'direct write': 3,
  'direct read': 2,
  'direct reservation': 2,
  'MCP write': 2,
  'MCP call with a slot': 1,
  'LLM stream': 2,
};

async function retryWhileUnavailable(sendRequest) {
  for (;;) {
    try {
      return await sendRequest();
    } catch (error) {
      if (error.code !== UNAVAILABLE) throw error;
      await sleep(500);
    }
  }
}

/** Returns the caller's limit under the rule `writes`. */
async function setUpLimits({ caller, random }, callAdmin) {
  const subject = { caller, rule: 'writes' };
  const limit = random.nextBoolean(0.4) ? 2 * random.nextInteger(1, 8) : WRITE_LIMIT;
  if (limit !== WRITE_LIMIT) await callAdmin('setOverride', { ...subject, limit, expiresAt: buildExpiry() });
  const amount = random.nextBoolean(0.4) ? 2 * random.nextInteger(1, 3) : 0;
  if (amount > 0) await callAdmin('grant', { ...subject, amount, requestId: 'soak' });
  return limit + amount;
}

const buildExpiry = () => new Date(Date.now() + 180_000).toISOString();

async function readCounts(caller, callAdmin) {
  const { usages } = await callAdmin('getUsage', { caller, tool: MODEL });
  const [spend] = (await callAdmin('listSpend', { caller, dayCount: 2 })).entries;
  return {
    ...Object.fromEntries(usages.map(({ rule, used }) => [rule, used])),
    'spend-tokens': spend ? spend.inputTokens + spend.outputTokens : 0,
    'spend-dollars': spend?.usdMicros ?? 0,
  };
}

function findCountErrors({ ledger, writeLimit }, counts) {
  const errors = Object.entries(counts).flatMap(([name, count]) => {
    const { min, max } = ledger.getBounds(name);
    return count >= min && count <= max ? [] : `${name} is ${count}, expected ${min} to ${max}`;
  });
  const writeCount = Math.max(ledger.getBounds('writes').min, counts.writes);
  if (writeCount > writeLimit) errors.push(`${writeCount} writes exceed the limit of ${writeLimit}`);
  // Only the reservation of a degraded refusal can be in the usage but not in the spend.
  const maxDifference = ledger.getBounds('llm-dollars').max - ledger.getBounds('spend-dollars').max;
  const difference = counts['llm-dollars'] - counts['spend-dollars'];
  if (difference < 0 || difference > maxDifference)
    errors.push(`llm-dollars minus spend-dollars is ${difference}, expected 0 to ${maxDifference}`);
  return errors;
}

/** Returns the bounds of the number of alerts for each threshold. A charge that is undone keeps its alert. */
function computeAlertBounds({ ledger, writeLimit }) {
  const { min, max } = ledger.getBounds('writes');
  return ALERT_THRESHOLDS.map((threshold) => {
    const countAlerts = (writeCount) => Number(100 * writeCount >= threshold * writeLimit);
    return { threshold, min: countAlerts(min), max: countAlerts(max) };
  });
}

export async function runSession(caller, seed, deployment) {
  const random = new Random(`${seed} ${caller}`);
  const session = { caller, random, ledger: new Ledger(), key: '', writeLimit: 0 };
  const { admin } = random.pickItem(deployment.replicas);
  const callAdmin = (method, request) => retryWhileUnavailable(() => admin[method](request));
  session.key = (await callAdmin('createKey', { caller, expiresAt: buildExpiry() })).key;
  session.writeLimit = await setUpLimits(session, callAdmin);

  const pendingOutcomes = [];
  for (let index = 0; index < CALLS_PER_SESSION; index++) {
    const kind = random.pickWeightedKey(CALL_WEIGHTS);
    const callSession = { ...session, random: new Random(`${seed} ${caller} ${index}`) };
    pendingOutcomes.push(
      CALL_SENDERS[kind](callSession, deployment).then(
        (outcome) => ({ name: `${kind}: ${outcome}` }),
        (error) => ({ name: `${kind}: error`, error: `${kind} failed: ${error.message}` }),
      ),
    );
    await sleep(CALL_INTERVAL_MS);
  }
  const outcomes = await Promise.all(pendingOutcomes);

  const deadlineMs = performance.now() + CONVERGENCE_TIMEOUT_MS;
  let counts, errors;
  do {
    await sleep(5000);
    counts = await readCounts(caller, callAdmin);
    errors = findCountErrors(session, counts);
  } while (errors.length > 0 && performance.now() < deadlineMs);
  errors.push(...outcomes.flatMap(({ error }) => error ?? []));
  return {
    caller,
    outcomes,
    counts,
    errors,
    ledger: session.ledger,
    alertBounds: computeAlertBounds(session),
  };
}
