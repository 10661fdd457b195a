// A server under test has its addresses (`grpc`, `http`), the `pid` whose CPU time is measured, and the
// Redis `nodes` that it uses. With TLS, `caPath` is the path of its CA certificate.
import { spawn } from 'node:child_process';
import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { credentials } from '@grpc/grpc-js';
import { MAX_BATCH_CALLS } from '../../proto/typescript/messages';
import { createCertificates } from '../support/certificates';
import { createGrpcClient } from '../support/grpc';
import { startToolcap } from '../support/toolcap';
import { UNREACHABLE_LIMIT } from './workloads';

const generateNamespace = () => randomUUID().slice(0, 7);

/** Returns the total usage of the workload's ledger rule, read by dry runs. */
async function readLedgerUsage(address, { ruleName, calls }, caPath) {
  const tls = caPath && credentials.createSsl(readFileSync(caPath));
  const client = createGrpcClient(tls ? address.replace('127.0.0.1', 'localhost') : address, { tls });
  let totalUsage = 0;
  for (let offset = 0; offset < calls.length; offset += MAX_BATCH_CALLS) {
    const requests = calls.slice(offset, offset + MAX_BATCH_CALLS).map((call) => ({ ...call, dryRun: true }));
    const { results } = await client.callMethod('ShouldAllowBatch', { requests });
    for (const { response } of results)
      totalUsage += UNREACHABLE_LIMIT - response.rules.find(({ name }) => name === ruleName).remaining;
  }
  client.close();
  return totalUsage;
}

/** Starts toolcap from `checkout`. `isDegraded` means that every decision is expected to be degraded. */
export async function startToolcapServer(
  workload,
  store,
  { checkout, args = [], hasTls = false, isDegraded = false, env = {} },
) {
  const namespace = generateNamespace();
  await workload.prefill?.(store.nodes[0], namespace);
  const { ca: caPath, server: identity } = hasTls ? createCertificates() : {};
  const tlsArgs = hasTls ? ['--tls-cert', identity.cert, '--tls-key', identity.key] : [];
  const server = await startToolcap({
    bin: checkout.bin,
    rules: workload.rules ?? workload.readRules(checkout),
    redis: store.url,
    env,
    // 100 ms is the server's default store timeout, which `startToolcap` overrides for tests.
    args: ['--namespace', namespace, '--store-timeout', '100ms', ...tlsArgs, ...args],
  });
  return {
    ...server,
    pid: server.process.pid,
    nodes: store.nodes,
    caPath,
    isDegraded,
    createClient: checkout.createClient,
    readLedgerUsage: workload.ledger && (() => readLedgerUsage(server.grpc, workload.ledger, caPath)),
  };
}

export async function startReferenceServer(fileName, args, nodes) {
  const child = spawn(process.execPath, [join(__dirname, 'reference-servers', fileName), ...args], {
    stdio: ['ignore', 'pipe', 2],
  });
  const address = `${await once(child.stdout, 'data')}`.trim();
  return { grpc: address, http: address, pid: child.pid, nodes, stop: () => child.kill() };
}

export const startEmptyGrpcServer = () => startReferenceServer('grpc.js', ['empty', '1'], []);
export const startPingGrpcServer = (store, workerCount = 1) =>
  startReferenceServer('grpc.js', ['ping', `${workerCount}`, store.url], store.nodes);
export const startEmptyHttpServer = () => startReferenceServer('http.js', [], []);
const startRedisHandler = (name, store) =>
  startReferenceServer('grpc.js', [name, '1', store.url, generateNamespace()], store.nodes);
export const startRateLimiterFlexible = (store) => startRedisHandler('rate-limiter-flexible', store);
export const startMinimalScriptServer = (store) => startRedisHandler('minimal-script', store);

export function assertLoopbackAddress(address) {
  if (!/^(127\.[\d.]+|localhost):\d+$/.test(address))
    throw new Error(`the address ${address} must be a loopback HOST:PORT`);
}

/** Parses a `--peer` value, `NAME=HOST:PORT[,pid=N][,descriptors=3]`, into a server that uses `store`. */
export function parsePeer(text, store) {
  const [[name, address], ...settings] = text.split(',').map((part) => part.split('='));
  assertLoopbackAddress(address);
  const { pid, descriptors = 1 } = Object.fromEntries(settings);
  return { name, grpc: address, pid, descriptorCount: Number(descriptors), nodes: store.nodes, stop() {} };
}
