import { status } from '@grpc/grpc-js';
import { buildZeroCosts, type Costs } from '../../proto/typescript/costs';
import { COST_FIELDS, validateFieldNames } from '../../proto/typescript/fields';
import type { Applied, Call, Decision } from '../../proto/typescript/messages';
import { validateSettlement } from '../../proto/typescript/validation';
import { clampTimerDelay } from '../../proto/typescript/timers';
import { addAbortCallback } from './abort';
import { ToolcapError, createInvalidArgumentError } from './errors';

/** The argument that `run` passes to its `work` function. */
export interface Lease {
  readonly decision: Decision;
  /** Aborts when the lease is lost (another call may then hold the slot) or the caller's `signal` aborts. */
  readonly signal: AbortSignal;
  /** Sets the actual costs to settle. A later report overwrites only the values that it includes. */
  readonly report: (costs: Costs) => void;
  /** Sets all costs to 0. */
  readonly refund: () => void;
}

/** Allows two renewals to fail before the lease expires. */
const RENEWALS_PER_LEASE = 3;
const RENEWAL_RETRY_DELAY_MS = 500;

export class ActiveLease implements Lease {
  costs: Costs = {};
  /** If true, the end of the work does not settle the call, and its leases expire. */
  isDetached = false;
  private readonly workController = new AbortController();
  // Not an AbortController: creating and aborting a signal takes more CPU time than the rest of a run.
  private isStopped = false;
  private renewalTimer: NodeJS.Timeout | undefined;
  private readonly removeAbortCallback: (() => void) | undefined;

  constructor(
    private readonly call: Call,
    readonly decision: Decision,
    callerSignal: AbortSignal | undefined,
  ) {
    this.removeAbortCallback =
      callerSignal && addAbortCallback(callerSignal, () => this.workController.abort(callerSignal.reason));
  }

  /** Node creates the signal on first access. */
  get signal(): AbortSignal {
    return this.workController.signal;
  }

  readonly report = (costs: Costs): void => {
    const fieldNameError = validateFieldNames('the report', costs, COST_FIELDS);
    if (fieldNameError) throw createInvalidArgumentError(fieldNameError);
    const mergedCosts = {
      cost: costs.cost ?? this.costs.cost,
      amounts: { ...this.costs.amounts, ...costs.amounts },
    };
    // Validate now: an invalid amount would fail the settlement and leave the slot held.
    const amountError = validateSettlement({ receipt: 'any', ...mergedCosts });
    if (amountError) throw createInvalidArgumentError(amountError);
    this.costs = mergedCosts;
  };

  readonly refund = (): void => {
    this.costs = buildZeroCosts(this.call);
  };

  stopRenewing(): void {
    this.removeAbortCallback?.();
    this.isStopped = true;
    clearTimeout(this.renewalTimer);
  }

  /**
   * Renews until `stopRenewing` is called, or aborts `signal` if the lease is lost first. `sendRenewal` must
   * resolve or reject within its `timeoutMs`.
   */
  startRenewing(sendRenewal: (timeoutMs: number) => Promise<Applied>): void {
    const { renewWithinMs, replayed } = this.decision;
    const intervalMs = renewWithinMs / RENEWALS_PER_LEASE;
    let expiresAtMs = performance.now() + renewWithinMs;
    const scheduleRenewal = (delayMs: number): void => {
      this.renewalTimer = setTimeout(() => void renewLease(), clampTimerDelay(delayMs));
    };
    const renewLease = async (): Promise<void> => {
      const sentAtMs = performance.now();
      const result =
        sentAtMs < expiresAtMs
          ? await sendRenewal(expiresAtMs - sentAtMs).catch(() => undefined)
          : { applied: false };
      if (this.isStopped) return;
      if (!result) {
        scheduleRenewal(Math.min(intervalMs, RENEWAL_RETRY_DELAY_MS, expiresAtMs - performance.now()));
      } else if (result.applied) {
        expiresAtMs = sentAtMs + renewWithinMs;
        scheduleRenewal(intervalMs);
      } else {
        this.workController.abort(new ToolcapError(status.ABORTED, 'the lease was lost'));
      }
    };
    // A replayed decision may be up to 60 s old, so renew it immediately.
    scheduleRenewal(replayed ? 0 : intervalMs);
  }
}
