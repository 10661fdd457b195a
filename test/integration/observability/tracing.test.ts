import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { credentials, makeGenericClientConstructor, Metadata } from '@grpc/grpc-js';
import { createClient } from '../../../clients/typescript';
import { envoyService } from '../../../server/api/envoy/service';
import { createGrpcClient } from '../../support/grpc';
import { sendRequest, startHttpServer } from '../../support/http-api';
import { parseJsonLines } from '../../support/json-lines';
import { startLlmUpstream } from '../../support/llm-upstream';
import { createTraceContext, startOtlpReceiver } from '../../support/otlp-receiver';
import { buildToolCall, sendToProxy, startScriptedUpstream } from '../../support/proxy';
import { connectStdioClient, TICKETS_SERVER_COMMAND } from '../../support/stdio-mcp';
import { createTempDirectory, writeTempFile } from '../../support/temp-resources';
import { runToolcap, startToolcap, writeRulesFile } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';

const SECRET = 'confidential';
const CALL = { caller: `${SECRET}-caller`, tool: 'search' };
const RULES = [
  { name: 'calls', limit: 1e6, window: '1h' },
  { name: 'no-deletes', match: { tool: 'delete_ticket' }, limit: 0, window: '1h' },
  { name: 'slots', match: { tool: 'create_ticket' }, algorithm: 'concurrency', limit: 5, window: '1h' },
  { name: 'trial', match: { tool: 'set_title' }, limit: 0, window: '1h', shadow: true },
];

let receiver, mcpUpstream, llmUpstream, toolcap, logPath;

const sendHttp = (path, json, headers, server = toolcap) =>
  sendRequest(Number(server.http.split(':')[1]), path, { json, headers });
const waitForSpans = (context, spanCount = 1) =>
  waitUntil(() => receiver.findSpans(context).length >= spanCount && receiver.findSpans(context));
const indexByName = (spans) => Object.fromEntries(spans.map((span) => [span.name, span]));
const waitForLogLine = ({ traceId }) =>
  waitUntil(() => parseJsonLines(readFileSync(logPath, 'utf8')).find((line) => line.traceId === traceId));

beforeAll(async () => {
  [receiver, mcpUpstream, llmUpstream] = await Promise.all([
    startOtlpReceiver(),
    startScriptedUpstream(),
    startLlmUpstream(),
  ]);
  logPath = join(createTempDirectory(), 'decisions.jsonl');
  const routes = [
    { path: '/mcp', protocol: 'mcp', upstream: mcpUpstream.url },
    { path: '/v1', protocol: 'openai', upstream: `${llmUpstream.url}/v1`, api_key_env: 'UPSTREAM_KEY' },
  ];
  toolcap = await startToolcap({
    rules: { proxy: { identity: { header: 'X-User' }, routes }, rules: RULES },
    args: ['--decision-log', logPath],
    env: {
      UPSTREAM_KEY: `${SECRET}-key`,
      OTEL_EXPORTER_OTLP_ENDPOINT: receiver.httpUrl,
      OTEL_EXPORTER_OTLP_HEADERS: 'authorization=Bearer%20otlp',
      OTEL_SERVICE_NAME: 'edge-limiter',
      OTEL_RESOURCE_ATTRIBUTES: 'deployment.environment.name=test',
      OTEL_BSP_SCHEDULE_DELAY: '10',
    },
  });
});
afterEach(() => expect(Buffer.concat(receiver.bodies).includes(SECRET)).toBe(false));
afterAll(async () => {
  await toolcap?.stop();
  for (const server of [receiver, mcpUpstream, llmUpstream]) server.close();
});

async function callUnary(method, request, traceparent) {
  const client = createGrpcClient(toolcap.grpc);
  client.metadata.set('traceparent', traceparent);
  return client.callMethod(method, request).finally(client.close);
}

function callEnvoy({ caller, tool }, traceparent) {
  const client = new (makeGenericClientConstructor(envoyService, 'rls'))(
    toolcap.grpc,
    credentials.createInsecure(),
  );
  const entries = Object.entries({ caller, tool }).map(([key, value]) => ({ key, value }));
  const metadata = Metadata.fromHttp2Headers({ traceparent });
  return new Promise((resolve) =>
    client.ShouldRateLimit({ domain: 'd', descriptors: [{ entries }] }, metadata, resolve),
  ).finally(() => client.close());
}

test.each([
  ['unary gRPC', (call, traceparent) => callUnary('ShouldAllow', call, traceparent)],
  ['a gRPC batch', (call, traceparent) => callUnary('ShouldAllowBatch', { requests: [call] }, traceparent)],
  ['RLS', callEnvoy],
  ['HTTP', (call, traceparent) => sendHttp('/v1/should-allow', call, { traceparent })],
  [
    'an HTTP batch',
    (call, traceparent) => sendHttp('/v1/should-allow-batch', { requests: [call] }, { traceparent }),
  ],
  [
    'the field, which overrides the header',
    (call, traceparent) =>
      sendHttp(
        '/v1/should-allow',
        { ...call, traceparent },
        { traceparent: createTraceContext().traceparent },
      ),
  ],
  [
    'forward-auth',
    ({ caller, tool }, traceparent) =>
      sendHttp('/v1/forward-auth', undefined, {
        'x-toolcap-caller': caller,
        'x-toolcap-tool': tool,
        traceparent,
      }),
  ],
])("a decision through %s has a span under the caller's, and its trace id is logged", async (_, sendCall) => {
  const context = createTraceContext();
  await sendCall({ ...CALL, tool: 'delete_ticket', arguments: `{"a":"${SECRET}"}` }, context.traceparent);
  const spans = await waitForSpans(context);
  expect(spans).toMatchObject([{ name: 'toolcap.decide', parentSpanId: context.spanId, isError: false }]);
  expect(spans[0].attributes).toEqual({
    'toolcap.tool': 'delete_ticket',
    'toolcap.outcome': 'refused',
    'toolcap.reason': 'REASON_NEVER_FITS',
    'toolcap.rule': 'no-deletes',
    'toolcap.remaining': 0,
  });
  expect(await waitForLogLine(context)).toMatchObject({ allowed: false, rule: 'no-deletes' });
});

test('each call and settlement on a stream has its own parent and sampling decision', async () => {
  const client = createClient({ address: toolcap.grpc, timeoutMs: 10_000 });
  const [unsampled, ...contexts] = ['00', '01', '01'].map(createTraceContext);
  await Promise.all(
    [unsampled, ...contexts].map(async ({ traceparent }) => {
      const { receipt } = await client.shouldAllow({ ...CALL, reserve: true, traceparent });
      await client.settle({ receipt, traceparent });
    }),
  ).finally(() => client.close());
  for (const context of contexts) {
    expect(await waitForSpans(context, 2)).toMatchObject([
      { name: 'toolcap.decide', parentSpanId: context.spanId, attributes: { 'toolcap.outcome': 'allowed' } },
      { name: 'toolcap.settle', parentSpanId: context.spanId, attributes: { 'toolcap.outcome': 'applied' } },
    ]);
  }
  await waitForLogLine(unsampled);
  expect(receiver.findSpans(unsampled)).toEqual([]);
});

test('a malformed traceparent starts a new trace, which has the configured resource and headers', async () => {
  const { body } = await sendHttp('/v1/should-allow', { ...CALL, tool: 'set_title', traceparent: '"' });
  expect(body.allowed).toBe(true);
  const span = await waitUntil(() =>
    receiver.spans.find(({ attributes }) => attributes['toolcap.tool'] === 'set_title'),
  );
  expect(span).toMatchObject({
    parentSpanId: undefined,
    authorization: 'Bearer otlp',
    resource: { 'service.name': 'edge-limiter', 'deployment.environment.name': 'test' },
    attributes: { 'toolcap.shadow_refusals': ['trial'] },
  });
  expect(await waitForLogLine(span)).toMatchObject({ tool: 'set_title' });
  expect((await sendHttp('/v1/should-allow', { ...CALL, traceparent: 1 })).body.error.message).toBe(
    'traceparent must be a string',
  );
});

test("an invalid call's span is an error, without the message or the query of its tool", async () => {
  const context = createTraceContext();
  const call = { ...CALL, tool: `/search?q=${SECRET}`, amounts: { [SECRET]: -1 } };
  await sendHttp('/v1/should-allow', call, { traceparent: context.traceparent });
  await sendHttp('/v1/settle', { receipt: SECRET }, { traceparent: context.traceparent });
  expect(await waitForSpans(context, 2)).toMatchObject([
    { isError: true, attributes: { 'toolcap.tool': '/search', 'toolcap.outcome': 'invalid' } },
    { isError: false, attributes: { 'toolcap.outcome': 'not_applied' } },
  ]);
});

/** Expects the span `name` under `context`, around a decision and a settlement. Returns it. */
async function expectProxiedCall(context, name) {
  const spans = indexByName(await waitForSpans(context, 3));
  const { [name]: span, 'toolcap.decide': decision, 'toolcap.settle': settlement } = spans;
  expect(span).toMatchObject({
    parentSpanId: context.spanId,
    attributes: { 'toolcap.outcome': 'forwarded' },
  });
  expect([decision.parentSpanId, settlement.parentSpanId]).toEqual([span.spanId, span.spanId]);
  expect(Math.abs(span.startMs - Date.now())).toBeLessThan(60_000);
  return span;
}

describe('the proxy', () => {
  const postMessage = (json, headers) =>
    sendToProxy(toolcap, '/mcp', { json, headers: { 'x-user': CALL.caller, ...headers } });
  function buildTracedCall(id, tool, { traceparent }) {
    const message = buildToolCall(id, tool, { text: SECRET });
    return { ...message, params: { ...message.params, _meta: { traceparent } } };
  }

  test('passes its span and the tracestate to an LLM upstream', async () => {
    const context = createTraceContext();
    await sendToProxy(toolcap, '/v1/chat/completions', {
      json: { model: 'my-model', max_tokens: 9, messages: [{ role: 'user', content: SECRET }] },
      headers: { 'x-user': CALL.caller, traceparent: context.traceparent, tracestate: 'a=b' },
    });
    const { spanId, attributes } = await expectProxiedCall(context, 'POST /v1');
    expect(attributes).toMatchObject({
      'toolcap.tool': 'my-model',
      'toolcap.rule': 'calls',
      'http.response.status_code': 200,
    });
    expect(llmUpstream.requests.at(-1).headers).toMatchObject({
      traceparent: `00-${context.traceId}-${spanId}-01`,
      tracestate: 'a=b',
    });
  });

  test("prefers MCP's _meta.traceparent to the header", async () => {
    const context = createTraceContext();
    const message = buildTracedCall(1, 'create_ticket', context);
    await postMessage(message, { traceparent: createTraceContext().traceparent, tracestate: 'a=b' });
    const { spanId } = await expectProxiedCall(context, 'POST /mcp');
    const { headers, body } = mcpUpstream.requests.at(-1);
    expect([headers.traceparent, headers.tracestate]).toEqual([
      `00-${context.traceId}-${spanId}-01`,
      undefined,
    ]);
    expect(body).toBe(JSON.stringify(message));
  });

  test('keeps the parent of each call in an MCP batch', async () => {
    const contexts = [createTraceContext(), createTraceContext()];
    await postMessage(contexts.map((context, id) => buildTracedCall(id, 'search', context)));
    for (const context of contexts)
      expect(await waitForSpans(context)).toMatchObject([
        { name: 'toolcap.decide', parentSpanId: context.spanId },
      ]);
  });

  test('passes an unsampled trace upstream, and records refusals and failures', async () => {
    const [unsampled, refused, unauthenticated, failed] = ['00', '01', '01', '01'].map(createTraceContext);
    await postMessage(buildTracedCall(1, 'search', unsampled));
    expect(mcpUpstream.requests.at(-1).headers.traceparent).toMatch(
      new RegExp(`^00-${unsampled.traceId}-.{16}-00$`),
    );
    await postMessage(buildTracedCall(1, 'delete_ticket', refused));
    await sendToProxy(toolcap, '/mcp', { json: {}, headers: { traceparent: unauthenticated.traceparent } });
    mcpUpstream.respond = (response) => response.destroy();
    await postMessage(buildTracedCall(1, 'search', failed)).finally(mcpUpstream.resetScript);
    await waitForSpans(failed, 2);
    const spans = [refused, unauthenticated, failed].map(
      (context) => indexByName(receiver.findSpans(context))['POST /mcp'],
    );
    expect(spans).toMatchObject([
      { isError: false, attributes: { 'toolcap.outcome': 'refused', 'toolcap.rule': 'no-deletes' } },
      { isError: false, attributes: { 'toolcap.outcome': 'unauthenticated' } },
      {
        isError: true,
        attributes: { 'toolcap.outcome': 'upstream_error', 'http.response.status_code': 502 },
      },
    ]);
    expect(receiver.findSpans(unsampled)).toEqual([]);
  });
});

test.each([
  ['--rules', () => ['--rules', writeRulesFile({ rules: RULES }), '--redis', 'memory']],
  ['a server', () => ['--address', toolcap.grpc]],
])('toolcap mcp with %s exports its spans as JSON before it exits', async (_, buildArgs) => {
  const env = {
    OTEL_EXPORTER_OTLP_ENDPOINT: receiver.httpUrl,
    OTEL_EXPORTER_OTLP_PROTOCOL: 'http/json',
    OTEL_BSP_SCHEDULE_DELAY: '600000',
  };
  const client = await connectStdioClient(['mcp', ...buildArgs(), '--', ...TICKETS_SERVER_COMMAND], { env });
  const context = createTraceContext();
  await client.callTool({
    name: 'create_ticket',
    arguments: { text: SECRET },
    _meta: { traceparent: context.traceparent },
  });
  await client.close();
  const { attributes, resource } = await expectProxiedCall(context, 'tools/call');
  expect(attributes).toMatchObject({ 'toolcap.tool': 'create_ticket', 'toolcap.rule': 'slots' });
  expect(resource['service.name']).toBe('toolcap');
});

test('a decision log with trace ids is replayed without a warning about them', async () => {
  const { code, stdout, stderr } = await runToolcap(['simulate', toolcap.rulesPath, logPath]);
  expect({ code, output: stdout + stderr }).toEqual({
    code: 0,
    output: expect.not.stringContaining('traceId'),
  });
});

test('every worker flushes its spans at shutdown, over gRPC', async () => {
  const env = {
    OTEL_EXPORTER_OTLP_ENDPOINT: receiver.grpcUrl,
    OTEL_EXPORTER_OTLP_PROTOCOL: 'grpc',
    OTEL_BSP_SCHEDULE_DELAY: '600000',
  };
  const server = await startToolcap({ rules: { rules: RULES }, args: ['--workers', '2'], env });
  const context = createTraceContext();
  for (let i = 0; i < 8; i++)
    await sendHttp(
      '/v1/should-allow',
      CALL,
      { traceparent: context.traceparent, connection: 'close' },
      server,
    );
  expect(receiver.findSpans(context)).toEqual([]);
  expect(await server.stop()).toBe(0);
  const workerPids = receiver.findSpans(context).map(({ resource }) => resource['process.pid']);
  expect([workerPids.length, new Set(workerPids).size]).toEqual([8, 2]);
});

test('while the receiver stalls, calls are decided and only a bounded queue is kept', async () => {
  const stalledReceiver = await startHttpServer(() => undefined);
  const firstExport = once(stalledReceiver.server, 'request');
  const env = {
    OTEL_EXPORTER_OTLP_ENDPOINT: `http://127.0.0.1:${stalledReceiver.port}`,
    OTEL_EXPORTER_OTLP_TIMEOUT: '60000',
  };
  const server = await startToolcap({ rules: { rules: RULES }, env });
  for (let i = 0; i < 5; i++) {
    const { body } = await sendHttp(
      '/v1/should-allow-batch',
      { requests: Array(1000).fill(CALL) },
      {},
      server,
    );
    expect(body.results.filter(({ response }) => response.allowed)).toHaveLength(1000);
  }
  let laterExportCount = 0;
  const [, stalledResponse] = await firstExport;
  stalledReceiver.server.on('request', (request, response) => {
    laterExportCount++;
    request.resume().on('end', () => response.writeHead(400).end());
  });
  stalledResponse.end();
  expect(await server.stop()).toBe(0);
  stalledReceiver.close();
  expect(laterExportCount).toBe(2048 / 512);
  expect(server.output.stderr).toContain('spans were dropped because their export failed');
});

test('with an invalid variable, the server logs it and runs without loading the SDK', async () => {
  const reporterPath = writeTempFile(
    'report.js',
    "process.on('exit', () => console.log(Object.keys(require.cache).join()));",
  );
  const env = {
    OTEL_EXPORTER_OTLP_ENDPOINT: receiver.httpUrl,
    OTEL_TRACES_SAMPLER: 'sometimes',
    NODE_OPTIONS: `--require ${reporterPath}`,
  };
  const server = await startToolcap({ rules: { rules: RULES }, env });
  expect((await sendHttp('/v1/should-allow', CALL, {}, server)).body.allowed).toBe(true);
  await server.stop();
  expect(server.getLogs()).toContainEqual(
    expect.objectContaining({
      level: 'error',
      cause: expect.stringMatching(/^OTEL_TRACES_SAMPLER .*sometimes/),
    }),
  );
  expect(server.output.stdout).toContain('load-tracing.js');
  // prom-client loads @opentelemetry/api itself.
  expect(server.output.stdout.match(/@opentelemetry\/(?!api\/)[\w-]+/g)).toBeNull();
});
