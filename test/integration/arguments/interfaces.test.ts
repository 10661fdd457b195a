// The rules of docs/arguments.md on one server, through each interface.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { InMemoryTransport } from '@modelcontextprotocol/sdk/inMemory.js';
import { Server } from '@modelcontextprotocol/sdk/server/index.js';
import { CallToolRequestSchema, McpError } from '@modelcontextprotocol/sdk/types.js';
import { parse } from 'yaml';
import { createClient } from '../../../clients/typescript';
import { guardTransport } from '../../../clients/typescript/mcp';
import { readCodeBlocks, readConsoleExamples } from '../../support/docs';
import { buildToolCall, dumpRedis, startScriptedUpstream } from '../../support/proxy';
import { startRedis } from '../../support/redis';
import { simulateTrace } from '../../support/simulation';
import { execFileAsync } from '../../support/child-process';
import { createTempDirectory } from '../../support/temp-resources';
import { startToolcap, TOOLCAP_BIN } from '../../support/toolcap';

const PAGE = 'docs/arguments.md';
const SECRET = 'secret@acme.com';
const RULES = parse(readCodeBlocks(PAGE, 'yaml')[0]);

let redis, upstream, toolcap, client, decisionLogPath;
beforeAll(async () => {
  [redis, upstream] = await Promise.all([startRedis(), startScriptedUpstream()]);
  const routes = [{ path: '/mcp', protocol: 'mcp', upstream: upstream.url }];
  decisionLogPath = join(createTempDirectory(), 'decisions.jsonl');
  toolcap = await startToolcap({
    rules: { ...RULES, proxy: { identity: { header: 'X-User' }, routes } },
    redis: redis.url,
    args: ['--decision-log', decisionLogPath],
  });
  client = createClient({ address: toolcap.grpc, timeoutMs: 20_000 });
});
afterAll(async () => {
  await client?.close();
  await toolcap?.stop();
  upstream?.close();
  await redis?.stop();
});

async function postJson(url, body, headers = {}) {
  const response = await fetch(`http://${url}`, {
    method: 'POST',
    headers: { 'content-type': 'application/json', ...headers },
    body,
  });
  return response.json();
}

async function getExactRemaining(caller) {
  const { rules } = await client.shouldAllow({
    caller,
    tool: 'refund',
    arguments: { amount: 0 },
    dryRun: true,
  });
  return rules[0].exactRemaining;
}

test('the documented commands print the documented output', async () => {
  for (const { command, stdout } of readConsoleExamples(PAGE)) {
    const shellCommand = command.replace('toolcap', `'${process.execPath}' '${TOOLCAP_BIN}'`);
    const env = { TOOLCAP_ADDRESS: toolcap.grpc };
    const result = await execFileAsync('sh', ['-c', shellCommand], { env }).catch((error) => error);
    expect(result).toMatchObject({ stdout, stderr: '' });
  }
});

test('HTTP keeps every digit of a number', async () => {
  const call = '{"caller":"http","tool":"refund","arguments":{"amount":1.00000000000000000001}}';
  const decision = await postJson(`${toolcap.http}/v1/should-allow`, call);
  expect(decision.rules[0]).toMatchObject({ limit: 500, remaining: 498, exactRemaining: '498.99' });
  const { results } = await postJson(`${toolcap.http}/v1/should-allow-batch`, `{"requests":[5,${call}]}`);
  expect(results[1].response.rules[0].exactRemaining).toBe('497.98');
});

test('the guard counts large arguments, shows the message, and refunds a rejected call', async () => {
  const server = new Server({ name: 'server', version: '1' }, { capabilities: { tools: {} } });
  server.setRequestHandler(CallToolRequestSchema, ({ params }) => {
    if (params.arguments?.isInvalid) throw new McpError(-32602, 'Invalid arguments');
    return { content: [] };
  });
  const [clientTransport, serverTransport] = InMemoryTransport.createLinkedPair();
  await server.connect(guardTransport(serverTransport, { client, caller: 'guard' }));
  const mcpClient = new Client({ name: 'client', version: '1' });
  await mcpClient.connect(clientTransport);
  const callTool = async (name, toolArguments) =>
    (await mcpClient.callTool({ name, arguments: toolArguments })).content[0]?.text;

  const content = SECRET.repeat(700_000);
  for (let i = 0; i < 5; i++) expect(await callTool('write_file', { content })).toBeUndefined();
  expect(await callTool('write_file', { content })).toContain('"repeated-call" has been reached');
  expect(await callTool('write_file', { content: `${content}.` })).toBeUndefined();

  await expect(callTool('refund', { amount: 400, isInvalid: true })).rejects.toThrow('Invalid arguments');
  expect(await callTool('refund', { amount: '499.50', note: content })).toBeUndefined();
  expect(await callTool('refund', { amount: 1 })).toMatch(/has 0.5 of 500 remaining.*a person's approval\.$/);
  expect(await callTool('refund', undefined)).toContain('The argument args.amount is required.');
  await mcpClient.close();
});

test('the proxy counts exact amounts, and refunds a rejected call', async () => {
  const sendToolCall = (amount) =>
    postJson(
      `${toolcap.proxy}/mcp`,
      JSON.stringify(buildToolCall(1, 'refund', { amount: 0 })).replace(':0', `:${amount}`),
      {
        'x-user': 'proxy',
      },
    );
  await sendToolCall('100.00000000000000000001');
  expect((await sendToolCall(400)).result.content[0].text).toContain("need a person's approval");
  expect(upstream.requests).toHaveLength(1);
  upstream.respond = (response) =>
    response
      .writeHead(200, { 'content-type': 'application/json' })
      .end(
        JSON.stringify({ jsonrpc: '2.0', id: 1, error: { code: -32602, message: 'Unknown tool: refund' } }),
      );
  expect((await sendToolCall(300)).error.code).toBe(-32602);
  expect(await getExactRemaining('proxy')).toBe('399.99');
});

test('no argument is stored or logged, and the decision log replays', async () => {
  const call = {
    caller: 'log',
    tool: 'send_email',
    arguments: { to: [SECRET, 'b@acme.com'] },
    reserve: true,
  };
  const decisions = [];
  for (const requestId of 'abcd') decisions.push(await client.shouldAllow({ ...call, requestId }));
  for (const amount of [499.99, 0.02, SECRET]) {
    decisions.push(await client.shouldAllow({ caller: 'log', tool: 'refund', arguments: { amount } }));
  }
  expect(decisions.map(({ allowed }) => allowed)).toEqual([true, true, true, false, true, false, false]);
  const outputs = [await dumpRedis(redis), await toolcap.scrapeMetrics(), JSON.stringify(decisions)];
  await client.close();
  await toolcap.stop();
  const log = readFileSync(decisionLogPath, 'utf8');
  const receiptText = Buffer.from(decisions[0].receipt.slice(3), 'base64url').toString();
  expect(receiptText).toContain('args.to=sha256-');
  expect([...outputs, log, receiptText, toolcap.output.stderr].join()).not.toContain('acme');

  const trace = log
    .split('\n')
    .filter((line) => line.includes('"caller":"log"'))
    .join('\n');
  const replay = await simulateTrace(RULES, trace, { shouldCompare: true });
  const summarizeDecision = ({ reason, rule, remaining }) => [reason, rule, remaining];
  expect(replay.decisions.map(summarizeDecision)).toEqual(decisions.map(summarizeDecision));
  // The peak includes the call that exceeded the limit.
  expect(replay.rules[0].peakUsage.max).toBe(500.01);
});
