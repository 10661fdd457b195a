// The Envoy examples that take the caller from a JWT.
import { exportJWK, generateKeyPair, SignJWT } from 'jose';
import OpenAI from 'openai';
import { readDocPage } from '../../support/docs';
import { sendRequest } from '../../support/http-api';
import { formatLlmEvent, startLlmUpstream } from '../../support/llm-upstream';
import { writeTempFile } from '../../support/temp-resources';
import { startToolcap } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';
import { describeWithPrograms } from '../programs';
import { createEnvoyExample, LONG_ENVOY_TIMEOUT, startGateway } from './examples';
import { connectMcpClient, startMcpServer } from './mcp-peers';

const DAILY_TOKEN_LIMIT = 1_000_000;
const DEFAULT_TOKEN_CHARGE = 100_000;
const CHAT_REQUEST = { model: 'small', messages: [{ role: 'user', content: 'Hello' }] };

describeWithPrograms('envoy')('Envoy with a JWT', () => {
  let keyPair, toolcap, mcpServer, llmServer, mcpGateway, llmGateway, executedTools;

  const signToken = (claims, privateKey = keyPair.privateKey) =>
    new SignJWT({ iss: 'https://issuer.example', aud: 'https://tools.example', exp: 2 ** 32, ...claims })
      .setProtectedHeader({ alg: 'ES256' })
      .sign(privateKey);

  beforeAll(async () => {
    keyPair = await generateKeyPair('ES256');
    const jwksPath = writeTempFile('jwks', JSON.stringify({ keys: [await exportJWK(keyPair.publicKey)] }));
    toolcap = await startToolcap({ rules: readDocPage('deploy/envoy/jwt-rules.yaml') });
    mcpServer = await startMcpServer(['send'], (name) => executedTools.push(name));
    llmServer = await startLlmUpstream();
    const replacements = { ...LONG_ENVOY_TIMEOUT, 'jwks.json': jwksPath };
    const startExample = (name, upstream) =>
      startGateway(createEnvoyExample(`deploy/envoy/${name}`), toolcap, upstream.port, replacements);
    mcpGateway = await startExample('jwt.yaml', mcpServer);
    llmGateway = await startExample('token-budget.yaml', llmServer);
  });

  beforeEach(() => {
    executedTools = [];
    llmServer.resetScript();
  });

  afterAll(async () => {
    mcpServer?.close();
    llmServer?.close();
    await Promise.all([mcpGateway, llmGateway, toolcap].map((server) => server?.stop()));
  });

  test('ext_authz gives each subject its own allowance, whatever caller the client names', async () => {
    const connectAs = async (sub, headers = {}) =>
      connectMcpClient(mcpGateway.port, { authorization: `Bearer ${await signToken({ sub })}`, ...headers });
    const clients = [await connectAs('ann', { 'x-toolcap-caller': 'bob' }), await connectAs('bob')];
    try {
      const [ann, bob] = clients;
      for (let index = 0; index < 20; index++) await ann.callTool({ name: 'send' });
      await expect(ann.callTool({ name: 'send' })).rejects.toThrow(/over the limit .*tool-calls/);
      expect((await bob.callTool({ name: 'send' })).content).toEqual([{ type: 'text', text: 'done' }]);
      expect(executedTools).toHaveLength(21);
      expect(await readDecision({ caller: 'bob', tool: 'send' })).toMatchObject({ remaining: 19 });
    } finally {
      await Promise.all(clients.map((client) => client.close()));
    }
  });

  test.each([
    ['no token', () => undefined],
    ['no subject', () => signToken({})],
    ['an empty subject', () => signToken({ sub: '' })],
    ['an expired token', () => signToken({ sub: 'cy', exp: 1 })],
    ['another audience', () => signToken({ sub: 'cy', aud: 'https://other.example' })],
    ['another key', async () => signToken({ sub: 'cy' }, (await generateKeyPair('ES256')).privateKey)],
  ])('neither example proxies a request with %s', async (_, createToken) => {
    const token = await createToken();
    const headers = { 'mcp-name': 'send', ...(token && { authorization: `Bearer ${token}` }) };
    for (const [{ port }, path] of [
      [mcpGateway, '/mcp'],
      [llmGateway, '/v1/chat/completions'],
    ]) {
      expect([401, 403]).toContain((await sendRequest(port, path, { json: CHAT_REQUEST, headers })).status);
    }
    expect(llmServer.requests).toEqual([]);
  });

  async function readDecision(call) {
    const json = { ...call, dryRun: true };
    return (await sendRequest(toolcap.http.split(':')[1], '/v1/should-allow', { json })).body;
  }

  async function sendChatRequest(sub, options = {}) {
    const baseURL = `http://127.0.0.1:${llmGateway.port}/v1`;
    const client = new OpenAI({ baseURL, apiKey: await signToken({ sub }), maxRetries: 0 });
    return client.chat.completions.create({ ...CHAT_REQUEST, ...options });
  }

  /** Envoy reports the usage after the response has ended. */
  const waitForTokenUsage = (caller, tokenCount) =>
    waitUntil(async () => {
      const { remaining } = await readDecision({ caller, tool: 'chat', attributes: { api: 'llm' }, cost: 0 });
      expect(DAILY_TOKEN_LIMIT - remaining).toBe(tokenCount);
      return true;
    }, 10_000);

  test('RLS charges the usage of each response, and refuses the subject whose budget is spent', async () => {
    const { usage } = await sendChatRequest('dee');
    await waitForTokenUsage('dee', usage.total_tokens);
    expect(llmServer.requests[0].headers).not.toHaveProperty('accept-encoding');

    llmServer.respond = (response) =>
      llmServer.sendReply(response, { json: { usage: { total_tokens: 1_234_567 } } });
    await sendChatRequest('dee');
    await waitForTokenUsage('dee', DAILY_TOKEN_LIMIT);
    await expect(sendChatRequest('dee')).rejects.toMatchObject({ status: 429 });
    expect(llmServer.requests).toHaveLength(2);
    await sendChatRequest('eve');
  });

  test('RLS charges the usage of a stream, or the default if the stream reports none', async () => {
    let usage;
    const stream = await sendChatRequest('fay', { stream: true, stream_options: { include_usage: true } });
    for await (const chunk of stream) usage = chunk.usage;
    await waitForTokenUsage('fay', usage.total_tokens);

    for await (const chunk of await sendChatRequest('gus', { stream: true }))
      expect(chunk.usage).toBeUndefined();
    await waitForTokenUsage('gus', DEFAULT_TOKEN_CHARGE);
  });

  test('RLS charges the default for a request that its client aborts, before or during the response', async () => {
    llmServer.respond = (response, { events }) =>
      response.writeHead(200, { 'content-type': 'text/event-stream' }).write(formatLlmEvent(events[0]));
    (await sendChatRequest('hal', { stream: true })).controller.abort();
    await waitForTokenUsage('hal', DEFAULT_TOKEN_CHARGE);

    const controller = new AbortController();
    llmServer.respond = () => controller.abort();
    const request = fetch(`http://127.0.0.1:${llmGateway.port}/v1/chat/completions`, {
      method: 'POST',
      headers: { authorization: `Bearer ${await signToken({ sub: 'ida' })}` },
      signal: controller.signal,
    });
    await expect(request).rejects.toMatchObject({ name: 'AbortError' });
    await waitForTokenUsage('ida', DEFAULT_TOKEN_CHARGE);
  });

  test('RLS does not charge an error response', async () => {
    llmServer.respond = (response) => response.writeHead(500).end();
    await expect(sendChatRequest('jo')).rejects.toMatchObject({ status: 500 });
    llmServer.resetScript();
    await waitForTokenUsage('jo', (await sendChatRequest('jo')).usage.total_tokens);
  });
});
