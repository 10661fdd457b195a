// The `middleware` suite: one JSON route on each framework, with and without a rate limiter.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { REPO_ROOT, startToolcap } from '../support/toolcap';
import { buildGoProgram } from './load-generator';
import { readCpuMicroseconds, readRedisCpuMicroseconds } from './process-usage';
import { formatMarkdownTable, formatNumber } from './report';
import { openRedisStore, registerResource, runWithCleanup } from './resources';
import { computeMedianMetrics, computeQuantile } from './statistics';
import { encodeHttpRequest, sendRequests } from './wire-driver';

const IN_FLIGHT_COUNT = 64;
const CALLER_COUNT = 1000;
const MAX_REQUESTS_PER_SECOND = 100_000;
const RULES = { rules: [{ name: 'requests', algorithm: 'fixed_window', limit: 1e9, window: '1h' }] };

const getNodeCommand = (moduleName) => [
  process.execPath,
  join(__dirname, 'reference-servers/middleware-app.js'),
  moduleName,
];

const FRAMEWORKS = [
  { name: 'Express', getCommand: () => getNodeCommand('express'), peers: ['express-rate-limit'] },
  { name: 'Fastify', getCommand: () => getNodeCommand('fastify') },
  { name: 'Hono', getCommand: () => getNodeCommand('hono') },
  {
    name: 'FastAPI',
    getCommand: () => [join(REPO_ROOT, '.venv/bin/python'), join(__dirname, 'clients/middleware_app.py')],
  },
  { name: 'net/http', getCommand: () => [buildGoProgram('clients/go/middleware')] },
];

const ENDPOINT = {
  encodeRequest: (request) => request,
  decodeResponse: String,
};
const REQUESTS = Array.from({ length: CALLER_COUNT }, (_, index) =>
  encodeHttpRequest(`GET /items/${index}`, [`x-user: user-${index}`]),
);

async function startApp([executable, ...args]) {
  const env = { ...process.env, PYTHONPATH: join(REPO_ROOT, 'clients/python/src') };
  const child = spawn(executable, args, { env, stdio: ['ignore', 'pipe', 2] });
  registerResource({ stop: () => child.kill() });
  return { http: `${await once(child.stdout, 'data')}`.trim(), pid: child.pid };
}

async function measureLoad(app, readLimiterCpuMicroseconds, load) {
  const requests = Array.from(
    { length: MAX_REQUESTS_PER_SECOND * load.seconds },
    (_, index) => REQUESTS[index % CALLER_COUNT],
  );
  const [initialAppCpu, initialLimiterCpu] = [
    readCpuMicroseconds(app.pid),
    await readLimiterCpuMicroseconds(),
  ];
  const { responses, seconds, latencies } = await sendRequests(app, ENDPOINT, requests, load);
  const failedResponse = responses.find((text) => !text.startsWith('200 {"item":'));
  if (failedResponse) throw new Error(`the application responded with ${failedResponse.slice(0, 300)}`);
  return {
    throughput: responses.length / seconds,
    p50Ms: computeQuantile(latencies, 0.5),
    appMicroseconds: (readCpuMicroseconds(app.pid) - initialAppCpu) / responses.length,
    limiterMicroseconds: ((await readLimiterCpuMicroseconds()) - initialLimiterCpu) / responses.length,
  };
}

async function measureFramework(
  { name, getCommand, peers = [] },
  server,
  store,
  { seconds = 2, rounds, inFlight },
) {
  const limiters = ['none', 'toolcap', ...peers];
  const apps = await Promise.all(
    limiters.map((limiter) => startApp([...getCommand(), limiter, server.grpc, store.url])),
  );
  const readLimiterCpuMicroseconds = async () =>
    readCpuMicroseconds(server.process.pid) + (await readRedisCpuMicroseconds(store.nodes));
  const samples = apps.map(() => []);
  // Round 0 is the warm-up.
  for (let round = 0; round <= rounds; round++) {
    for (const [index, app] of apps.entries()) {
      const sample = await measureLoad(app, readLimiterCpuMicroseconds, {
        inFlightCount: inFlight ?? IN_FLIGHT_COUNT,
        seconds,
      });
      if (round > 0) samples[index].push(sample);
    }
  }
  const results = samples.map(computeMedianMetrics);
  return results.map(({ throughput, p50Ms, appMicroseconds, limiterMicroseconds }, index) => [
    `${name}, ${limiters[index]}`,
    formatNumber(throughput),
    formatNumber(throughput / results[0].throughput, 2),
    formatNumber(p50Ms, 2),
    formatNumber(appMicroseconds),
    formatNumber(limiterMicroseconds),
  ]);
}

export async function runMiddlewareSuite(options) {
  const store = await openRedisStore(options.redis);
  const server = registerResource(await startToolcap({ rules: RULES, redis: store.url }));
  const cellRows = [];
  for (const framework of FRAMEWORKS.filter(({ name }) => options.only.test(name))) {
    cellRows.push(...(await runWithCleanup(() => measureFramework(framework, server, store, options))));
  }
  const header = [
    'Framework, limiter',
    'Requests/s',
    'Ratio',
    'p50 ms',
    'Application µs',
    'Limiter and Redis µs',
  ];
  console.log(formatMarkdownTable(header, cellRows));
}
