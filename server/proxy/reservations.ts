// Reserves calls in this process's limiter, renews their receipts, and settles them.
import { setTimeout as sleep } from 'node:timers/promises';
import { mergeObjects } from '../../proto/typescript/merge-objects';
import { buildZeroCosts, type Costs } from '../../proto/typescript/costs';
import { UNAVAILABLE } from '../../proto/typescript/messages';
import type { Call, Decision, Result, Settlement } from '../../proto/typescript/messages';
import type { Reservation } from '../../proto/typescript/reservation';
import { SlotList } from '../common/slot-list';
import { clampTimerDelay } from '../../proto/typescript/timers';
import type { DecideOptions, Limiter } from '../limiter/limiter';

/** Allows two renewals to fail before the lease expires. */
const RENEWALS_PER_LEASE = 3;
const MIN_RETRY_DELAY_MS = 100;
const MAX_RETRY_DELAY_MS = 2000;
/** The minimum validity of a receipt. */
const RETRY_DURATION_MS = 3_600_000;

export class ReservationManager {
  private readonly pendingSettlements = new SlotList<Promise<void>>();

  constructor(private readonly limiter: Limiter) {}

  get rules(): Limiter['rules'] {
    return this.limiter.rules;
  }

  /**
   * If `isCancelled` returns true when the decision arrives, the charge is undone and the result is an error.
   * A call with `reserve: false` can be refunded but not corrected, and needs no settlement unless it has a slot.
   */
  async reserveCall(call: Call, isCancelled?: () => boolean): Promise<Result<Reservation>> {
    let undoCall: (() => Promise<unknown>) | undefined;
    const options: DecideOptions = { isCancelled, onUndoable: (callback) => (undoCall = callback) };
    const results = await this.limiter.decide(
      [call.reserve === false ? call : mergeObjects(call, { reserve: true })],
      options,
    );
    const { response: decision, error } = results[0]!;
    if (error) return { error };
    if (decision.receipt)
      return { response: this.createReservation(decision, buildZeroCosts(call), call.traceparent) };
    const refundCall = async (): Promise<void> => {
      const pendingUndo = undoCall?.();
      undoCall = undefined;
      await pendingUndo;
    };
    return {
      response: { decision, refundCall, settleCall: () => Promise.resolve(), stopRenewing: () => undefined },
    };
  }

  /** Resolves when every settlement has reached the store. */
  async flushSettlements(): Promise<void> {
    while (this.pendingSettlements.size > 0) await Promise.all(this.pendingSettlements.listItems());
  }

  private createReservation(
    decision: Decision,
    zeroCosts: Costs,
    traceparent: string | undefined,
  ): Reservation {
    const { receipt, renewWithinMs } = decision;
    const intervalMs = clampTimerDelay(Math.ceil(renewWithinMs / RENEWALS_PER_LEASE));
    const timer = setInterval(() => void this.limiter.renew(receipt), intervalMs).unref();
    let firstAttempt: Promise<void> | undefined;
    const settleCall = (costs?: Costs): Promise<void> => {
      clearInterval(timer);
      return (firstAttempt ??= new Promise((onAttempt) => {
        const settlement = mergeObjects(costs, { receipt, traceparent });
        const slot: number = this.pendingSettlements.addItem(
          this.sendSettlement(settlement, onAttempt).then(() => this.pendingSettlements.deleteSlot(slot)),
        );
      }));
    };
    return {
      decision,
      settleCall,
      refundCall: () => settleCall(zeroCosts),
      stopRenewing: () => clearInterval(timer),
    };
  }

  private async sendSettlement(settlement: Settlement, onAttempt: () => void): Promise<void> {
    const deadlineMs = performance.now() + RETRY_DURATION_MS;
    for (let delayMs = MIN_RETRY_DELAY_MS; ; delayMs = Math.min(2 * delayMs, MAX_RETRY_DELAY_MS)) {
      const [result] = await this.limiter.settle([settlement]);
      onAttempt();
      if (result!.error?.code !== UNAVAILABLE || performance.now() > deadlineMs) return;
      await sleep(delayMs * (0.5 + Math.random() / 2));
    }
  }
}
