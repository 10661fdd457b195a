// The proxy over TLS, with workers, on Cluster and during a Redis outage.
import { readFileSync } from 'node:fs';
import { Agent, fetch as fetchWithUndici } from 'undici';
import { computeDigest } from '../../../server/store/keys';
import { createCertificates } from '../../support/certificates';
import { startCluster } from '../../support/cluster';
import { startProxy as startFaultProxy } from '../../support/fault-proxy';
import { ADMIN_ENV, connectHttpClient, createApiKey, startMcpServer } from '../../support/http-mcp';
import { buildToolCall, dumpRedis, sendToProxy } from '../../support/proxy';
import { startRedis } from '../../support/redis';
import { countAllowedCalls } from '../../support/stdio-mcp';
import { runToolcap, startToolcap } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';

let mcpServer;
const cleanupTasks = [];
beforeAll(async () => (mcpServer = await startMcpServer()));
afterAll(() => mcpServer?.close());
afterEach(async () => {
  for (const runTask of cleanupTasks.splice(0).reverse()) await runTask();
  mcpServer.slowCalls.length = 0;
});

async function startProxy(options, fileSettings = {}) {
  const rules = {
    ...fileSettings,
    proxy: {
      identity: { api_keys: true },
      routes: [{ path: '/mcp', protocol: 'mcp', upstream: mcpServer.url }],
    },
    rules: [
      { name: 'reads', kind: 'read', match: { tool: 'lookup' }, limit: 200, window: '1h', burst: 50 },
      { name: 'writes', kind: 'write', match: { tool: 'write' }, limit: 5, window: '1h' },
      { name: 'slot', match: { tool: 'slow' }, algorithm: 'concurrency', limit: 1, window: '1h' },
    ],
  };
  const toolcap = await startToolcap({ rules, env: ADMIN_ENV, ...options });
  cleanupTasks.push(() => toolcap.stop());
  return toolcap;
}

/** Each request has its own connection, so consecutive requests reach different workers. */
const createFetch = (connect = {}) => {
  const dispatcher = new Agent({ pipelining: 0, connect });
  return (url, init) => fetchWithUndici(url, { ...init, dispatcher });
};

async function connectAgent(url, key, fetch = createFetch()) {
  const agent = await connectHttpClient(url, key, { fetch });
  cleanupTasks.push(() => agent.close());
  return agent;
}

async function getResponseStatus(url, key, sessionId) {
  const headers = {
    authorization: `Bearer ${key}`,
    accept: 'application/json, text/event-stream',
    'content-type': 'application/json',
    'mcp-session-id': sessionId,
  };
  const body = JSON.stringify(buildToolCall('status-check', 'lookup', {}));
  const response = await createFetch()(url, { method: 'POST', headers, body });
  await response.text();
  return response.status;
}

test('over mutual TLS, limits an SDK client, and rejects a connection without a certificate', async () => {
  const { ca, server, client } = createCertificates();
  const toolcap = await startProxy({
    args: ['--tls-cert', server.cert, '--tls-key', server.key, '--tls-client-ca', ca],
  });
  const { key } = await createApiKey(toolcap, 'ada', [
    '--tls-ca',
    ca,
    '--tls-cert',
    client.cert,
    '--tls-key',
    client.key,
  ]);
  const url = `https://${toolcap.proxy}/mcp`;
  const tls = { ca: readFileSync(ca), cert: readFileSync(client.cert), key: readFileSync(client.key) };
  expect(await countAllowedCalls(await connectAgent(url, key, createFetch(tls)), 'write', 7)).toBe(5);
  await expect(connectAgent(url, key, createFetch({ ca: tls.ca }))).rejects.toThrow('fetch failed');
});

test.each(['memory', 'cluster'])(
  'two workers on %s share keys, sessions, limits and resumed streams',
  async (store) => {
    const cluster = store === 'cluster' ? await startCluster() : undefined;
    cleanupTasks.push(() => cluster?.stop());
    const toolcap = await startProxy(
      { redis: cluster?.url, args: ['--workers', '2'] },
      { shard_by: 'caller' },
    );
    const url = `http://${toolcap.proxy}/mcp`;
    const [{ id, key }, { key: otherKey }] = await Promise.all(
      ['ada', 'bob'].map((caller) => createApiKey(toolcap, caller)),
    );
    const agent = await connectAgent(url, key);
    expect(await countAllowedCalls(agent, 'write', 12)).toBe(5);
    const { sessionId } = agent.transport;
    const getStatuses = async (apiKey) => [
      await getResponseStatus(url, apiKey, sessionId),
      await getResponseStatus(url, apiKey, sessionId),
    ];
    expect([await getStatuses(key), await getStatuses(otherKey)]).toEqual([
      [200, 200],
      [404, 404],
    ]);

    // The call and its resumption are consecutive connections.
    const result = agent.callTool({ name: 'slow' });
    const slowCall = await waitUntil(() => mcpServer.slowCalls[0]);
    slowCall.closeSSEStream();
    slowCall.finish();
    expect((await result).content[0].text).toBe('done');
    const { usages } = await (
      await fetch(`http://${toolcap.proxy}/toolcap/usage`, { headers: { authorization: `Bearer ${key}` } })
    ).json();
    expect(usages.find(({ rule }) => rule === 'slot').used).toBe(0);

    await runToolcap(['key', 'revoke', id, '--address', toolcap.grpc], { env: ADMIN_ENV });
    await waitUntil(async () => (await getStatuses(key)).every((status) => status === 401));
  },
);

test('during a Redis outage, a known key can read but not write, and the slot is released afterwards', async () => {
  const redis = await startRedis();
  cleanupTasks.push(() => redis.stop());
  const faultProxy = await startFaultProxy(redis.port);
  cleanupTasks.push(() => faultProxy.stop());
  const toolcap = await startProxy({ redis: faultProxy.url });
  const url = `http://${toolcap.proxy}/mcp`;
  const { key } = await createApiKey(toolcap, 'ada');
  const agent = await connectAgent(url, key);
  const result = agent.callTool({ name: 'slow' });
  const slowCall = await waitUntil(() => mcpServer.slowCalls[0]);

  faultProxy.mode = 'down';
  faultProxy.disconnectClients();
  await waitUntil(async () => (await toolcap.getMetric('toolcap_store_up')) === 0);
  slowCall.finish();
  expect((await result).content[0].text).toBe('done');
  const newAgent = await connectAgent(url, key);
  expect([await countAllowedCalls(newAgent, 'lookup'), await countAllowedCalls(agent, 'write')]).toEqual([
    1, 0,
  ]);
  // Another replica may have created this key just before the outage, and a client does not retry a 401.
  const headers = { authorization: `Bearer tck_${'0'.repeat(16)}_${'0'.repeat(48)}` };
  expect((await sendToProxy(toolcap, '/mcp', { json: {}, headers })).status).toBe(503);

  faultProxy.mode = 'pass';
  await waitUntil(() => countAllowedCalls(agent, 'write'));
  expect(await countAllowedCalls(agent, 'write', 7)).toBe(4);
  await waitUntil(async () => {
    const { stdout } = await runToolcap(['usage', 'ada', '--json', '--address', toolcap.grpc], {
      env: ADMIN_ENV,
    });
    return JSON.parse(stdout).usages.find(({ rule }) => rule === 'slot').used === 0;
  });
});

test('the receipt of a call whose stream has closed is stored in the documented format', async () => {
  const redis = await startRedis();
  cleanupTasks.push(() => redis.stop());
  const toolcap = await startProxy({ redis: redis.url });
  const agent = await connectAgent(`http://${toolcap.proxy}/mcp`, (await createApiKey(toolcap, 'ada')).key);
  const result = agent.callTool({ name: 'slow' });
  const slowCall = await waitUntil(() => mcpServer.slowCalls[0]);
  slowCall.closeSSEStream();
  const idDigest = computeDigest(`["${agent.transport.sessionId}","${slowCall.requestId}"]`);
  const dump = await waitUntil(async () => {
    const text = await dumpRedis(redis);
    return text.includes(idDigest) && text;
  });
  expect(dump).toMatch(/t:mcp_open_calls.*"r1\.[\w-]+"/s);
  slowCall.finish();
  await result;
  expect(await dumpRedis(redis)).not.toContain(idDigest);
});
