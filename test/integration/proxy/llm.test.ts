import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import Anthropic from '@anthropic-ai/sdk';
import { Redis } from 'ioredis';
import OpenAI from 'openai';
import { readCodeBlocks } from '../../support/docs';
import { sendRequest } from '../../support/http-api';
import { parseJsonLines } from '../../support/json-lines';
import { formatLlmEvent, startLlmUpstream } from '../../support/llm-upstream';
import { dumpRedis, openProxyStream, sendToProxy } from '../../support/proxy';
import { startRedis } from '../../support/redis';
import { createTempDirectory } from '../../support/temp-resources';
import { startToolcap } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';

const env = {
  TOOLCAP_ADMIN_TOKEN: 'admin-token',
  OPENAI_API_KEY: 'sk-openai-secret',
  ANTHROPIC_API_KEY: 'sk-ant-secret',
};
const PROMPT = 'confidential prompt';
const [CHAT, RESPONSES, MESSAGES] = ['/v1/chat/completions', '/v1/responses', '/anthropic/v1/messages'];
const EVENT_STREAM_HEADERS = { 'content-type': 'text/event-stream' };
const BUDGET_MICROS = 10_000;
const chatBody = { model: 'my-model', max_tokens: 100, messages: [{ role: 'user', content: PROMPT }] };
const streamBody = { ...chatBody, stream: true };
const responseBody = { model: 'my-model', input: PROMPT };

let redis, upstream, toolcap, replica, rules, logPath, user;
let userCount = 0;

const callAdmin = async (path, json, server = toolcap) => {
  const headers = { authorization: 'Bearer admin-token' };
  return (await sendRequest(Number(server.http.split(':')[1]), `/v1/admin/${path}`, { json, headers })).body;
};

async function createUser(attributes = {}, server = toolcap) {
  const caller = `user-${++userCount}`;
  const { key: apiKey } = await callAdmin('create-key', { caller, attributes }, server);
  const createClients = ({ proxy }) => ({
    openai: new OpenAI({ apiKey, baseURL: `http://${proxy}/v1`, maxRetries: 0 }),
    anthropic: new Anthropic({ apiKey, baseURL: `http://${proxy}/anthropic`, maxRetries: 0 }),
  });
  return {
    caller,
    apiKey,
    headers: { authorization: `Bearer ${apiKey}` },
    createClients,
    ...createClients(server),
  };
}

beforeAll(async () => {
  [redis, upstream] = await Promise.all([startRedis(), startLlmUpstream()]);
  const defineBudget = (name, counts, limit, match = undefined) => ({
    name,
    counts,
    limit,
    match,
    algorithm: 'sliding_log',
    window: '1d',
  });
  rules = {
    attributes: ['plan'],
    proxy: {
      identity: { api_keys: true },
      routes: [
        { path: '/v1', protocol: 'openai', upstream: `${upstream.url}/v1`, api_key_env: 'OPENAI_API_KEY' },
        {
          path: '/anthropic',
          protocol: 'anthropic',
          upstream: upstream.url,
          api_key_env: 'ANTHROPIC_API_KEY',
        },
        {
          path: '/small',
          protocol: 'openai',
          upstream: `${upstream.url}/v1`,
          timeout: '1s',
          max_reserved_output_tokens: 7,
        },
      ],
      prices: { 'my-model': { input: 1.5, output: 4 } },
    },
    rules: [
      { ...defineBudget('dollars', 'usd_micros', '$100'), unless: { plan: 'unpriced' } },
      defineBudget('input', 'input_tokens', 1e9),
      defineBudget('output', 'output_tokens', 1e9),
      defineBudget('budget', 'usd_micros', BUDGET_MICROS, { plan: 'budget' }),
      { name: 'slots', algorithm: 'concurrency', limit: 1000, window: '1m' },
      { name: 'paced', match: { plan: 'paced' }, algorithm: 'sliding_log', limit: 1, window: '1s' },
      {
        name: 'denied',
        match: { tool: ['gpt-4-turbo', 'claude-opus-4-0', 'gpt-4o-2024-05-13'] },
        limit: 0,
        window: '1h',
      },
    ],
  };
  logPath = join(createTempDirectory(), 'decisions.jsonl');
  [toolcap, replica] = await Promise.all(
    [['--decision-log', logPath], []].map((args) => startToolcap({ rules, redis: redis.url, env, args })),
  );
});
afterAll(async () => {
  await Promise.all([toolcap?.stop(), replica?.stop()]);
  upstream?.close();
  await redis?.stop();
});
beforeEach(async () => {
  upstream.resetScript();
  user = await createUser();
});

const postJson = (path, json, { headers } = user) => sendToProxy(toolcap, path, { json, headers });
const openStream = (path, json = streamBody, server = toolcap) =>
  openProxyStream(server, path, { json, headers: user.headers });

async function getUsage({ headers } = user) {
  const { usages } = (await sendToProxy(toolcap, '/toolcap/usage', { headers })).body;
  return Object.fromEntries(usages.map(({ rule, used }) => [rule, used]));
}

async function waitForSettlement() {
  await waitUntil(async () => !(await getUsage()).slots);
  return getUsage();
}

function sumUpstreamUsage() {
  const total = { input: 0, output: 0, dollars: 0 };
  for (const { inputTokens, outputTokens } of upstream.requests) {
    total.input += inputTokens;
    total.output += outputTokens;
    total.dollars += Math.ceil(1.5 * inputTokens + 4 * outputTokens);
  }
  return total;
}

async function collectChunks(stream) {
  const chunks = [];
  for await (const chunk of await stream) chunks.push(chunk);
  return chunks;
}

const scriptPartialStream = (eventCount, onWritten = undefined) => {
  upstream.respond = (response, { events }) => {
    response.writeHead(200, EVENT_STREAM_HEADERS);
    response.write(events.slice(0, eventCount).map(formatLlmEvent).join(''), () => onWritten?.(response));
  };
};

test.each([
  [
    'a chat completion',
    async ({ openai }) => (await openai.chat.completions.create(chatBody)).choices[0].message.content,
  ],
  ['a chat stream', ({ openai }) => openai.chat.completions.stream(chatBody).finalContent()],
  [
    'a completion',
    async ({ openai }) =>
      (await openai.completions.create({ model: 'my-model', prompt: PROMPT })).choices[0].text,
  ],
  [
    'a completion stream',
    async ({ openai }) => {
      const chunks = await collectChunks(
        openai.completions.create({ model: 'my-model', prompt: PROMPT, stream: true }),
      );
      return chunks.map(({ choices }) => choices[0].text).join('');
    },
  ],
  ['a response', async ({ openai }) => (await openai.responses.create(responseBody)).output_text],
  [
    'a response stream',
    async ({ openai }) =>
      (await openai.responses.stream(responseBody).finalResponse()).output[0].content[0].text,
  ],
  ['a message', async ({ anthropic }) => (await anthropic.beta.messages.create(chatBody)).content[0].text],
  ['a message stream', ({ anthropic }) => anthropic.messages.stream(chatBody).finalText()],
])('settles the reported usage of %s', async (_, generateText) => {
  expect(await generateText(user)).toBe(' ab'.repeat(20));
  expect(await getUsage()).toMatchObject(sumUpstreamUsage());
  const [{ headers, url }] = upstream.requests;
  expect([headers.authorization, headers['x-api-key']]).toEqual(
    url.includes('messages') ? [undefined, 'sk-ant-secret'] : ['Bearer sk-openai-secret', undefined],
  );
});

test('settles embeddings from the end of a long response', async () => {
  expect((await user.openai.embeddings.create(responseBody)).data[0].embedding).toHaveLength(16_384);
  expect(await getUsage()).toMatchObject(sumUpstreamUsage());
});

test('relays the usage chunk only on request, and preserves large integers', async () => {
  for (const includeUsage of [true, false]) {
    const options = JSON.stringify({ ...streamBody, stream_options: { include_usage: includeUsage } }).slice(
      1,
    );
    const { body } = await sendToProxy(toolcap, CHAT, {
      body: `{"seed":9007199254740993,${options}`,
      headers: user.headers,
    });
    expect(body.includes('"prompt_tokens"')).toBe(includeUsage);
    expect(upstream.requests.at(-1).bodyText).toContain('"seed":9007199254740993');
  }
  expect(await getUsage()).toMatchObject(sumUpstreamUsage());
});

// The expected costs are constants derived from the providers' list prices.
test.each([
  [
    'cached input',
    CHAT,
    'gpt-4o',
    { usage: { prompt_tokens: 1000, completion_tokens: 10, prompt_tokens_details: { cached_tokens: 401 } } },
    2099,
  ],
  [
    'the reported service tier',
    CHAT,
    'gpt-4o',
    { service_tier: 'priority', usage: { prompt_tokens: 1000, completion_tokens: 10 } },
    4420,
  ],
  [
    'a long context',
    MESSAGES,
    'claude-sonnet-4-5',
    { usage: { input_tokens: 200_001, output_tokens: 2 } },
    1_200_051,
  ],
  [
    'a web search',
    RESPONSES,
    'gpt-4o',
    { output: [{ type: 'web_search_call' }], usage: { input_tokens: 4, output_tokens: 1 } },
    10_020,
  ],
  [
    'cache writes, a search and a compaction',
    MESSAGES,
    'claude-sonnet-4-5',
    {
      usage: {
        input_tokens: 10,
        output_tokens: 10,
        cache_read_input_tokens: 1000,
        cache_creation_input_tokens: 300,
        cache_creation: { ephemeral_1h_input_tokens: 100 },
        server_tool_use: { web_search_requests: 1 },
        iterations: [{ type: 'compaction', input_tokens: 100, output_tokens: 10 }],
      },
    },
    30 + 150 + 300 + 750 + 600 + 10_000 + 450,
  ],
])('prices %s', async (_, path, model, json, expectedMicros) => {
  upstream.respond = (response) => upstream.sendReply(response, { json });
  expect((await postJson(path, { ...chatBody, model })).status).toBe(200);
  expect((await getUsage()).dollars).toBe(expectedMicros);
});

test('keeps 200 parallel streams on two replicas within a budget, and settles them exactly', async () => {
  user = await createUser({ plan: 'budget' });
  const clients = [toolcap, replica].map(user.createClients);
  upstream.respond = (response, reply) => setTimeout(() => upstream.sendReply(response, reply), 20);
  const body = { ...streamBody, max_tokens: 25 };
  const results = await Promise.allSettled(
    Array.from({ length: 200 }, (_, index) => {
      const { openai, anthropic } = clients[index % 2];
      return collectChunks((index % 4 < 2 ? openai.chat.completions : anthropic.messages).create(body));
    }),
  );
  const errors = results.filter(({ status }) => status === 'rejected').map(({ reason }) => reason);
  expect(new Set(errors.map(({ constructor }) => constructor))).toEqual(
    new Set([OpenAI.RateLimitError, Anthropic.RateLimitError]),
  );
  expect(errors.map(({ headers }) => headers.get('x-should-retry'))).not.toContain('true');
  expect(upstream.requests).toHaveLength(200 - errors.length);
  const { input, output, dollars } = sumUpstreamUsage();
  expect(dollars).toBeGreaterThan(BUDGET_MICROS / 4);
  expect(dollars).toBeLessThanOrEqual(BUDGET_MICROS);
  expect(await getUsage()).toMatchObject({ input, output, dollars, budget: dollars });

  const listSpend = () => callAdmin('list-spend', { caller: user.caller });
  const totals = {
    requestCount: upstream.requests.length,
    inputTokens: input,
    outputTokens: output,
    usdMicros: dollars,
  };
  await waitUntil(async () => (await listSpend()).entries[0]?.requestCount >= totals.requestCount);
  expect((await listSpend()).entries).toEqual([
    { caller: user.caller, model: 'my-model', date: '', ...totals },
  ]);
});

test('makes the SDKs retry after a short delay', async () => {
  const { openai, anthropic } = await createUser({ plan: 'paced' });
  await openai.chat.completions.create(chatBody);
  await anthropic.messages.create(chatBody, { maxRetries: 1 });
  await openai.chat.completions.create(chatBody, { maxRetries: 1 });
  expect(upstream.requests).toHaveLength(3);
});

const buildToolAddition = (type) => ({
  type: 'tool_addition',
  tool: { type: 'tool_definition', definition: { type } },
});
const buildSystemMessage = (block) => ({ messages: [{ role: 'system', content: [block] }] });

test.each([
  ['/v1/batches', {}, 403, 'not metered'],
  ['/anthropic/v1/messages/batches', {}, 403, 'not metered'],
  ['/v1/Chat/completions', {}, 403, 'not metered'],
  ['/v1/chat/%63ompletions', {}, 403, 'not metered'],
  [`${CHAT}/`, {}, 403, 'not metered'],
  [`${CHAT}?model=o1`, {}, 400, 'query'],
  [RESPONSES, { background: true }, 403, 'background'],
  [RESPONSES, { conversation: 'conv_1' }, 403, 'conversation'],
  [MESSAGES, { fallbacks: 'default' }, 403, 'fallbacks'],
  [MESSAGES, buildSystemMessage(buildToolAddition('advisor_20260301')), 403, 'advisor'],
  [MESSAGES, buildSystemMessage(buildToolAddition('code_execution_20260521')), 403, 'code_execution'],
  [
    MESSAGES,
    buildSystemMessage({ type: 'compaction', tool_changes: [buildToolAddition('advisor_20260301')] }),
    403,
    'advisor',
  ],
  [
    RESPONSES,
    { tools: [{ type: 'code_interpreter', container: 'cntr_1' }] },
    403,
    'container is not metered',
  ],
  [
    RESPONSES,
    { tools: [{ type: 'shell', environment: { type: 'container_reference' } }] },
    403,
    'container is not metered',
  ],
  [CHAT, { model: 'unknown' }, 403, 'has no price'],
  [CHAT, { service_tier: 'priority' }, 403, 'service_tier'],
  [CHAT, { modalities: ['audio'] }, 403, 'audio output'],
  [RESPONSES, { tools: [{ type: 'web_search' }] }, 403, 'web search'],
  [
    RESPONSES,
    { input: [{ type: 'additional_tools', tools: [{ type: 'image_generation' }] }] },
    403,
    'image_generation',
  ],
  [CHAT, { Model: 'o1' }, 400, 'spelling'],
  [CHAT, { stream_options: { Include_Usage: false } }, 400, 'spelling'],
  [CHAT, { stream: 'true' }, 400, 'stream'],
  [CHAT, { n: '8' }, 400, 'n must'],
  [CHAT, { max_tokens: -1 }, 400, 'max_tokens'],
  [CHAT, { model: 'gpt-4-turbo ' }, 400, 'model'],
  [CHAT, { model: 'GPT-4-Turbo' }, 429, 'denied'],
  [CHAT, { model: 'gpt-4-turbo-2024-04-09' }, 429, 'denied'],
  [CHAT, { model: 'GPT-4o-2024-05-13' }, 429, 'denied'],
  [MESSAGES, { model: 'claude-opus-4-20250514' }, 429, 'denied'],
])('does not forward %s with %j', async (path, fields, expectedStatus, expectedText) => {
  const { status, body } = await postJson(path, { ...chatBody, ...fields });
  expect([status, body.error.message]).toEqual([expectedStatus, expect.stringContaining(expectedText)]);
  expect(upstream.requests).toEqual([]);
});

test('counts the tokens of an unpriced model if no rule counts dollars', async () => {
  user = await createUser({ plan: 'unpriced' });
  await user.openai.chat.completions.create({ ...chatBody, model: 'unknown' });
  expect((await getUsage()).output).toBe(20);
});

test('lists models and counts tokens without a charge', async () => {
  await user.openai.models.list();
  await user.anthropic.models.list();
  await user.anthropic.messages.countTokens(chatBody);
  await user.openai.responses.inputTokens.count(responseBody);
  expect(upstream.requests).toHaveLength(4);
  expect((await getUsage()).input).toBe(0);
});

test('restricts a stored response to its caller, on every replica', async () => {
  const { id, output } = await user.openai.responses.stream(responseBody).finalResponse();
  const listAccesses = ({ responses }) => [
    responses.retrieve(id),
    responses.inputItems.list(id),
    responses.delete(id),
    responses.create({ ...responseBody, previous_response_id: id }),
    responses.create({ ...responseBody, input: [{ id: output[0].id }] }),
    responses.inputTokens.count({ previous_response_id: id }),
  ];
  const results = await Promise.allSettled(listAccesses((await createUser()).openai));
  expect(results.map(({ reason }) => reason?.status)).toEqual(Array(6).fill(404));
  expect(upstream.requests).toHaveLength(1);
  await Promise.all(listAccesses(user.createClients(replica).openai));
  expect(upstream.requests).toHaveLength(7);
});

test.each([
  ['an error status', CHAT, (response) => response.writeHead(500).end('{}')],
  ['a reset', CHAT, (response) => response.destroy()],
  ['invalid HTTP', CHAT, (response) => response.socket.end('garbage\r\n\r\n')],
  ['a timeout', '/small/chat/completions', () => undefined],
  [
    'an error event',
    MESSAGES,
    (response, { events }) =>
      upstream.sendReply(response, {
        events: [events[0], { type: 'error', error: { type: 'overloaded_error' } }],
      }),
  ],
])('refunds the tokens after %s', async (_, path, respond) => {
  upstream.respond = respond;
  await postJson(path, streamBody);
  expect(upstream.requests).toHaveLength(1);
  expect(await getUsage()).toMatchObject({ input: 0, output: 0, dollars: 0, slots: 0 });
});

test.each([
  [CHAT, { n: 3 }, 300, {}],
  [CHAT, { max_tokens: null, stream: true }, 4096, EVENT_STREAM_HEADERS],
  ['/v1/completions', { prompt: ['a', 'b'], best_of: 2 }, 400, {}],
  ['/small/chat/completions', {}, 7, {}],
])(
  'charges the reservation of %s with %j if the response has no usage',
  async (path, fields, output, headers) => {
    upstream.respond = (response) => response.writeHead(200, headers).end('data: {"usage":{ garbage');
    await postJson(path, { ...chatBody, ...fields });
    const usage = await getUsage();
    expect(usage.output).toBe(output);
    expect(usage.input).toBeGreaterThan(upstream.requests[0].inputTokens);
  },
);

test.each([
  [CHAT, 5],
  [MESSAGES, 7],
  [RESPONSES, 8],
])(
  'charges an abandoned stream of %s for its output, and closes the upstream request',
  async (path, eventCount) => {
    scriptPartialStream(eventCount);
    const stream = await openStream(path);
    await once(stream, 'data');
    const upstreamClosed = once(upstream.requests[0].response, 'close');
    stream.destroy();
    await upstreamClosed;
    const { input, output } = await waitForSettlement();
    expect(output).toBe(5);
    expect(input).toBeGreaterThanOrEqual(upstream.requests[0].inputTokens);
  },
);

test('charges the output before a reset, and fails the stream', async () => {
  scriptPartialStream(7, (response) => response.socket.end());
  await expect(user.anthropic.messages.stream(chatBody).finalText()).rejects.toThrow();
  expect(await waitForSettlement()).toMatchObject({ input: upstream.requests[0].inputTokens, output: 5 });
});

test('disconnects a client that does not read, with bounded buffering', async () => {
  let sentByteCount = 0;
  const event = formatLlmEvent({ choices: [{ delta: { content: 'a'.repeat(65_536) } }] });
  upstream.respond = (response) => {
    const writeEvent = () =>
      response.write(event, (error) => error ?? ((sentByteCount += event.length), writeEvent()));
    response.writeHead(200, EVENT_STREAM_HEADERS);
    writeEvent();
  };
  const stream = await openStream('/small/chat/completions');
  expect((await waitForSettlement()).output).toBeGreaterThan(16_000);
  expect(sentByteCount).toBeLessThan(64 * 1024 * 1024);
  stream.destroy();
});

test('runs the documented example on the embedded store', async () => {
  const documentedRules = readCodeBlocks('docs/llm.md', 'yaml')[0].replaceAll(
    /https:\/\/api\.\w+\.com/g,
    upstream.url,
  );
  const server = await startToolcap({ rules: documentedRules, env });
  try {
    const { openai, anthropic } = await createUser({}, server);
    await openai.responses.retrieve((await openai.responses.create({ ...responseBody, model: 'gpt-4o' })).id);
    await anthropic.messages.create({ ...chatBody, model: 'claude-haiku-4-5' });
    await waitUntil(async () => (await callAdmin('list-spend', {}, server)).entries.length === 2);
    const { entries, nextPageToken } = await callAdmin('list-spend', { pageSize: 1 }, server);
    expect(entries).toMatchObject([{ model: 'gpt-4o', usdMicros: 215 }]);
    const lastPage = await callAdmin('list-spend', { pageToken: nextPageToken }, server);
    expect(lastPage).toMatchObject({
      entries: [{ model: 'claude-haiku-4-5', usdMicros: 113 }],
      nextPageToken: '',
    });
  } finally {
    await server.stop();
  }
});

test('logs and exports each settlement, without a key or a prompt', async () => {
  await user.openai.chat.completions.create({ ...chatBody, model: 'o4-mini', max_tokens: 17 });
  const amounts = { input_tokens: 13, output_tokens: 17, tokens: 30, usd_micros: 90 };
  const readLog = () => readFileSync(logPath, 'utf8');
  await waitUntil(() => readLog().includes('"output_tokens":17,"tokens":30'));
  expect(parseJsonLines(readLog()).at(-1)).toMatchObject({ event: 'settle', amounts });
  expect(await toolcap.getMetric('toolcap_proxy_spend_usd_total{route="/v1",model="o4-mini"}')).toBe(0.00009);
  expect(
    await toolcap.getMetric('toolcap_proxy_tokens_total{route="/v1",model="o4-mini",direction="output"}'),
  ).toBe(17);
  const metrics = await toolcap.scrapeMetrics();
  expect(metrics).not.toMatch(/^toolcap_proxy_open_streams\S* [^0]/m);
  const allOutput = [readLog(), toolcap.output.stderr, metrics, await dumpRedis(redis)].join();
  for (const secret of [PROMPT, user.apiKey, env.OPENAI_API_KEY, env.ANTHROPIC_API_KEY]) {
    expect(allOutput.includes(secret)).toBe(false);
  }
});

test('settles an open stream at shutdown, and stores its spend in the documented format', async () => {
  scriptPartialStream(7);
  const stream = await openStream(MESSAGES, streamBody, replica);
  const [exitCode] = await Promise.all([replica.stop(), expect(text(stream)).rejects.toThrow()]);
  expect(exitCode).toBe(0);
  expect(await getUsage()).toMatchObject({ input: 13, output: 5, dollars: 40, slots: 0 });
  const client = new Redis(redis.url);
  const [spendKey] = await client.keys('*t:spend');
  const values = await client.hvals(spendKey).finally(() => client.disconnect());
  const expectedJson = String.raw`\[\[1,13,5,40\],"[\w-]{8}",\[\d{5},"${user.caller}","my-model"\]\]$`;
  expect(values).toContainEqual(expect.stringMatching(expectedJson));
});
