// Keeps the store out of calls that no algorithm could refuse, which are most calls of a typical trace.
//
// If a subject's requests in every span of two windows sum to no more than its limit and burst, every algorithm
// allows them, and its state depends only on that span. The charges of such a subject are only recorded. At its
// first call that needs a real decision they go to the store with their own times, as do all its later calls.
import { isConcurrencyQuota, type PlannedCheck } from '../../limiter/check';
import { isCharging, type DecisionPlan } from '../../limiter/plan';
import type { Quota, Rule } from '../../rules/types';
import { UsageQueue, type SubjectUsage } from '../statistics/usage-queue';
import type { TraceEvent } from '../trace/types';
import type { Step } from './steps';

/** A sliding window weighs the previous window, and a calendar window may exceed its nominal length. */
const LOOKBACK_WINDOW_COUNT = 2;
/** Sizes are in charges, of about 30 bytes each. */
const [SUBJECT_SIZE, BACKLOG_SIZE] = [3, 14];
const [MIN_SWEEP_SIZE, MAX_SIZE] = [500_000, 2_000_000];
/** After this many consecutive calls that need the store, deferral costs more than it saves. */
const MAX_CONSECUTIVE_STORE_CALLS = 10_000;

/** A subject's first check under one rule, and its time. */
interface ChargeOrigin {
  readonly check: PlannedCheck;
  readonly shard: number | undefined;
  readonly timeMs: number;
}

export interface DeferredCharge {
  readonly origin: ChargeOrigin;
  readonly timeMs: number;
  readonly amount: number;
}

/** The deferred charges of one subject under one rule. A subject's backlogs form a list through `next`. */
interface Backlog extends SubjectUsage, ChargeOrigin {
  readonly rule: Rule;
  readonly quota: Quota;
  readonly queue: UsageQueue<Backlog>;
  readonly next: Backlog | undefined;
}

const getLookbackMs = ({ window }: Quota): number => LOOKBACK_WINDOW_COUNT * window.ms;

function* iterateBacklogs(firstBacklog: Backlog | null | undefined): Generator<Backlog, void> {
  for (let backlog = firstBacklog; backlog; backlog = backlog.next) yield backlog;
}

const listCharges = (origin: Backlog): DeferredCharge[] =>
  origin.queue
    .listEntries(origin)
    .map(({ expiryMs, amount }) => ({ origin, timeMs: expiryMs - getLookbackMs(origin.quota), amount }));

/** The store needs all charges of one subject in time order, because its rules share a key. */
const mergeBacklogs = (firstBacklog: Backlog): DeferredCharge[] =>
  [...iterateBacklogs(firstBacklog)].flatMap(listCharges).sort((a, b) => a.timeMs - b.timeMs);

/** False if the store does more for the call than charge it. */
const isPlainCall = ({ call, callId }: TraceEvent<'call'>, plan: DecisionPlan): boolean =>
  isCharging(plan) && !(callId ?? call.requestId ?? plan.receiptReason ?? plan.argumentMatch);

export class ChargeDeferrer {
  /** Null for a subject whose charges are in the store. */
  private readonly backlogsBySubject = new Map<string, Backlog | null>();
  private readonly queuesByWindowMs = new Map<number, UsageQueue<Backlog>>();
  /** By check index, for the latest call of `canDefer`. */
  private readonly callBacklogs: Backlog[] = [];
  /** An upper bound, which a sweep makes exact. */
  private size = 0;
  private sweepSize = MIN_SWEEP_SIZE;
  private isFull = false;
  private consecutiveStoreCallCount = 0;

  /** If false, the caller must apply `takeAllCharges` and stop using this object. */
  canContinue(nextSteps: readonly Step[]): boolean {
    // The other events touch only subjects that are already in the store.
    const hasBarrier = nextSteps.some(
      ([{ kind }]) => kind === 'joint' || kind === 'reset' || kind === 'clock_back',
    );
    return !hasBarrier && !this.isFull && this.consecutiveStoreCallCount < MAX_CONSECUTIVE_STORE_CALLS;
  }

  /** True if every algorithm allows the call, so that `deferCall` may replace its decision. */
  canDefer(event: TraceEvent<'call'>, plan: DecisionPlan): boolean {
    if (!isPlainCall(event, plan)) return false;
    for (let i = 0; i < plan.checks.length; i++) {
      const check = plan.checks[i]!;
      const { quota, amount } = check;
      // A window that starts at a first call depends on the subject's whole history.
      if (isConcurrencyQuota(quota) || quota.window.align === 'first_call') return false;
      const backlog = this.getBacklog(check, plan.shard, event.timeMs);
      // With two quotas, a token bucket has two refill rates.
      if (backlog?.quota !== quota || backlog.shard !== plan.shard) return false;
      backlog.queue.expireEntries(event.timeMs);
      if (backlog.used + Math.max(amount, 1) > Math.min(quota.limit, quota.capacity)) return false;
      this.callBacklogs[i] = backlog;
    }
    return true;
  }

  /** Records the call for which `canDefer` has just returned true. */
  deferCall({ checks }: DecisionPlan, timeMs: number): void {
    checks.forEach(({ quota, amount }, i) => {
      const backlog = this.callBacklogs[i]!;
      backlog.queue.appendEntry(backlog, timeMs + getLookbackMs(quota), amount);
    });
    this.consecutiveStoreCallCount = 0;
    this.size += checks.length;
    if (this.size > this.sweepSize) this.sweepBacklogs(timeMs);
  }

  /** Returns the charges that must reach the store before a call with `checks`. Its subjects stay in the store. */
  takeCharges(checks: readonly PlannedCheck[], timeMs: number): DeferredCharge[] {
    let charges: DeferredCharge[] = [];
    for (const { subject } of checks) {
      const backlogs = this.backlogsBySubject.get(subject);
      if (backlogs === null) continue;
      if (backlogs) charges = charges.concat(mergeBacklogs(backlogs));
      else this.size += SUBJECT_SIZE;
      this.backlogsBySubject.set(subject, null);
    }
    this.consecutiveStoreCallCount++;
    if (this.size > this.sweepSize) this.sweepBacklogs(timeMs);
    return charges;
  }

  /** Yields the charges of one subject at a time. */
  *takeAllCharges(): Generator<DeferredCharge[], void> {
    for (const backlogs of this.backlogsBySubject.values()) if (backlogs) yield mergeBacklogs(backlogs);
    this.backlogsBySubject.clear();
  }

  /** Creates the backlog if it is new. Undefined if the subject is in the store. */
  private getBacklog(check: PlannedCheck, shard: number | undefined, timeMs: number): Backlog | undefined {
    const { rule, quota, subject } = check;
    const next = this.backlogsBySubject.get(subject);
    if (next === null) return undefined;
    for (let backlog = next; backlog; backlog = backlog.next) if (backlog.rule === rule) return backlog;
    let queue = this.queuesByWindowMs.get(quota.window.ms);
    if (!queue) this.queuesByWindowMs.set(quota.window.ms, (queue = new UsageQueue()));
    const backlog = {
      rule,
      next,
      quota,
      shard,
      queue,
      used: 0,
      entryCount: 0,
      newestEntryIndex: 0,
      check,
      timeMs,
    };
    this.backlogsBySubject.set(subject, backlog);
    this.size += BACKLOG_SIZE + (next ? 0 : SUBJECT_SIZE);
    return backlog;
  }

  private sweepBacklogs(nowMs: number): void {
    for (const queue of this.queuesByWindowMs.values()) queue.expireEntries(nowMs);
    this.size = 0;
    for (const [subject, firstBacklog] of this.backlogsBySubject) {
      let [backlogCount, chargeCount] = [0, 0];
      for (const { entryCount } of iterateBacklogs(firstBacklog)) {
        backlogCount++;
        chargeCount += entryCount;
      }
      if (firstBacklog && chargeCount === 0) this.backlogsBySubject.delete(subject);
      else this.size += SUBJECT_SIZE + BACKLOG_SIZE * backlogCount + chargeCount;
    }
    this.sweepSize = Math.max(MIN_SWEEP_SIZE, this.size * 1.5);
    this.isFull = this.size > MAX_SIZE;
  }
}
