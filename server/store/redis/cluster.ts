// Cluster routing over plain connections. ioredis's Cluster class queues commands for a connecting node,
// and leaves a failed ASKING as an unhandled rejection, which terminates the process.
import { setTimeout as sleep } from 'node:timers/promises';
import computeKeySlot from 'cluster-key-slot';
import {
  ScriptNotRunError,
  type ScriptArgs,
  type ScriptCallOptions,
  type ScriptClient,
} from './script-client';
import { formatAddress, parseAddress, type Address } from './address';
import type { Connection, ConnectionContext } from './connection';

const SLOT_COUNT = 16384;
const REFRESH_TICK_MS = 200;
const MAX_REFRESH_INTERVAL_MS = 10_000;
const RETRY_DELAY_MS = 5;
/** Slot maps differ briefly after a topology change, so a node missing from one stays connected this long. */
const NODE_GRACE_PERIOD_MS = 5000;
/** Redis returns these errors before it runs the script, so a retry cannot charge twice. */
const REDIRECTION_PATTERN = /^(?:TRYAGAIN |(?<code>MOVED|ASK) \d+ (?<address>\S+)$)/;

type SlotRange = [firstSlot: number, lastSlot: number, primary: [host: string | null, port: number]];

interface ClusterNode {
  readonly address: Address;
  readonly connection: Connection;
  lastSeenMs: number;
  /** When the first script call since the node's last reply or error was sent, or Infinity. */
  waitingSinceMs: number;
}

export class ClusterScriptClient implements ScriptClient {
  readonly isSharded = true;
  readonly ready: Promise<void>;
  private readonly nodes = new Map<string, ClusterNode>();
  private readonly slotOwners = new Array<ClusterNode | undefined>(SLOT_COUNT).fill(undefined);
  private readonly primaries = new Set<ClusterNode>();
  private readonly refreshTimer = setInterval(() => this.refreshSlotsIfDue(), REFRESH_TICK_MS).unref();
  private resolveReady!: () => void;
  private nextRefreshMs = 0;
  private nextNodeIndex = 0;
  private isClosed = false;

  constructor(
    private readonly seeds: readonly Address[],
    private readonly connectToNode: (address: Address) => Connection,
    private readonly context: ConnectionContext,
  ) {
    this.ready = new Promise((resolve) => (this.resolveReady = resolve));
    const seedReadyPromises = seeds.map((seed) => this.getOrCreateNode(seed).connection.ready);
    void Promise.race(seedReadyPromises).then(() => this.refreshSlotsIfDue());
  }

  get shouldCheckMemory(): boolean {
    return this.context.evictionMonitor.shouldCheckMemory;
  }

  get isDisconnected(): boolean {
    return this.primaries.size === 0 || [...this.primaries].some(({ connection }) => !connection.isConnected);
  }

  async runScript(keys: readonly string[], args: ScriptArgs, options?: ScriptCallOptions): Promise<Buffer> {
    const slot = computeKeySlot(keys[0] ?? '');
    const deadlineMs = performance.now() + this.context.timeoutMs;
    // The circuit is open, so the slot's primary may have been replaced while its socket is still open.
    if (options?.isProbe) this.nextRefreshMs = 0;
    let importingNode: ClusterNode | undefined;
    for (let attempt = 0; ; attempt++) {
      const node = importingNode ?? this.slotOwners[slot];
      try {
        if (!node) throw new ScriptNotRunError(`no Cluster node is known to serve slot ${slot}`);
        if (!node.connection.isConnected) await waitForFirstAttempt(node.connection, deadlineMs);
        node.waitingSinceMs = Math.min(node.waitingSinceMs, performance.now());
        const reply = await node.connection.runScript(keys, args, options, importingNode !== undefined);
        node.waitingSinceMs = Infinity;
        return reply;
      } catch (error) {
        if (node) node.waitingSinceMs = Infinity;
        const redirection = REDIRECTION_PATTERN.exec((error as Error).message)?.groups;
        if (!redirection || redirection.code === 'MOVED') this.nextRefreshMs = 0;
        if (!redirection || this.isClosed) throw error;
        const { code, address } = redirection;
        const targetNode = address ? this.getOrCreateNode(parseAddress(address), node!.address) : undefined;
        if (code === 'MOVED') this.slotOwners[slot] = targetNode;
        importingNode = code === 'ASK' ? targetNode : undefined;
        if (attempt > 0) await sleep(RETRY_DELAY_MS);
        if (performance.now() >= deadlineMs) throw error;
        if (attempt === 0 && code) options?.onResend();
      }
    }
  }

  async *scanKeys(pattern: string): AsyncGenerator<string[]> {
    const slotOwners = [...this.slotOwners];
    for (const node of new Set(slotOwners)) {
      if (!node) throw new Error('a Cluster slot has no known primary');
      yield* node.connection.scanKeys(pattern);
    }
    if (slotOwners.some((node, slot) => node !== this.slotOwners[slot]))
      throw new Error('a Cluster slot moved during the scan');
  }

  close(): void {
    this.isClosed = true;
    clearInterval(this.refreshTimer);
    for (const { connection } of this.nodes.values()) connection.close();
  }

  /** `source` is the node that reported the address. An empty `host` means the host of `source`. */
  private getOrCreateNode({ host, port }: Address, source?: Address): ClusterNode {
    const address = { host: host || source!.host, port };
    const name = formatAddress(address);
    const node = this.nodes.get(name) ?? {
      address,
      connection: this.connectToNode(address),
      lastSeenMs: 0,
      waitingSinceMs: Infinity,
    };
    node.lastSeenMs = performance.now();
    this.nodes.set(name, node);
    return node;
  }

  /** Queries the nodes round-robin without awaiting replies, so an unresponsive node cannot block a refresh. */
  private refreshSlotsIfDue(): void {
    const nowMs = performance.now();
    // A primary that has stopped responding may have been replaced, although its socket is still open.
    const isStalled = ({ waitingSinceMs }: ClusterNode) => nowMs - waitingSinceMs > this.context.timeoutMs;
    const isDue = nowMs >= this.nextRefreshMs || this.isDisconnected || [...this.primaries].some(isStalled);
    if (this.isClosed || !isDue) return;
    const connectedNodes = [...this.nodes.values()].filter(({ connection }) => connection.isConnected);
    const sourceNode = connectedNodes[this.nextNodeIndex++ % connectedNodes.length];
    if (!sourceNode) {
      // Every node may have a new IP address, which the host names in the URL still resolve to.
      for (const seed of this.seeds) this.getOrCreateNode(seed);
      return;
    }
    sourceNode.connection.fetchClusterSlots().then(
      (ranges) => this.updateSlotMap(ranges as SlotRange[], sourceNode.address),
      (error: unknown) => {
        const details = { redis: formatAddress(sourceNode.address), cause: (error as Error).message };
        this.context.warn('CLUSTER SLOTS failed', details);
      },
    );
  }

  private updateSlotMap(ranges: readonly SlotRange[], source: Address): void {
    if (this.isClosed || ranges.length === 0) return;
    this.nextRefreshMs = performance.now() + MAX_REFRESH_INTERVAL_MS;
    this.slotOwners.fill(undefined);
    this.primaries.clear();
    for (const [firstSlot, lastSlot, [host, port]] of ranges) {
      const node = this.getOrCreateNode({ host: host ?? '', port }, source);
      this.slotOwners.fill(node, firstSlot, lastSlot + 1);
      this.primaries.add(node);
    }
    for (const [name, node] of this.nodes) {
      if (performance.now() - node.lastSeenMs < NODE_GRACE_PERIOD_MS || this.primaries.has(node)) continue;
      node.connection.close();
      this.nodes.delete(name);
    }
    const firstAttempts = [...this.primaries].map(({ connection }) => connection.firstAttemptCompleted);
    void Promise.all(firstAttempts).then(this.resolveReady);
  }
}

/** Gives a newly discovered node until `deadlineMs` to complete its first connection attempt. */
async function waitForFirstAttempt(connection: Connection, deadlineMs: number): Promise<void> {
  const timeout = sleep(deadlineMs - performance.now(), true, { ref: false });
  const hasTimedOut = await Promise.race([connection.firstAttemptCompleted, timeout]);
  if (hasTimedOut) throw new ScriptNotRunError('a Cluster node is still connecting');
}
