// The RLS protocol: the fields that a real Envoy sends and decodes, and requests that it cannot send.
import { promisify } from 'node:util';
import { Client, credentials, status as grpcStatus } from '@grpc/grpc-js';
import { parse } from 'yaml';
import { envoyService } from '../../../server/api/envoy/service';
import { readDocPage } from '../../support/docs';
import { sendRequest, startHttpServer } from '../../support/http-api';
import { startRedis } from '../../support/redis';
import { startToolcap } from '../../support/toolcap';
import { describeWithPrograms } from '../programs';
import { createEnvoyExample, startGateway } from './examples';

const [OK, OVER_LIMIT] = [1, 2];
const MAX_UINT32 = 2 ** 32 - 1;
let redis, toolcap, client;

beforeAll(async () => {
  const rules = parse(readDocPage('deploy/envoy/rules.yaml'));
  rules.rules[1].unless.tool = ['search', 'chat'];
  rules.rules.push({ name: 'tokens', match: { tool: 'chat' }, limit: 1e12, window: '1w', postpaid: true });
  redis = await startRedis();
  toolcap = await startToolcap({ rules, redis: redis.url });
  client = new Client(toolcap.grpc, credentials.createInsecure());
});

afterAll(async () => {
  client?.close();
  await toolcap?.stop();
  await redis?.stop();
});

const { path, requestSerialize, responseDeserialize } = envoyService.ShouldRateLimit;
const sendBytes = (bytes) =>
  promisify(client.makeUnaryRequest).call(client, path, Buffer.from, responseDeserialize, bytes);
const sendDescriptors = (descriptors) => sendBytes(requestSerialize({ domain: 'tools', descriptors }));
const buildDescriptor = (caller, tool, hitsAddend = undefined) => ({
  entries: Object.entries({ remote_address: caller, tool }).map(([key, value]) => ({ key, value })),
  hitsAddend: hitsAddend && { value: hitsAddend },
});

describeWithPrograms('envoy')('Envoy', () => {
  let toolServer, gateway;

  beforeAll(async () => {
    toolServer = await startHttpServer((_, response) => response.end());
    const example = createEnvoyExample('test/system/gateways/envoy-protocol.yaml');
    gateway = await startGateway(example, toolcap, toolServer.port);
  });

  afterAll(async () => {
    toolServer?.close();
    await gateway?.stop();
  });

  const sendCall = (route, caller, tool, headers = {}) =>
    sendRequest(gateway.port, route, {
      headers: { 'x-caller': caller, 'x-tool': tool, 'x-request-hits': 1, ...headers },
    });

  test('decodes every field of an allowed and a refused response', async () => {
    expect(await sendCall('/request-hits', 'ann', 'send', { 'x-request-hits': 19 })).toMatchObject({
      status: 200,
      headers: {
        'x-ratelimit-limit': '20, 20;w=3600;name="writes"',
        'x-ratelimit-remaining': '1',
        'x-ratelimit-reset': '3600',
        ratelimit: '"writes";r=1;t=3600',
        'ratelimit-policy': '"writes";q=20;w=3600',
      },
    });
    const refusal = await sendCall('/descriptor-hits', 'ann', 'send', {
      'x-first-tool': 'search',
      'x-hits': 2,
    });
    expect(refusal).toMatchObject({
      status: 429,
      headers: {
        'x-ratelimit-remaining': '1',
        'x-ratelimit-reset': refusal.headers['retry-after'],
        'content-type': 'application/problem+json',
      },
      body: { 'violated-policies': ['writes'] },
    });
  });

  test("sends a descriptor's own limit", async () => {
    expect(await sendCall('/own-limit', 'dan', 'send', { 'x-request-hits': 5 })).toMatchObject({
      status: 200,
      headers: {
        'x-ratelimit-limit': '5, 5;w=31536000;name="descriptor-limit/year"',
        'x-ratelimit-remaining': '0',
      },
    });
    expect((await sendCall('/own-limit', 'dan', 'send')).status).toBe(429);
  });

  test('gets one quota per IPv6 /64 under the example rules', async () => {
    for (let host = 1; host <= 6; host++) {
      const { headers } = await sendCall('/request-hits', `2001:db8:1:2::${host}`, 'send');
      expect(headers['x-ratelimit-remaining']).toBe(`${20 - host}`);
    }
  });

  test('sends a refund and a dry run, after a hits_addend above 32 bits from another client', async () => {
    expect((await sendDescriptors([buildDescriptor('bob', 'chat', 1e12 - 5)])).statuses).toMatchObject([
      { limitRemaining: 5 },
    ]);
    await sendCall('/descriptor-hits', 'bob', 'chat', { 'x-refund': 10 });
    expect((await sendCall('/descriptor-hits', 'bob', 'chat', { 'x-hits': 0 })).headers).toMatchObject({
      'x-ratelimit-remaining': '15',
      'x-ratelimit-limit': `${MAX_UINT32}, ${MAX_UINT32};w=604800;name="tokens"`,
    });
  });
});

test('a refusal has a status for each descriptor, and charges none', async () => {
  const descriptors = [buildDescriptor('eve', 'search'), buildDescriptor('eve', 'send', 21)];
  expect((await sendDescriptors(descriptors)).statuses).toMatchObject([
    { code: OK, limitRemaining: 60 },
    { code: OVER_LIMIT, limitRemaining: 20 },
  ]);
});

test.each([
  ['the maximum uint64 hits_addend', [buildDescriptor('cy', 'chat', '18446744073709551615')], /cost must be/],
  ['a tool name of 60 KiB', [buildDescriptor('cy', 'x'.repeat(60 * 1024))], /over 1024 bytes/],
  ['no descriptors', [], /no descriptors/],
  ['100,000 descriptors', Array(100_000).fill({}), /more than 100 descriptors/],
])('a request with %s gets a refusal, not an error', async (_, descriptors, expectedDetail) => {
  const { overallCode, rawBody } = await sendDescriptors(descriptors);
  expect([overallCode, JSON.parse(rawBody).detail]).toEqual([
    OVER_LIMIT,
    expect.stringMatching(expectedDetail),
  ]);
});

test('a request that cannot be decoded is refused', async () => {
  const { overallCode, rawBody } = await sendBytes([0x12, 0x7f, 0x0a]);
  expect([overallCode, `${rawBody}`]).toEqual([
    OVER_LIMIT,
    expect.stringContaining('not a RateLimitRequest'),
  ]);
});

test('only a message over 2 MiB gets an error', async () => {
  await expect(sendDescriptors([buildDescriptor('cy', 'x'.repeat(2 ** 21))])).rejects.toMatchObject({
    code: grpcStatus.RESOURCE_EXHAUSTED,
  });
});
