// Runs the Python MCP guard before the official Python server, with the official TypeScript client.
import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { createClient } from '../../../clients/typescript';
import { buildRefusalResult } from '../../../proto/typescript/mcp/refusal';
import { startScriptedServer, writeDecisions } from '../../support/clients/scripted-server';
import { createTempDirectory } from '../../support/temp-resources';
import { waitUntil } from '../../support/wait';
import { PYTHON_EXECUTABLE } from '../clients/drivers';
import { TOKEN, startCaseServer, startListeners } from './apps';
import cases from './cases.json';

const [HIGH_LEVEL, LOW_LEVEL, MOCK, UNREACHABLE] = [0, 1, 2, 3];
let server, mockServer, program, toolcap, user;
let agents = [];

beforeAll(async () => {
  [server, mockServer] = await Promise.all([startCaseServer(), startScriptedServer()]);
  toolcap = createClient({ address: server.grpc, token: TOKEN, timeoutMs: 20_000 });
  const configs = [
    { address: server.grpc },
    { address: server.grpc, isLowLevel: true },
    { address: mockServer.address },
    { address: `unix:${join(createTempDirectory(), 'absent.sock')}` },
  ].map((config) => ({ ...config, token: TOKEN }));
  program = await startListeners([PYTHON_EXECUTABLE, join(__dirname, 'mcp_servers.py')], configs);
});

afterAll(async () => {
  program?.stop();
  mockServer?.stop();
  await toolcap?.close();
  await server?.stop();
});

beforeEach(() => {
  user = randomUUID();
});

afterEach(async () => {
  await Promise.all(agents.map((agent) => agent.close()));
  agents = [];
});

async function connectAgent(serverIndex = HIGH_LEVEL, token = user) {
  const agent = new Client({ name: 'agent', version: '1' }, { capabilities: { elicitation: {} } });
  agents.push(agent);
  const url = new URL(`http://127.0.0.1:${program.ports[serverIndex]}/mcp`);
  const requestInit = { headers: { authorization: `Bearer ${token}` } };
  await agent.connect(new StreamableHTTPClientTransport(url, { requestInit }));
  return agent;
}

const callTool = (agent, name, toolArguments = {}, options = {}) =>
  agent.callTool({ name, arguments: toolArguments }, undefined, options);
const getText = async (result) => (await result).content[0].text;
const getRemaining = async (tool) =>
  (await toolcap.shouldAllow({ caller: user, tool, dryRun: true })).remaining;

test.each(cases.refusals)('returns the result of the TypeScript guard for $name', async (refusal) => {
  const { caller = user, tool, allowedCost, cost, toolText } = refusal;
  const agent = await connectAgent(HIGH_LEVEL, caller);
  if (allowedCost)
    expect(await getText(callTool(agent, tool, { description: { cost: allowedCost } }))).toBe('done');
  const result = await callTool(agent, tool, { description: { cost } });
  expect(await getText(result)).toBe(`The tool did not run: ${toolText}`);
  const expected = buildRefusalResult(await toolcap.shouldAllow({ caller, tool, cost }));
  const expectedRefusal = expected._meta['toolcap/refusal'];
  expectedRefusal.retryAfterMs = expect.closeTo(expectedRefusal.retryAfterMs, -5);
  expect(result).toEqual(expected);
});

test('states the capacity of a usd_micros rule in dollars', async () => {
  const agent = await connectAgent();
  await callTool(agent, 'buy', { description: { amounts: { usd_micros: 500_000 } } });
  const amounts = { usd_micros: 2_000_000_000 };
  const result = await callTool(agent, 'buy', { description: { amounts } });
  expect(await getText(result)).toContain(
    'permits at most $1,500.00, and the call needs more. "dollars" has $1,499.50 of $1,500.00 remaining',
  );
  expect(result).toEqual(
    buildRefusalResult(await toolcap.shouldAllow({ caller: user, tool: 'buy', amounts })),
  );
});

test('sends the arguments, and requires each counted amount', async () => {
  const agent = await connectAgent();
  expect(await getText(callTool(agent, 'pay', { amount: 60 }))).toBe('done');
  expect(await getText(callTool(agent, 'pay', { amount: 60 }))).toContain(
    '"payments" has 40 of 100 remaining',
  );
  const decision = await toolcap.shouldAllow({ caller: user, tool: 'pay', arguments: {} });
  expect(await callTool(agent, 'pay')).toEqual(buildRefusalResult(decision));
  expect(await getText(callTool(agent, 'generate'))).toMatch(/could not be checked \(.*tokens/);
  expect(await getText(callTool(agent, 'generate', { description: { amounts: { tokens: 5 } } }))).toBe(
    'done',
  );
});

test('does not run a call without a caller, a valid description or a decision', async () => {
  const formatFailure = (cause) =>
    `The tool did not run: its rate limit could not be checked${cause}. Waiting will not help, so tell the user.`;
  const agent = await connectAgent();
  expect(await getText(callTool(await connectAgent(HIGH_LEVEL, 'anonymous'), 'spend'))).toBe(
    formatFailure(' (caller is required)'),
  );
  expect(await getText(callTool(agent, 'spend', { secret: 'password' }))).toBe(formatFailure(''));
  expect(await getText(callTool(agent, 'spend', { description: { dry_run: true } }))).toContain(
    'unknown field "dry_run"',
  );
  await expect(callTool(agent, 'x'.repeat(1025))).rejects.toThrow(
    "-32602: The tool's name is over 1024 bytes",
  );
  expect(await getText(callTool(await connectAgent(UNREACHABLE), 'spend'))).toBe(
    'The tool did not run: its rate limit could not be checked. Try again in 1 second.',
  );
});

test('refunds a call only if no tool ran', async () => {
  const agent = await connectAgent();
  for (const [tool, toolArguments, expectedRemaining] of [
    ['absent', {}, 100],
    ['add', {}, 100],
    ['add', { number: 'text' }, 100],
    ['raise_unknown_tool', {}, 99],
    ['call_inner_tool', {}, 98],
  ]) {
    expect((await callTool(agent, tool, toolArguments)).isError).toBe(true);
    expect([tool, await getRemaining('add')]).toEqual([tool, expectedRemaining]);
  }
});

test("refunds a low-level server's rejection, but not one that the client supplied", async () => {
  const agent = await connectAgent(LOW_LEVEL);
  await expect(callTool(agent, 'absent')).rejects.toThrow('Unknown tool');
  expect(await getRemaining('add')).toBe(100);
  agent.setRequestHandler(ElicitRequestSchema, () => {
    throw Object.assign(new Error('Unknown tool: elicit'), { code: -32602 });
  });
  await expect(callTool(agent, 'elicit')).rejects.toThrow('Unknown tool');
  expect(await getRemaining('add')).toBe(99);
});

test('holds a slot until the tool returns or raises, even after a cancellation', async () => {
  const agent = await connectAgent();
  expect((await callTool(agent, 'wait', { is_failing: true })).isError).toBe(true);
  expect(await getRemaining('wait')).toBe(1);

  const abortController = new AbortController();
  const cancelledCall = callTool(agent, 'wait', {}, { signal: abortController.signal }).catch(() => {});
  await waitUntil(async () => (await getRemaining('wait')) === 0);
  // After this round trip, the tool has started.
  await agent.ping();
  abortController.abort();
  await cancelledCall;
  await agent.ping();
  const decision = await toolcap.shouldAllow({ caller: user, tool: 'wait', dryRun: true });
  expect(decision.waitsForSlot).toBe(true);
  expect((await callTool(agent, 'wait')).content).toEqual(buildRefusalResult(decision).content);
  await callTool(agent, 'release');
  await waitUntil(async () => (await getRemaining('wait')) === 1);
});

describe('a call that returns a task', () => {
  /** The tasks extension needs revision 2026-07-28. */
  async function sendRequest(method, params) {
    const _meta = {
      'io.modelcontextprotocol/protocolVersion': '2026-07-28',
      'io.modelcontextprotocol/clientCapabilities': { extensions: { 'io.modelcontextprotocol/tasks': {} } },
    };
    const response = await fetch(`http://127.0.0.1:${program.ports[HIGH_LEVEL]}/mcp`, {
      method: 'POST',
      headers: {
        accept: 'application/json, text/event-stream',
        authorization: `Bearer ${user}`,
        'content-type': 'application/json',
        'mcp-protocol-version': '2026-07-28',
        'mcp-method': method,
        'mcp-name': params.name ?? params.taskId,
      },
      body: JSON.stringify({ jsonrpc: '2.0', id: 1, method, params: { ...params, _meta } }),
    });
    return (await response.json()).result;
  }
  const startTask = () => sendRequest('tools/call', { name: 'wait', arguments: { task_id: user } });
  const setStatus = (status) =>
    sendRequest('tools/call', { name: 'spend', arguments: { task_id: user, status } });

  test('holds its slot until the client reads a terminal status', async () => {
    expect(await startTask()).toMatchObject({ resultType: 'task' });
    expect(await sendRequest('tasks/get', { taskId: user })).toMatchObject({ status: 'working' });
    expect(await startTask()).toMatchObject({ _meta: { 'toolcap/refusal': { waitsForSlot: true } } });
    await setStatus('completed');
    await sendRequest('tasks/get', { taskId: user });
    expect(await getRemaining('wait')).toBe(1);
  });

  test.each(['failed', 'expired'])('releases its slot when it has %s, if no client polls', async (status) => {
    await startTask();
    expect(await getRemaining('wait')).toBe(0);
    await setStatus(status);
    await waitUntil(async () => (await getRemaining('wait')) === 1);
    // A poll that the SDK rejects would release the slot too, so this checks that one reached the handler.
    if (status === 'failed')
      expect((await sendRequest('tasks/get', { taskId: user })).pollCount).toBeGreaterThan(1);
  });
});

test('passes _meta.traceparent to the decision and the settlement', async () => {
  const traceparent = '00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01';
  mockServer.onBatch = (stream, calls) =>
    writeDecisions(stream, calls, { receipt: 'receipt', renewWithinMs: 3_600_000 });
  await (await connectAgent(MOCK)).callTool({ name: 'spend', _meta: { traceparent } });
  expect(mockServer.batches.flat()).toMatchObject([{ caller: user, arguments: '{}', traceparent }]);
  expect(mockServer.settlements).toMatchObject([{ traceparent }]);
});
