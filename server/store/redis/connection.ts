import { Command, Redis, type RedisOptions } from 'ioredis';
import type { KeyBuilder } from '../keys';
import { SCAN_PAGE_SIZE } from '../subject-scan';
import type { ThrottledLogger } from './throttled-logger';
import type { EvictionMonitor } from './eviction-monitor';
import { isCrossSlotError, runPreflight } from './preflight';
import { ReadTimeout } from './read-timeout';
import {
  READ_TIMEOUT_MARGIN_MS,
  ScriptNotRunError,
  type ScriptArgs,
  type ScriptCallOptions,
} from './script-client';
import { ScriptRunner } from './script-runner';

const EMPTY_BUFFER = Buffer.alloc(0);
const INFO_INTERVAL_MS = 1000;
const PREFLIGHT_RETRY_INTERVAL_MS = 250;
const CONNECTION_LOST_MESSAGE = 'the connection was lost';
/** Redis returns these errors before a script's first write, and ioredis the last one before it sends. */
const NOT_RUN_PATTERN =
  /\b(?:OOM|READONLY|LOADING|BUSY|NOREPLICAS|MISCONF|MASTERDOWN|CLUSTERDOWN|TRYAGAIN|MOVED|ASK) |^Stream isn't writeable/;

type CommandError = Error & { code?: string; command?: { name: string } };

export const getReconnectDelayMs = (attempt: number): number => Math.min(attempt * 25, 500);

// By default ioredis queues commands while disconnected, and resends those whose replies were lost.
const AT_MOST_ONCE_OPTIONS = {
  autoResendUnfulfilledCommands: false,
  enableOfflineQueue: false,
  maxRetriesPerRequest: 0,
} satisfies RedisOptions;

const FAST_RECONNECT_OPTIONS = {
  retryStrategy: getReconnectDelayMs,
  // READONLY means a demoted primary; DNS or Sentinel resolves the new one. Returning 2 would resend.
  // FCALL and FUNCTION get it on any replica, such as a Cluster seed node, even if no call needs a write.
  reconnectOnError: ({ message, command }: CommandError) =>
    message.includes('READONLY') && command?.name !== 'fcall' && command?.name !== 'function',
  disconnectTimeout: 100,
  maintNotifications: 'disabled',
} satisfies RedisOptions;

export type NodeOptions = Omit<RedisOptions, 'replyMapping'>;

/** The dependencies that all connections of a `ScriptClient` share. */
export interface ConnectionContext {
  readonly keys: KeyBuilder;
  readonly timeoutMs: number;
  readonly warn: ThrottledLogger;
  readonly evictionMonitor: EvictionMonitor;
  readonly isCluster: boolean;
}

/** Omits command arguments: ioredis attaches them to errors, and Redis echoes those of an unknown command. */
function sanitizeErrorMessage({ name, message }: Error): string {
  if (name === 'MaxRetriesPerRequestError') return CONNECTION_LOST_MESSAGE;
  return message.replace(/,? with args beginning with.*/s, '');
}

function rethrowSanitized(error: unknown): never {
  const message = sanitizeErrorMessage(error as Error);
  throw NOT_RUN_PATTERN.test(message) ? new ScriptNotRunError(message) : new Error(message);
}

/** A connection to one primary that reconnects automatically. Its errors are safe to log. */
export class Connection {
  /** Resolves when the first preflight check completes, whether or not it passes. */
  readonly ready: Promise<void>;
  /** Resolves when the first connection attempt succeeds or fails. */
  readonly firstAttemptCompleted: Promise<void>;
  /** True if the endpoint rejects a script call with several hash tags, as a proxy in front of shards does. */
  isSharded = false;
  private readonly redis: Redis;
  private readonly readTimeout: ReadTimeout;
  private readonly runner: ScriptRunner;
  private readonly infoTimer = setInterval(() => this.sendHeartbeat(), INFO_INTERVAL_MS).unref();
  private preflightTimer: NodeJS.Timeout | undefined;
  private disconnectReason = 'still connecting';
  private hasSelectFailed = false;
  private hasPassedPreflight = false;
  private isPreflightRunning = false;

  /** `getSessionOptions` supplies the credentials of each connection attempt. */
  constructor(
    private readonly name: string,
    options: NodeOptions,
    getSessionOptions: () => NodeOptions,
    private readonly context: ConnectionContext,
  ) {
    const socketTimeoutMs = context.timeoutMs + READ_TIMEOUT_MARGIN_MS;
    const redis = (this.redis = new Redis({
      ...options,
      ...getSessionOptions(),
      ...AT_MOST_ONCE_OPTIONS,
      ...FAST_RECONNECT_OPTIONS,
      connectTimeout: socketTimeoutMs,
      // The ready check and the client info need commands that an ACL may deny.
      enableReadyCheck: false,
      disableClientInfo: true,
    }));
    redis.on('reconnecting', () => Object.assign(redis.options, getSessionOptions()));
    this.runner = new ScriptRunner(this.sendCommand.bind(this), context.keys);
    redis.on('connect', () => {
      this.hasSelectFailed = this.hasPassedPreflight = false;
      this.runner.resetState();
    });
    redis.on('error', (error) => this.handleError(error));
    redis.on('sentinelError', (error: Error) => {
      context.warn('Sentinel connection error', { redis: name, cause: sanitizeErrorMessage(error) });
    });
    this.ready = new Promise((resolve) => {
      redis.on('ready', () => {
        if (this.isSocketReady) void this.checkServer().then(() => this.isSocketReady && resolve());
      });
    });
    const closeEvent = new Promise<void>((resolve) => redis.once('close', resolve));
    this.firstAttemptCompleted = Promise.race([this.ready, closeEvent]);
    this.readTimeout = new ReadTimeout(redis, socketTimeoutMs);
  }

  get isConnected(): boolean {
    return this.isSocketReady && this.hasPassedPreflight;
  }

  private get isSocketReady(): boolean {
    return this.redis.status === 'ready' && !this.hasSelectFailed;
  }

  /** `isImporting` sends ASKING first, for a Cluster slot that is migrating to this node. */
  async runScript(
    keys: readonly string[],
    args: ScriptArgs,
    options?: ScriptCallOptions,
    isImporting = false,
  ): Promise<Buffer> {
    if (!this.isConnected)
      throw new ScriptNotRunError(`no connection to ${this.name}: ${this.disconnectReason}`);
    if (!options?.isProbe) this.readTimeout.extendDeadline();
    if (this.isSharded || this.context.isCluster) this.coalesceWrites();
    try {
      return await this.runner.runProgram(keys, args, options, isImporting);
    } catch (error) {
      this.isSharded ||= isCrossSlotError(error);
      // The ACL may have changed since the connection was established.
      if (!(error instanceof ScriptNotRunError) && !this.isPreflightRunning) void this.checkServer();
      throw error;
    }
  }

  async *scanKeys(pattern: string): AsyncGenerator<string[]> {
    const { stream } = this.redis;
    let cursor = '0';
    do {
      // A cursor is valid only on the server process that returned it.
      if (!this.isConnected || this.redis.stream !== stream)
        throw new Error(`no connection to ${this.name}: ${this.disconnectReason}`);
      const [nextCursor, keys] = await this.redis
        .scan(cursor, 'MATCH', pattern, 'COUNT', SCAN_PAGE_SIZE)
        .catch(rethrowSanitized);
      cursor = nextCursor;
      yield keys;
    } while (cursor !== '0');
  }

  fetchClusterSlots(): Promise<unknown> {
    return this.redis.cluster('SLOTS').catch(rethrowSanitized);
  }

  close(): void {
    clearInterval(this.infoTimer);
    clearTimeout(this.preflightTimer);
    this.readTimeout.cancel();
    this.context.evictionMonitor.removePrimary(this.name);
    this.redis.disconnect();
  }

  /** Each shard has its own small batches, and a system call costs more than encoding one. */
  private coalesceWrites(): void {
    const { stream } = this.redis;
    if (stream.writableCorked > 0) return;
    stream.cork();
    process.nextTick(() => stream.uncork());
  }

  private sendCommand(name: string, operands: (string | Buffer)[], isImporting = false): Promise<unknown> {
    // If ASKING fails, so does the command after it.
    if (isImporting) this.redis.asking().catch(() => undefined);
    // The constructor would flatten the operands, which takes longer than encoding them. A Buffer selects binary mode.
    const command = new Command(name, [EMPTY_BUFFER]);
    command.args = operands;
    return (this.redis.sendCommand(command) as Promise<unknown>).catch(rethrowSanitized);
  }

  private handleError(error: CommandError): void {
    // If a host name has several addresses, Node throws an AggregateError with an empty message.
    this.recordFailure(sanitizeErrorMessage(error) || String(error.code));
    // After a failed SELECT, ioredis would continue in database 0.
    if (error.command?.name === 'select') {
      this.hasSelectFailed = true;
      this.redis.disconnect(true);
    }
  }

  private recordFailure(cause: string): void {
    this.disconnectReason = cause;
    this.context.warn('Redis connection error', { redis: this.name, cause });
  }

  /** No batch is sent until the preflight check has passed and the eviction policy has been read. */
  private async checkServer(): Promise<void> {
    if (!this.isSocketReady) return;
    const { keys, evictionMonitor, warn } = this.context;
    clearTimeout(this.preflightTimer);
    this.isPreflightRunning = true;
    try {
      const [{ isSharded, canReadMemory, deniedCommands }] = await Promise.all([
        runPreflight((keyNames, args) => this.runner.evaluateScript(keyNames, args), keys),
        this.pollInfo(),
        this.runner.activateFunction(),
      ]);
      this.isSharded ||= isSharded;
      if (!canReadMemory) evictionMonitor.reportMemoryUnreadable(this.name);
      this.hasPassedPreflight = deniedCommands.length === 0;
      this.disconnectReason = this.hasPassedPreflight
        ? CONNECTION_LOST_MESSAGE
        : `Redis does not permit the script to run ${deniedCommands.join(', ')}`;
      if (!this.hasPassedPreflight)
        warn('a required Redis command is denied', { redis: this.name, cause: this.disconnectReason });
    } catch (error) {
      this.hasPassedPreflight = false;
      // A socket error has already been recorded with its own cause.
      if (this.redis.status === 'ready') this.recordFailure((error as Error).message);
    }
    this.isPreflightRunning = false;
    if (!this.hasPassedPreflight)
      this.preflightTimer = setTimeout(() => void this.checkServer(), PREFLIGHT_RETRY_INTERVAL_MS).unref();
  }

  /** A pending reply lets the read timeout detect a dead socket while there are no calls. */
  private sendHeartbeat(): void {
    if (!this.isConnected) return;
    void this.pollInfo();
    void this.runner.activateFunction();
  }

  private async pollInfo(): Promise<void> {
    const { evictionMonitor } = this.context;
    try {
      evictionMonitor.updateFromInfo(this.name, await this.redis.info());
    } catch (error) {
      const { name, message } = error as Error;
      if (name === 'ReplyError' && !NOT_RUN_PATTERN.test(message))
        evictionMonitor.updateFromInfo(this.name, undefined);
    }
  }
}
