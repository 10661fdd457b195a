import assert from 'node:assert';
import { mergeObjects } from '../../proto/typescript/merge-objects';
import { buildZeroCosts, type Costs } from '../../proto/typescript/costs';
import type { Call, Decision } from '../../proto/typescript/messages';
import type { Reservation } from '../../proto/typescript/reservation';
import type { Client } from './client';
import { ActiveLease } from './lease';

/** Reserves `call` with `client.run`, so that the client renews the lease and `client.close` waits for the call. */
export function reserveWithClient(client: Client, call: Call, signal?: AbortSignal): Promise<Reservation> {
  return new Promise((resolve, reject) => {
    function resolveReservation(decision: Decision, lease?: ActiveLease, finishWork?: () => void): void {
      async function settleCall(costs?: Costs): Promise<void> {
        const { receipt } = decision;
        if (lease?.isDetached) {
          // The client retries a failed settlement itself. If it is closed, the lease expires.
          if (receipt)
            await client
              .settle(mergeObjects(costs, { receipt, traceparent: call.traceparent }))
              .catch(() => undefined);
          return;
        }
        if (costs) lease?.report(costs);
        finishWork?.();
        await run;
      }
      resolve({
        decision,
        settleCall,
        refundCall: () => settleCall(buildZeroCosts(call)),
        stopRenewing() {
          if (lease) lease.isDetached = true;
          finishWork?.();
        },
      });
    }
    const run = client
      .run(
        call,
        (lease) =>
          new Promise<void>((finishWork) => {
            assert(lease instanceof ActiveLease);
            resolveReservation(lease.decision, lease, finishWork);
          }),
        { signal },
      )
      .then(({ decision }) => resolveReservation(decision), reject);
  });
}
