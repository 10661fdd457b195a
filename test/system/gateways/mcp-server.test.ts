// The examples between the official MCP client and server, with toolcap on Redis.
import { setTimeout as sleep } from 'node:timers/promises';
import { sendRequest } from '../../support/http-api';
import { startRedis } from '../../support/redis';
import { startToolcap } from '../../support/toolcap';
import { hasPrograms } from '../programs';
import {
  createEnvoyExamples,
  DEFAULT_READ_TIMEOUT_MS,
  GATEWAY_EXAMPLES,
  LONG_ENVOY_TIMEOUT,
  readAliases,
  startGateway,
} from './examples';
import { connectMcpClient, startMcpServer } from './mcp-peers';

const SLOW_TOOL_MS = Number(process.env.SLOW_TOOL_MS ?? 2 * DEFAULT_READ_TIMEOUT_MS);
const PROTOCOL_VERSION = '2026-07-28';
const rules = [
  {
    name: 'cap',
    match: { tool: ['search', 'fetch', 'slow'] },
    per: ['caller', 'tool'],
    limit: 2,
    window: '1h',
  },
  { name: 'blocked', match: { tool: 'delete' }, limit: 0, window: '1h' },
];
const examples = [...GATEWAY_EXAMPLES, ...(hasPrograms('envoy') ? createEnvoyExamples() : [])];

const buildToolCall = (name) => ({
  jsonrpc: '2.0',
  id: 1,
  method: 'tools/call',
  params: {
    name,
    _meta: {
      'io.modelcontextprotocol/protocolVersion': PROTOCOL_VERSION,
      'io.modelcontextprotocol/clientCapabilities': {},
    },
  },
});

describe.each(examples)('the $name example', (gatewayExample) => {
  const { isHostReplaced = false } = gatewayExample;
  let redis, toolcap, mcpServer, gateway, agent, executedTools;

  beforeAll(async () => {
    redis = await startRedis();
    toolcap = await startToolcap({
      rules: { aliases: readAliases(gatewayExample), rules },
      redis: redis.url,
      args: gatewayExample.flags,
    });
    mcpServer = await startMcpServer(['search', 'fetch', 'slow', 'delete'], async (name) => {
      executedTools.push(name);
      if (name === 'slow') await sleep(SLOW_TOOL_MS);
    });
    gateway = await startGateway(gatewayExample, toolcap, mcpServer.port, LONG_ENVOY_TIMEOUT);
    agent = await connectMcpClient(gateway.port);
  });

  beforeEach(() => (executedTools = []));

  afterAll(async () => {
    await agent?.close();
    mcpServer?.close();
    await Promise.all([gateway?.stop(), toolcap?.stop(), redis?.stop()]);
  });

  const sendMcpRequest = (json, headers, method = 'POST') =>
    sendRequest(gateway.port, '/mcp', {
      method,
      json,
      headers: { accept: 'application/json, text/event-stream', ...headers },
    });
  const sendToolCall = (name, headers) =>
    sendMcpRequest(buildToolCall(name), { 'mcp-method': 'tools/call', 'mcp-name': name, ...headers });

  test('charges only tool calls, and refuses the one over the limit', async () => {
    expect((await agent.listTools()).tools).toHaveLength(4);
    for (let i = 0; i < 2; i++) {
      expect((await agent.callTool({ name: 'search' })).content).toEqual([{ type: 'text', text: 'done' }]);
    }
    await expect(agent.callTool({ name: 'search' })).rejects.toThrow(/over the limit of the rule \\"cap\\"/);
    expect(executedTools).toEqual(['search', 'search']);
  });

  test(
    'waits for a tool that is slower than the default read timeout',
    async () => {
      const result = await agent.callTool({ name: 'slow' }, { timeout: SLOW_TOOL_MS + 30_000 });
      expect(result.content[0].text).toBe('done');
    },
    SLOW_TOOL_MS + 60_000,
  );

  test("works under an accepted host name, and keeps the server's DNS rebinding protection", async () => {
    const host = isHostReplaced ? 'tools.example' : 'localhost';
    expect((await sendToolCall('fetch', { host })).status).toBe(200);
    const rebindingHeaders = { host: 'page.example:8000', origin: 'http://page.example:8000' };
    expect((await sendToolCall('fetch', rebindingHeaders)).status).toBe(403);
    expect(executedTools).toEqual(['fetch']);
  });

  test.each([
    ['localhost:8000', true],
    ['[::1]:8000', true],
    ['Tools.Example:8000', isHostReplaced],
    ['page.example:8000', false],
    ['localhost.page.example', false],
  ])('a GET without Origin and with the Host %s passes the Host check: %s', async (host, isAccepted) => {
    for (const path of isHostReplaced ? ['/mcp', '/tools/unlimited'] : ['/mcp']) {
      const { status } = await sendRequest(gateway.port, path, { method: 'GET', headers: { host } });
      expect(status).toBe(isAccepted ? 405 : 403);
    }
  });

  test('no method or header lets a blocked tool run', async () => {
    const call = buildToolCall('delete');
    const legacyCall = { ...call, params: { name: 'delete' } };
    for (const json of [call, legacyCall, [legacyCall], { ...call, id: undefined }]) {
      for (const headers of [
        { 'mcp-method': 'tools/list' },
        { 'mcp-method': 'initialize', 'mcp-protocol-version': '2025-03-26' },
        { 'mcp-method': 'tools/list', connection: 'mcp-protocol-version' },
        { 'mcp-method': 'tools/call', 'mcp-name': 'other' },
        { 'mcp-method': 'tools/call', 'mcp-name': 'delete', 'x-http-method-override': 'POST' },
      ]) {
        for (const method of ['POST', 'GET', 'DELETE', 'OPTIONS']) {
          const framing = { 'content-length': JSON.stringify(json).length };
          await sendMcpRequest(json, { ...headers, ...framing }, method);
        }
      }
    }
    expect(executedTools).toEqual([]);
  });

  test('responds with 503 and an outage problem while Redis is down', async () => {
    await redis.stop();
    const response = await sendToolCall('slow');
    expect(response.status).toBe(503);
    // ext_authz replaces a 503 with its own empty response.
    if (gatewayExample.name !== 'ext_authz') {
      expect(response).toMatchObject({
        headers: { 'retry-after': '1', 'content-type': 'application/problem+json' },
        body: { type: expect.stringMatching(/#temporary-reduced-capacity$/) },
      });
    }
    expect((await sendToolCall('delete')).status).toBe(429);
    expect(executedTools).toEqual([]);
  });
});
