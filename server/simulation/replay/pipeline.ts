// Pipelines a replay: the engine thread runs some groups while the main thread reports earlier groups and
// parses later ones.
import type { Decision } from '../../../proto/typescript/messages';
import { combineCheckResults } from '../../limiter/decision';
import { planDecision, type DecisionPlan } from '../../limiter/plan';
import type { CheckResult } from '../../store/types';
import type { TraceEvent } from '../trace/types';
import { ChargeDeferrer, type DeferredCharge } from './charge-deferrer';
import type { Replay } from './replay';
import { isReplayableCall, splitIntoGroups, type Step, type StepGroup } from './steps';

const MAX_IN_FLIGHT_GROUPS = 4;
/**
 * Summed over all replays. Large enough to amortize a batch, and small enough that in-flight groups are
 * collected in V8's young generation.
 */
const DECISIONS_PER_GROUP = 128;
/** Few of these events reach the store. */
const EVENTS_PER_DEFERRING_GROUP = 512;
const CHARGES_PER_CHUNK = 2048;

const UNUSED_RESULT: CheckResult = { used: 0, retryAfterMs: 0, resetAfterMs: 0 };

/**
 * `decisions` has one element per replay, and is meaningful only for `call` and `joint` events. `plan` is that of
 * the first replay, if it is at hand. A returned promise is awaited before the next event.
 */
type ReplayListener = (
  event: TraceEvent,
  decisions: Decision[],
  plan?: DecisionPlan,
) => Promise<unknown> | undefined;

interface DeferredCall {
  readonly event: TraceEvent<'call'>;
  readonly plan: DecisionPlan;
}

interface InFlightGroup {
  readonly producedRefs: ReadonlySet<string>;
  readonly items: readonly (Step | DeferredCall)[];
  /** Indexed by replay, then by step. */
  readonly stepResults: Promise<PromiseSettledResult<Decision[]>[][]>;
  readonly chargeResults: Promise<PromiseSettledResult<unknown>[]>;
}

function unwrapSettledResult<Value>(result: PromiseSettledResult<Value>): Value {
  if (result.status === 'rejected') throw result.reason;
  return result.value;
}

export class ReplayPipeline {
  private readonly inFlightGroups: InFlightGroup[] = [];
  private deferrer: ChargeDeferrer | undefined;

  /** Unless `needsUsage`, a decision's `remaining` and `resetAfterMs` may be wrong, which saves most store calls. */
  constructor(
    private readonly replays: readonly Replay[],
    private readonly listener: ReplayListener,
    needsUsage: boolean,
  ) {
    this.deferrer = needsUsage ? undefined : new ChargeDeferrer();
  }

  /** Runs each event of `trace` on all replays, and calls the listener in trace order. */
  async replayTrace(trace: AsyncIterable<readonly TraceEvent[]>): Promise<void> {
    const { inFlightGroups } = this;
    const shouldWait = ({ requiredRefs }: StepGroup) =>
      inFlightGroups.length === MAX_IN_FLIGHT_GROUPS ||
      inFlightGroups.some(({ producedRefs }) => requiredRefs.some((ref) => producedRefs.has(ref)));
    const getGroupSize = () =>
      this.deferrer ? EVENTS_PER_DEFERRING_GROUP : Math.ceil(DECISIONS_PER_GROUP / this.replays.length);
    for await (const events of trace) {
      for (const group of splitIntoGroups(events, getGroupSize)) {
        while (shouldWait(group)) await this.completeGroup(inFlightGroups.shift()!);
        if (this.deferrer?.canContinue(group.steps) === false)
          await this.stopDeferring(this.deferrer, group.steps[0]![0].line);
        inFlightGroups.push(this.startGroup(group));
      }
    }
    for (const group of inFlightGroups) await this.completeGroup(group);
  }

  private startGroup({ steps, producedRefs }: StepGroup): InFlightGroup {
    const { replays, deferrer } = this;
    const items: (Step | DeferredCall)[] = [];
    const stepPromises = replays.map((): Promise<Decision[]>[] => []);
    const chargePromises: Promise<unknown>[] = [];
    const startStep = (step: Step) => {
      items.push(step);
      replays.forEach((replay, i) => stepPromises[i]!.push(replay.runStep(step)));
    };
    for (const step of steps) {
      if (!deferrer || !isReplayableCall(step[0])) {
        startStep(step);
        continue;
      }
      for (const event of step as readonly TraceEvent<'call'>[]) {
        const { call, timeMs, line } = event;
        const { response: plan } = planDecision(replays[0]!.rules, call, timeMs, true);
        if (plan && deferrer.canDefer(event, plan) && !this.needsStorageChecks(plan, timeMs)) {
          deferrer.deferCall(plan, timeMs);
          items.push({ event, plan });
          continue;
        }
        const charges = deferrer.takeCharges(plan?.checks ?? [], timeMs);
        if (charges.length > 0) chargePromises.push(this.applyCharges(charges, line));
        startStep([event]);
      }
    }
    const stepResults = Promise.all(stepPromises.map((promises) => Promise.allSettled(promises)));
    return { producedRefs, items, stepResults, chargeResults: Promise.allSettled(chargePromises) };
  }

  private needsStorageChecks(plan: DecisionPlan, timeMs: number): boolean {
    for (const replay of this.replays) replay.addStorageChecks(plan, timeMs);
    return plan.storageChecks !== undefined;
  }

  private applyCharges(charges: readonly DeferredCharge[], line: number): Promise<unknown> {
    return Promise.all(this.replays.map((replay) => replay.applyCharges(charges, line)));
  }

  private async stopDeferring(deferrer: ChargeDeferrer, line: number): Promise<void> {
    this.deferrer = undefined;
    const chunk: DeferredCharge[] = [];
    for (const charges of deferrer.takeAllCharges()) {
      for (const charge of charges)
        if (chunk.push(charge) === CHARGES_PER_CHUNK) await this.applyCharges(chunk.splice(0), line);
    }
    await this.applyCharges(chunk, line);
  }

  private async completeGroup({ items, stepResults, chargeResults }: InFlightGroup): Promise<void> {
    const resultsByReplay = await stepResults;
    (await chargeResults).forEach(unwrapSettledResult);
    let stepIndex = 0;
    for (const item of items) {
      if ('plan' in item) {
        const { checks } = item.plan;
        const checkResults = checks.map(() => UNUSED_RESULT);
        const decision = combineCheckResults(checks, checkResults, true);
        const decisions = this.replays.map(() => decision);
        const backpressure = this.listener(item.event, decisions, item.plan);
        if (backpressure) await backpressure;
        continue;
      }
      // A step's error is thrown only here, after all earlier steps have been reported.
      const decisionsByReplay = resultsByReplay.map((results) => unwrapSettledResult(results[stepIndex]!));
      stepIndex++;
      for (const [eventIndex, event] of item.entries()) {
        const decisions = decisionsByReplay.map((stepDecisions) => stepDecisions[eventIndex]!);
        const backpressure = this.listener(event, decisions);
        if (backpressure) await backpressure;
      }
    }
  }
}
