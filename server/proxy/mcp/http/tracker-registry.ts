import { CallTracker } from '../../../../clients/typescript/mcp/call-tracker';
import { SlotList } from '../../../common/slot-list';

class RegisteredTracker extends CallTracker {
  /** In `activeTrackers`. Undefined while the tracker is idle. */
  slot: number | undefined;
}

/** Holds each CallTracker that is not idle. */
export class TrackerRegistry {
  /** Keyed by the signed session id, which only its own caller can present. An idle session has no entry. */
  private readonly trackersBySession = new Map<string, RegisteredTracker>();
  /** Includes the trackers without a session. */
  private readonly activeTrackers = new SlotList<RegisteredTracker>();

  findTracker(sessionId: string | undefined): RegisteredTracker | undefined {
    return sessionId === undefined ? undefined : this.trackersBySession.get(sessionId);
  }

  /** Without a session, request ids are unique only within one POST. */
  getOrCreateTracker(sessionId: string | undefined): RegisteredTracker {
    const existingTracker = this.findTracker(sessionId);
    if (existingTracker) return existingTracker;
    const tracker = new RegisteredTracker(() => {
      if (tracker.slot === undefined) return;
      this.activeTrackers.deleteSlot(tracker.slot);
      tracker.slot = undefined;
      if (sessionId !== undefined) this.trackersBySession.delete(sessionId);
    });
    return tracker;
  }

  registerTracker(tracker: RegisteredTracker, sessionId: string | undefined): void {
    if (tracker.isIdle) return;
    tracker.slot ??= this.activeTrackers.addItem(tracker);
    if (sessionId !== undefined) this.trackersBySession.set(sessionId, tracker);
  }

  abandonAllRequests(): void {
    for (const tracker of this.activeTrackers.listItems()) tracker.abandonAllRequests();
  }
}
