// Splits trace events into groups whose steps can be sent to the store without awaiting each other.
import type { TraceEvent } from '../trace/types';

/** Consecutive calls with the same `timeMs`, or a single event of any other kind. */
export type Step = readonly [TraceEvent, ...TraceEvent<'call'>[]];

export interface StepGroup {
  readonly steps: Step[];
  /** The `ref` and `callId` of each call in the group. */
  readonly producedRefs: Set<string>;
  /** The `ref` of each settlement and renewal, and the `callId` of each undo. The group must wait for those calls. */
  readonly requiredRefs: string[];
}

/** A degraded or blocked call never reached the store, so charging it in a replay would change later decisions. */
export function isSkippedEvent(event: TraceEvent): boolean {
  const decision = 'recordedDecision' in event ? event.recordedDecision : undefined;
  return decision !== undefined && (decision.degraded || decision.isBlocked);
}

export const isReplayableCall = (event: TraceEvent): event is TraceEvent<'call'> =>
  event.kind === 'call' && !isSkippedEvent(event);

function getRequiredRef(event: TraceEvent): string | undefined {
  if (event.kind === 'undo') return event.callId;
  return event.kind === 'settle' || event.kind === 'renew' ? event.ref : undefined;
}

const createGroup = (): StepGroup => ({ steps: [], producedRefs: new Set(), requiredRefs: [] });

export function* splitIntoGroups(
  events: readonly TraceEvent[],
  getMaxEventCount: () => number,
): Generator<StepGroup, void> {
  let group = createGroup();
  let eventCount = 0;
  let currentStep: [TraceEvent<'call'>, ...TraceEvent<'call'>[]] | undefined;
  for (const event of events) {
    const requiredRef = getRequiredRef(event);
    if (
      eventCount >= getMaxEventCount() ||
      (requiredRef !== undefined && group.producedRefs.has(requiredRef))
    ) {
      yield group;
      [group, eventCount, currentStep] = [createGroup(), 0, undefined];
    }
    eventCount++;
    if (requiredRef !== undefined) group.requiredRefs.push(requiredRef);
    if (isReplayableCall(event)) {
      if (event.ref) group.producedRefs.add(event.ref);
      if (event.callId) group.producedRefs.add(event.callId);
      if (currentStep?.[0].timeMs === event.timeMs) currentStep.push(event);
      else group.steps.push((currentStep = [event]));
    } else {
      currentStep = undefined;
      group.steps.push([event]);
    }
  }
  if (eventCount > 0) yield group;
}
