import type { ConnectionOptions } from 'node:tls';
import type { Logger } from 'pino';
import { KeyBuilder } from '../keys';
import { ScriptNotRunError, type ScriptClient } from './script-client';
import { createThrottledLogger } from './throttled-logger';
import { formatAddress, parseAddress, type Address } from './address';
import { ClusterScriptClient } from './cluster';
import { Connection, getReconnectDelayMs, type NodeOptions } from './connection';
import { createCredentialsProvider, type Credentials, type ResolvedCredentials } from './credentials';
import { EvictionMonitor, type EvictionReport } from './eviction-monitor';
import { createSentinelConnector } from './sentinel-connector';
import { buildSniOptions } from './tls';
import type { RedisTarget } from './url';

const SENTINEL_TIMEOUT_MS = 500;

export interface ConnectOptions extends Credentials {
  /** Called before each connection attempt, so that rotated credentials need no restart. */
  readonly rereadCredentials?: () => Credentials;
  readonly namespace: string;
  /** The store timeout. */
  readonly timeoutMs: number;
  readonly log: Logger;
  readonly onEviction: (report: EvictionReport) => void;
}

const addSni = (tls: ConnectionOptions | undefined, host: string): ConnectionOptions | undefined =>
  tls && { ...tls, ...buildSniOptions(host) };

function buildSentinelOptions(
  { addresses, masterName, tls: hasTls }: RedisTarget & { kind: 'sentinel' },
  getCredentials: () => ResolvedCredentials,
): NodeOptions {
  return {
    sentinels: [...addresses],
    name: masterName,
    Connector: createSentinelConnector((host) => {
      const { sentinelPassword, tls } = getCredentials();
      return { password: sentinelPassword, tls: addSni(tls, host) };
    }),
    // Disconnect when the Sentinels announce a new primary, even if the old one keeps the socket open.
    failoverDetector: true,
    sentinelCommandTimeout: SENTINEL_TIMEOUT_MS,
    sentinelRetryStrategy: getReconnectDelayMs,
    sentinelReconnectStrategy: getReconnectDelayMs,
    enableTLSForSentinelMode: hasTls,
    // `natMap` is the only ioredis hook that can add the primary's host name to the TLS options.
    natMap: (nodeName) => {
      const address = parseAddress(nodeName);
      return { ...buildSniOptions(address.host), ...address };
    },
  };
}

function rethrowWithClusterHint(error: unknown): never {
  if (!(error as Error).message.startsWith('MOVED ')) throw error;
  throw new ScriptNotRunError('this Redis is part of a Cluster: start its URL with redis+cluster://');
}

const createSingleNodeClient = (connection: Connection, evictionMonitor: EvictionMonitor): ScriptClient => ({
  get isSharded() {
    return connection.isSharded;
  },
  get shouldCheckMemory() {
    return evictionMonitor.shouldCheckMemory;
  },
  ready: connection.ready,
  get isDisconnected() {
    return !connection.isConnected;
  },
  runScript: (keys, args, options) => connection.runScript(keys, args, options).catch(rethrowWithClusterHint),
  scanKeys: (pattern) => connection.scanKeys(pattern),
  close: () => connection.close(),
});

/** Connects in the background, and reconnects until the client is closed. Throws only for invalid `options`. */
export function connectRedis(target: RedisTarget, options: ConnectOptions): ScriptClient {
  const { timeoutMs, log } = options;
  const evictionMonitor = new EvictionMonitor(log, options.onEviction);
  const warn = createThrottledLogger(log);
  const keys = new KeyBuilder(options.namespace);
  const context = { keys, timeoutMs, warn, evictionMonitor, isCluster: target.kind === 'cluster' };
  const getCredentials = createCredentialsProvider(target, options, options.rereadCredentials, warn);
  const createConnection = (name: string, nodeOptions: NodeOptions): Connection => {
    const getSessionOptions = (): NodeOptions => {
      const { username, password, tls } = getCredentials();
      return { username, password, tls: nodeOptions.host ? addSni(tls, nodeOptions.host) : tls };
    };
    return new Connection(name, { ...nodeOptions, db: target.database }, getSessionOptions, context);
  };
  const connectToAddress = (address: Address): Connection =>
    createConnection(formatAddress(address), address);

  switch (target.kind) {
    case 'single':
      return createSingleNodeClient(connectToAddress(target.address), evictionMonitor);
    case 'unix':
      return createSingleNodeClient(createConnection(target.path, { path: target.path }), evictionMonitor);
    case 'sentinel':
      return createSingleNodeClient(
        createConnection(target.masterName, buildSentinelOptions(target, getCredentials)),
        evictionMonitor,
      );
    case 'cluster':
      return new ClusterScriptClient(target.addresses, connectToAddress, context);
  }
}
