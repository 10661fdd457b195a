// Each function sends one kind of call for a session, adds its effect to the session's ledger, and returns its outcome.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { buildToolCall, openProxyStream } from '../../support/proxy';
import { MODEL, PRICE } from './rules';
import { OUTPUT_TOKEN_COUNT } from './upstreams';

const MCP_REVISION = '2026-07-28';
const RESERVED_JOB_TOKENS = 100;
const RELOAD_DELAY_MS = 5000;
const MAX_OUTPUT_TOKENS = 50;
const EXPECTED_STATUSES = [200, 429, 502, 503, 504];
const RULE_BY_TOOL = { write: 'writes', slow: 'slots' };
/** Part of the proxy's refusal for REASON_STORE_UNAVAILABLE. */
const DEGRADED_TEXT = 'could not be checked';

const getOutcome = ({ allowed, degraded }) =>
  `${allowed ? 'allowed' : 'refused'}${degraded ? ', degraded' : ''}`;

/** Sends the same `requestId` to every replica, so the call must be charged at most once. */
async function sendDirectWrite({ caller, ledger }, { replicas }) {
  const call = { caller, tool: 'write', requestId: randomUUID() };
  const decisions = [];
  for (const { client } of replicas) decisions.push(await client.shouldAllow(call));
  const decision = decisions.find(({ allowed }) => allowed) ?? decisions.find(({ degraded }) => degraded);
  if (decision) ledger.addCount('writes', Number(decision.allowed), 1);
  return getOutcome(decision ?? decisions[0]);
}

async function sendDirectRead({ caller, ledger, random }, { replicas }) {
  const decision = await random.pickItem(replicas).client.shouldAllow({ caller, tool: 'read' });
  ledger.addCount('reads', Number(!decision.degraded), 1);
  return getOutcome(decision);
}

async function sendDirectJob({ caller, ledger, random }, deployment) {
  const startTimeMs = performance.now();
  const tokens = random.nextInteger(0, 2 * RESERVED_JOB_TOKENS);
  const call = { caller, tool: 'job', amounts: { tokens: RESERVED_JOB_TOKENS } };
  const { decision } = await random.pickItem(deployment.replicas).client.run(call, async (lease) => {
    await sleep(random.nextInteger(0, 300));
    lease.report({ amounts: { tokens } });
  });
  // A sliding log may lose a refund while the replicas change its window.
  const mayLoseRefund = deployment.lastReloadMs > startTimeMs - RELOAD_DELAY_MS;
  if (decision.allowed)
    ledger.addCount('job-tokens', tokens, Math.max(tokens, mayLoseRefund ? RESERVED_JOB_TOKENS : 0));
  else if (decision.degraded) {
    ledger.addCount('job-tokens', 0, RESERVED_JOB_TOKENS);
    ledger.addCount('slots', 0, 1);
  }
  return getOutcome(decision);
}

/** Returns the status and the text that arrived. With `shouldAbandon`, disconnects after the first chunk. */
async function sendProxyRequest({ key, random }, { replicas }, { path, json, headers = {}, shouldAbandon }) {
  const response = await openProxyStream(random.pickItem(replicas), path, {
    json,
    headers: { authorization: `Bearer ${key}`, accept: 'application/json, text/event-stream', ...headers },
  });
  let text = '';
  try {
    for await (const chunk of response) {
      text += chunk;
      if (shouldAbandon && response.statusCode === 200) break;
    }
  } catch (error) {
    // The proxy closes the connection when the upstream fails in mid-stream.
    if (error.code !== 'ECONNRESET') throw error;
  }
  const { statusCode: status } = response;
  if (!EXPECTED_STATUSES.includes(status)) throw new Error(`unexpected HTTP ${status}: ${text}`);
  return { status, text };
}

function takeUpstreamRun({ upstreams }, id) {
  const run = upstreams.runsById.get(id);
  upstreams.runsById.delete(id);
  return run;
}

async function sendMcpCall(session, deployment, tool) {
  const id = randomUUID();
  const json = buildToolCall(id, tool, {});
  json.params._meta = { 'io.modelcontextprotocol/protocolVersion': MCP_REVISION };
  const shouldAbandon = session.random.nextBoolean(0.2);
  const headers = { 'mcp-protocol-version': MCP_REVISION };
  const request = { path: '/mcp', json, headers, shouldAbandon };
  const { status, text } = await sendProxyRequest(session, deployment, request);
  const rule = RULE_BY_TOOL[tool];
  if (takeUpstreamRun(deployment, id)) {
    if (tool === 'write') session.ledger.addCount(rule, 1);
    return text.includes('"result"') ? 'completed' : shouldAbandon ? 'abandoned' : 'interrupted';
  }
  const isDegraded = text.includes(DEGRADED_TEXT);
  if (isDegraded || status > 500) session.ledger.addCount(rule, 0, 1);
  if (status !== 200) return `HTTP ${status}`;
  return getOutcome({ allowed: false, degraded: isDegraded });
}

/** `minUsage` and `maxUsage` are `[inputTokens, outputTokens]`. */
function addLlmUsage(ledger, prefix, minUsage, maxUsage) {
  const usages = [minUsage, maxUsage];
  ledger.addCount(`${prefix}-tokens`, ...usages.map(([input, output]) => input + output));
  const costs = usages.map(([input, output]) => input * PRICE.input + output * PRICE.output);
  ledger.addCount(`${prefix}-dollars`, ...costs);
}

async function sendLlmRequest(session, deployment) {
  const { ledger, random } = session;
  const id = randomUUID();
  const json = {
    model: MODEL,
    stream: true,
    max_tokens: MAX_OUTPUT_TOKENS,
    metadata: { user_id: id },
    messages: [{ role: 'user', content: 'word '.repeat(random.nextLogUniform(1000)) }],
  };
  const path = random.pickItem(['/v1/chat/completions', '/anthropic/v1/messages']);
  const shouldAbandon = random.nextBoolean(0.15);
  const { status, text } = await sendProxyRequest(session, deployment, { path, json, shouldAbandon });
  const run = takeUpstreamRun(deployment, id);
  // The input estimate is at most one token per byte.
  const maxInputTokens = JSON.stringify(json).length;
  if (status !== 200) {
    if (!text.includes(DEGRADED_TEXT)) return `HTTP ${status}`;
    addLlmUsage(ledger, 'llm', [0, 0], [maxInputTokens, MAX_OUTPUT_TOKENS]);
    ledger.addCount('slots', 0, 1);
    return 'refused, degraded';
  }
  const isComplete = /\[DONE]|message_stop/.test(text);
  const usage = [run.inputTokens, run.outputTokens];
  // An interrupted stream is charged one token per 4 bytes, and each upstream token has 3.
  const receivedTokens = Math.floor(((text.split(' ab').length - 1) * 3) / 4);
  const minUsage = receivedTokens > 0 ? [run.inputTokens, receivedTokens] : [0, 0];
  const bounds = isComplete ? [usage, usage] : [minUsage, [maxInputTokens, OUTPUT_TOKEN_COUNT]];
  for (const prefix of ['llm', 'spend']) addLlmUsage(ledger, prefix, ...bounds);
  return isComplete ? 'completed' : shouldAbandon ? 'abandoned' : 'interrupted';
}

export const CALL_SENDERS = {
  'direct write': sendDirectWrite,
  'direct read': sendDirectRead,
  'direct reservation': sendDirectJob,
  'MCP write': (session, deployment) => sendMcpCall(session, deployment, 'write'),
  'MCP call with a slot': (session, deployment) => sendMcpCall(session, deployment, 'slow'),
  'LLM stream': sendLlmRequest,
};
