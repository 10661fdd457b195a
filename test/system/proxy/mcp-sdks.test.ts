// The official MCP clients and servers, unmodified, with the proxy between them.
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { join } from 'node:path';
import * as clientV2 from '@modelcontextprotocol/client';
import { localhostHostValidation, toNodeHandler } from '@modelcontextprotocol/node';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { McpServer } from '@modelcontextprotocol/sdk/server/mcp.js';
import { StreamableHTTPServerTransport } from '@modelcontextprotocol/sdk/server/streamableHttp.js';
import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import * as serverV2 from '@modelcontextprotocol/server';
import { z } from 'zod';
import { execFileAsync } from '../../support/child-process';
import { startHttpServer } from '../../support/http-api';
import { createEventStore } from '../../support/http-mcp';
import { sendToProxy } from '../../support/proxy';
import { startToolcap } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';
import { PYTHON_EXECUTABLE } from '../clients/drivers';

const SERVER_NAMES = ['v1-sse', 'v1-json', 'v2', 'python'];
const EXPECTED_TEXTS = ['done', 'done', expect.stringMatching(/did not run.*"writes" has been reached/)];
const buildResult = (text) => ({ content: [{ type: 'text', text }] });

let toolcap, httpServers, pythonServer, caller, agent, slowCall, toolOutput, task, pollCount;

function createServerV1() {
  const server = new McpServer({ name: 'test', version: '1' });
  server.registerTool('write', {}, () => buildResult('done'));
  server.registerTool('pay', { inputSchema: { amount: z.number() } }, () => buildResult('paid'));
  server.registerTool('ask', {}, async ({ requestId }) => {
    const question = { message: 'Proceed?', requestedSchema: { type: 'object', properties: {} } };
    return buildResult((await server.server.elicitInput(question, { relatedRequestId: requestId })).action);
  });
  server.registerTool(
    'slow',
    {},
    (context) =>
      new Promise((resolve) => (slowCall = { ...context, finish: () => resolve(buildResult('done')) })),
  );
  return server;
}

function startServerV1(options) {
  const transportsBySession = new Map();
  return startHttpServer(async (request, response) => {
    let transport = transportsBySession.get(request.headers['mcp-session-id']);
    if (!transport) {
      const sessionId = randomUUID();
      transport = new StreamableHTTPServerTransport({ sessionIdGenerator: () => sessionId, ...options });
      transportsBySession.set(sessionId, transport);
      await createServerV1().connect(transport);
    }
    await transport.handleRequest(request, response);
  });
}

function startServerV2() {
  const handleRequest = toNodeHandler(
    serverV2.createMcpHandler(() => {
      const server = new serverV2.McpServer({ name: 'test', version: '1' });
      server.registerTool('write', {}, () => buildResult('done'));
      server.registerTool('pay', { inputSchema: z.object({ amount: z.number() }) }, () =>
        buildResult('paid'),
      );
      server.registerTool('slow', {}, async ({ mcpReq }) => {
        toolOutput += 'started';
        await once(mcpReq.signal, 'abort');
        toolOutput += 'cancelled';
        return buildResult('done');
      });
      server.registerTool('task', {}, () => ({ resultType: 'task', ...task }));
      server.server.setRequestHandler('tasks/get', { params: z.object({ taskId: z.string() }) }, () => {
        pollCount++;
        return task;
      });
      return server;
    }),
  );
  const validateHost = localhostHostValidation();
  return startHttpServer(
    (request, response) => validateHost(request, response) && handleRequest(request, response),
  );
}

beforeAll(async () => {
  pythonServer = spawn(PYTHON_EXECUTABLE, [join(__dirname, 'mcp_server.py')], {
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  const [pythonPort] = await once(pythonServer.stdout, 'data');
  pythonServer.stdout.on('data', (chunk) => (toolOutput += chunk));
  httpServers = await Promise.all([
    startServerV1({ eventStore: createEventStore(), retryInterval: 20 }),
    startServerV1({ enableJsonResponse: true }),
    startServerV2(),
  ]);
  const ports = [...httpServers.map(({ port }) => port), Number(pythonPort)];
  const routes = SERVER_NAMES.map((name, index) => ({
    path: `/${name}`,
    protocol: 'mcp',
    upstream: `http://127.0.0.1:${ports[index]}/mcp`,
  }));
  const rules = [
    { name: 'writes', match: { tool: ['write', 'pay', 'unknown'] }, limit: 2, window: '1h' },
    {
      name: 'slot',
      match: { tool: ['slow', 'disconnect', 'task'] },
      algorithm: 'concurrency',
      limit: 1,
      window: '1h',
    },
  ];
  toolcap = await startToolcap({ rules: { proxy: { identity: { header: 'x-user' }, routes }, rules } });
});
afterAll(async () => {
  await toolcap?.stop();
  pythonServer?.kill('SIGKILL');
  for (const server of httpServers ?? []) server.close();
});
beforeEach(() => {
  caller = expect.getState().currentTestName;
  slowCall = undefined;
  toolOutput = '';
});
afterEach(async () => {
  await agent?.close();
  await waitUntil(async () => !/^toolcap_proxy_open_streams\S+ [^0]/m.test(await toolcap.scrapeMetrics()));
});

async function connectAgent(version, serverName, mode = 'auto') {
  const clientInfo = { name: 'agent', version: '1' };
  const Transport = version === 1 ? StreamableHTTPClientTransport : clientV2.StreamableHTTPClientTransport;
  agent =
    version === 1
      ? new Client(clientInfo, { capabilities: { elicitation: {} } })
      : new clientV2.Client(clientInfo, { versionNegotiation: { mode } });
  const requestInit = { headers: { 'x-user': caller } };
  await agent.connect(new Transport(new URL(`http://${toolcap.proxy}/${serverName}`), { requestInit }));
}
const callTool = async (name) => (await agent.callTool({ name, arguments: {} })).content[0].text;
async function getUsed(ruleName) {
  const { body } = await sendToProxy(toolcap, '/toolcap/usage', { headers: { 'x-user': caller } });
  return body.usages.find(({ rule }) => rule === ruleName).used;
}

describe.each([1, 2])('the TypeScript client, version %i,', (version) => {
  test.each(SERVER_NAMES)('reads a refusal as a tool result, with the %s server', async (serverName) => {
    await connectAgent(version, serverName);
    expect((await agent.listTools()).tools[0].name).toBe('write');
    expect([await callTool('write'), await callTool('write'), await callTool('write')]).toEqual(
      EXPECTED_TEXTS,
    );
    await agent.transport.terminateSession();
  });

  test('is refunded for an unknown tool', async () => {
    await connectAgent(version, 'v2');
    await expect(callTool('unknown')).rejects.toMatchObject({ code: -32602 });
    expect(await getUsed('writes')).toBe(0);
  });

  test.each(SERVER_NAMES)(
    'is refunded for a call that contradicts the list of the %s server',
    async (serverName) => {
      await connectAgent(version, serverName);
      await agent.listTools();
      await callTool('unknown').catch(() => undefined);
      expect(await callTool('pay')).toMatch('validation error');
      expect(await getUsed('writes')).toBe(0);
    },
  );

  test('resumes a stream that the server closed, and the slot is held until the result', async () => {
    await connectAgent(version, 'v1-sse');
    const result = callTool('slow');
    (await waitUntil(() => slowCall)).closeSSEStream();
    expect(await callTool('slow')).toMatch('no more concurrent calls');
    slowCall.finish();
    expect([await result, await getUsed('slot')]).toEqual(['done', 0]);
  });

  test('resumes a stream that the Python server closed, and the slot is held until the result', async () => {
    // Revision 2026-07-28 has no resumption.
    await connectAgent(version, 'python', 'legacy');
    const result = callTool('disconnect');
    await waitUntil(() => toolOutput.includes('resumed'));
    expect(await callTool('slow')).toMatch('no more concurrent calls');
    await callTool('finish');
    expect([await result, await getUsed('slot')]).toEqual(['done', 0]);
  });
});

test('the Python client reads a refusal as a tool result, with every server and in both modes', async () => {
  const urls = SERVER_NAMES.map((name) => `http://${toolcap.proxy}/${name}`);
  const { stdout } = await execFileAsync(PYTHON_EXECUTABLE, [join(__dirname, 'mcp_client.py'), ...urls]);
  expect(JSON.parse(stdout)).toEqual(Array(2 * urls.length).fill(EXPECTED_TEXTS));
});

test.each(['v2', 'python'])(
  'in revision 2026-07-28, a cancellation stops the tool of the %s server, and releases its slot',
  async (serverName) => {
    await connectAgent(2, serverName);
    const controller = new AbortController();
    const result = agent.callTool({ name: 'slow' }, { signal: controller.signal });
    await waitUntil(() => toolOutput.includes('started'));
    expect(await getUsed('slot')).toBe(1);
    controller.abort();
    await expect(result).rejects.toThrow();
    await waitUntil(() => toolOutput.includes('cancelled'));
    await waitUntil(async () => (await getUsed('slot')) === 0);
  },
);

test.each(['v1-sse', 'python'])(
  'a request of the %s server reaches the client during a call',
  async (serverName) => {
    await connectAgent(1, serverName);
    agent.setRequestHandler(ElicitRequestSchema, () => ({ action: 'decline' }));
    expect(await callTool('ask')).toBe('decline');
  },
);

test('a cancellation reaches the tool, which keeps its slot', async () => {
  await connectAgent(1, 'v1-sse');
  const controller = new AbortController();
  const result = agent.callTool({ name: 'slow' }, undefined, { signal: controller.signal });
  await waitUntil(() => slowCall);
  controller.abort();
  await expect(result).rejects.toThrow();
  await waitUntil(() => slowCall.signal.aborted);
  expect(await getUsed('slot')).toBe(1);
});

test('a task of the 2026-07-28 extension holds its slot until a poll finds it finished', async () => {
  // This id requires the Base64 form of Mcp-Name.
  task = { taskId: ' t\u00e2che', status: 'working' };
  pollCount = 0;
  const _meta = {
    'io.modelcontextprotocol/protocolVersion': '2026-07-28',
    'io.modelcontextprotocol/clientCapabilities': { extensions: { 'io.modelcontextprotocol/tasks': {} } },
  };
  const { body } = await sendToProxy(toolcap, '/v2', {
    json: { jsonrpc: '2.0', id: 1, method: 'tools/call', params: { name: 'task', _meta } },
    headers: {
      'x-user': caller,
      accept: 'application/json, text/event-stream',
      'mcp-protocol-version': '2026-07-28',
      'mcp-method': 'tools/call',
      'mcp-name': 'task',
    },
  });
  expect(body.result).toMatchObject({ resultType: 'task', ...task });
  expect(await getUsed('slot')).toBe(1);
  await waitUntil(() => pollCount > 0);
  expect(await getUsed('slot')).toBe(1);
  task = { ...task, status: 'completed' };
  await waitUntil(async () => (await getUsed('slot')) === 0);
});
