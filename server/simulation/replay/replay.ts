// Runs trace events through the production limiter and Lua scripts, on the trace's clock.
import { LRUCache } from 'lru-cache';
import { resetUsage } from '../../admin/reset';
import type { Decision, Result } from '../../../proto/typescript/messages';
import type { UndoFunction } from '../../limiter/call-undoer';
import { Limiter } from '../../limiter/limiter';
import type { DecisionPlan } from '../../limiter/plan';
import type { Rule, RuleSet } from '../../rules/types';
import { TraceError, type TraceEvent } from '../trace/types';
import type { DeferredCharge } from './charge-deferrer';
import { ExpiringMap } from './expiring-map';
import { getMaxReceiptTtlMs } from './receipt-ttl';
import { isSkippedEvent, type Step } from './steps';
import type { TraceStore } from './trace-store';

/** As many calls as one replica retains. */
const MAX_UNDOABLE_CALLS = 50_000;

function unwrapResult<Response>({ response, error }: Result<Response>, { line }: TraceEvent): Response {
  if (error) throw new TraceError(line, error.message);
  return response;
}

export class Replay {
  private readonly limiter: Limiter;
  private readonly rulesByName: ReadonlyMap<string, Rule>;
  private readonly receipts: ExpiringMap<string>;
  private readonly undoFunctions = new LRUCache<string, UndoFunction>({
    maxSize: MAX_UNDOABLE_CALLS,
    sizeCalculation: () => 1,
  });

  constructor(
    readonly rules: RuleSet,
    private readonly store: TraceStore,
  ) {
    this.limiter = new Limiter({ rules, store });
    this.rulesByName = new Map(rules.rules.map((rule) => [rule.name, rule]));
    this.receipts = new ExpiringMap(getMaxReceiptTtlMs(rules));
  }

  /**
   * Returns one decision per call in `step`. The store operations are submitted synchronously, so the next
   * step can start before this promise settles.
   */
  runStep(step: Step): Promise<Decision[]> {
    const [event] = step;
    this.store.currentEvent = event;
    if (isSkippedEvent(event) || event.kind === 'dropped' || event.kind === 'clock_back') {
      return Promise.resolve([]);
    }
    if (event.kind === 'call') return this.decideCalls(step as readonly TraceEvent<'call'>[]);
    return event.kind === 'joint' ? this.decideGroup(event) : this.applyEvent(event).then(() => []);
  }

  /**
   * Shows the limiter a call that may be deferred, because it tracks the resources and subjects that it has seen.
   * For a call without a receipt or a request id, deciding it afterwards counts nothing twice.
   */
  addStorageChecks(plan: DecisionPlan, timeMs: number): void {
    this.limiter.storageLimiter.addStorageChecks(this.rules, plan, timeMs);
  }

  /** Submits `charges` synchronously, each at its own time. `line` is for errors. */
  applyCharges(charges: readonly DeferredCharge[], line: number): Promise<unknown> {
    return Promise.all(
      charges.map(({ origin, timeMs, amount }) => {
        const { check, shard } = origin;
        const quota = this.rulesByName.get(check.rule.name)!.resolveQuota(check.fields, origin.timeMs);
        this.store.currentEvent = { line, timeMs };
        return this.store.run([{ kind: 'decide', shard, checks: [{ ...check, quota, amount }] }]);
      }),
    );
  }

  private async decideCalls(events: readonly TraceEvent<'call'>[]): Promise<Decision[]> {
    const onUndoable = (undoCall: UndoFunction, index: number) => {
      const { callId } = events[index]!;
      if (callId) this.undoFunctions.set(callId, undoCall);
    };
    const options = events.some(({ callId }) => callId) ? { onUndoable } : undefined;
    const results = await this.limiter.decide(
      events.map(({ call }) => call),
      options,
    );
    return events.map((event, i) => {
      const decision = unwrapResult(results[i]!, event);
      if (event.ref && decision.receipt) this.receipts.set(event.ref, decision.receipt, event.timeMs);
      // The receipt is random and of no use outside the replay. Clearing it makes the output deterministic.
      decision.receipt = '';
      return decision;
    });
  }

  private async decideGroup(event: TraceEvent<'joint'>): Promise<Decision[]> {
    return [unwrapResult(await this.limiter.decideGroup(event.members), event).decision];
  }

  /** A log written under other rules may refer to an unknown receipt or rule. Such an event has no effect. */
  private async applyEvent(event: TraceEvent<'settle' | 'renew' | 'undo' | 'reset'>): Promise<void> {
    if (event.kind === 'undo') {
      const undoCall = this.undoFunctions.peek(event.callId);
      this.undoFunctions.delete(event.callId);
      await undoCall?.(!event.refunded);
      return;
    }
    if (event.kind === 'reset') {
      await Promise.all(event.rules.map((rule) => resetUsage(this.limiter, { ...event.subject, rule })));
      return;
    }
    const receipt = this.receipts.getAndDelete(event.ref);
    if (!receipt) return;
    if (event.kind === 'settle') {
      unwrapResult((await this.limiter.settle([{ receipt, ...event.costs }]))[0]!, event);
    } else {
      this.receipts.set(event.ref, receipt, event.timeMs);
      await this.limiter.renew(receipt);
    }
  }
}
