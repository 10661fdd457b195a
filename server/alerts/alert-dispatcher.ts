// Polls the outboxes, and passes their events to the log, the metrics and the webhook. No decision waits for it.
import type { Logger } from 'pino';
import type { Limiter } from '../limiter/limiter';
import { convertAlertUnits } from '../rules/units';
import { pollOutbox, recordAttempt, type PollResult, type ThresholdEvent } from '../store/alerts/outbox';
import { HASH_TAGS } from '../store/keys';
import { createThrottledLogger } from '../store/redis/throttled-logger';
import type { AlertMetrics } from './alert-metrics';
import type { WebhookSender } from './webhook-sender';

const POLL_INTERVAL_MS = 200;
/** A poll of every shard is 24 script calls. */
const SHARDED_POLL_INTERVAL_MS = 1000;
/** Without `shard_by`, other shards can have the events of earlier rules, or of a replica with other rules. */
const FULL_SCAN_INTERVAL_MS = 60_000;
const MAX_ATTEMPTS_IN_FLIGHT = 16;

type Shard = number | undefined;

export class AlertDispatcher {
  private readonly attempts = new Set<Promise<void>>();
  /** The shards that may have more due events than their last poll leased, least recently polled first. */
  private readonly backloggedShards = new Set<Shard>();
  private readonly logWarning: ReturnType<typeof createThrottledLogger>;
  private queue: Promise<void> = Promise.resolve();
  private timer: NodeJS.Timeout | undefined;
  private isStopped = false;
  private isPollingEveryShard = false;
  private nextFullScanMs = 0;

  /** `sender` is undefined without `--webhook-url`. The events then stay pending for other replicas. */
  constructor(
    private readonly limiter: Pick<Limiter, 'rules' | 'store'>,
    private readonly sender: WebhookSender | undefined,
    private readonly metrics: AlertMetrics,
    private readonly log: Logger,
  ) {
    this.logWarning = createThrottledLogger(log);
  }

  startPolling(): void {
    if (this.isStopped) return;
    const intervalMs = this.isPollingEveryShard ? SHARDED_POLL_INTERVAL_MS : POLL_INTERVAL_MS;
    this.timer = setTimeout(
      () => void this.pollAllShards().then(() => this.startPolling()),
      intervalMs,
    ).unref();
  }

  /** Resolves when the attempts have started. */
  pollAllShards(): Promise<void> {
    return this.enqueueTask(async () => {
      const shards = this.selectShards();
      for (const shard of new Set([...this.backloggedShards, ...shards])) await this.pollShard(shard);
    });
  }

  /** Resolves when no attempt is in flight. */
  async waitForAttempts(): Promise<void> {
    do {
      await Promise.all(this.attempts);
      await this.queue;
    } while (this.attempts.size > 0);
  }

  /** Logs the remaining events. Attempts that outlast `gracePeriod` fail, so that another replica retries them. */
  async stopPolling(gracePeriod: Promise<unknown>): Promise<void> {
    this.isStopped = true;
    clearTimeout(this.timer);
    await Promise.race([this.pollAllShards().then(() => this.waitForAttempts()), gracePeriod]);
    await this.sender?.close();
    await Promise.all(this.attempts);
  }

  /** Either every shard, or only the namespace's own, which is one of them and must not be counted twice. */
  private selectShards(): Shard[] {
    const { pendingCounts } = this.metrics;
    const nowMs = this.limiter.store.getTimeMs();
    const hasPendingEvents = this.isPollingEveryShard && [...pendingCounts.values()].some(Boolean);
    const isEveryShard =
      this.limiter.rules.shardBy !== undefined ||
      (this.sender !== undefined && (hasPendingEvents || nowMs >= this.nextFullScanMs));
    if (isEveryShard !== this.isPollingEveryShard) {
      pendingCounts.clear();
      this.backloggedShards.clear();
    }
    this.isPollingEveryShard = isEveryShard;
    if (!isEveryShard) return [undefined];
    this.nextFullScanMs = nowMs + FULL_SCAN_INTERVAL_MS;
    return [...HASH_TAGS.keys()];
  }

  private get freeAttemptCount(): number {
    return this.isStopped ? 0 : Math.max(0, MAX_ATTEMPTS_IN_FLIGHT - this.attempts.size);
  }

  private enqueueTask(task: () => Promise<void>): Promise<void> {
    // A corrupt event must not end the process.
    return (this.queue = this.queue
      .then(task)
      .catch((error: unknown) => this.logWarning('cannot read threshold events', { cause: String(error) })));
  }

  private async pollShard(shard: Shard): Promise<void> {
    const handleResult = (result: PollResult) => this.handlePollResult(shard, result);
    for (let hasMore = true; hasMore;) {
      const leaseCount = this.sender && this.freeAttemptCount;
      const result = await pollOutbox(this.limiter.store, shard, leaseCount, handleResult);
      if (leaseCount) this.backloggedShards.delete(shard);
      if (!result) return;
      if (this.sender && result.mayHaveMoreDue) this.backloggedShards.add(shard);
      handleResult(result);
      // Stale and expired items can use up a poll's reads before it has leased `leaseCount` events.
      hasMore =
        result.hasMoreUnlogged || (result.mayHaveMoreDue && result.leasedEvents.length < (leaseCount ?? 0));
    }
  }

  private handlePollResult(shard: Shard, result: PollResult): void {
    const { pendingCount, droppedCount, unloggedEvents, leasedEvents } = result;
    for (const { id, data } of unloggedEvents) {
      this.metrics.recordEvent(data);
      this.log.info({ id, ...convertAlertUnits(this.limiter.rules, data) }, 'threshold reached');
    }
    this.metrics.pendingCounts.set(shard, pendingCount);
    this.metrics.droppedCount += droppedCount;
    if (droppedCount > 0)
      this.logWarning('threshold events were dropped', {
        cause: 'they expired or were overwritten before delivery',
      });
    for (const event of leasedEvents) {
      const attempt = this.deliverEvent(shard, {
        ...event,
        data: convertAlertUnits(this.limiter.rules, event.data),
      }).then((isDelivered) => {
        this.attempts.delete(attempt);
        // After a failure the next poll is the timer's, which limits the request rate to a failing receiver.
        if (isDelivered) void this.enqueueTask(() => this.pollBacklog());
      });
      this.attempts.add(attempt);
    }
  }

  private async pollBacklog(): Promise<void> {
    for (const shard of [...this.backloggedShards])
      if (this.freeAttemptCount > 0) await this.pollShard(shard);
  }

  private async deliverEvent(shard: Shard, event: ThresholdEvent): Promise<boolean> {
    const failure = await this.sender!.sendEvent(event);
    this.metrics.attemptCounts[failure ? 'failure' : 'success']++;
    if (failure) this.logWarning('a webhook request failed, and will be retried', { cause: failure.cause });
    await recordAttempt(this.limiter.store, shard, event, failure);
    return !failure;
  }
}
