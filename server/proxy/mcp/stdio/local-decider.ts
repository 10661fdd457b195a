import { setTimeout as sleep } from 'node:timers/promises';
import { ToolcapError } from '../../../../clients/typescript/errors';
import { mergeObjects } from '../../../../proto/typescript/merge-objects';
import type { Limiter } from '../../../limiter/limiter';
import { ReservationManager } from '../../reservations';
import { ZERO_AMOUNTS } from '../zero-amounts';
import { FLUSH_TIMEOUT_MS, type CallIdentity, type Decider } from './decider';

/** Decides in this process. */
export function createLocalDecider(
  limiter: Limiter,
  closeLimiter: () => Promise<void>,
  identity: CallIdentity,
): Decider {
  const reservations = new ReservationManager(limiter);
  const plainFields = { ...identity, reserve: false };
  // Under a `proxy` section, a call has the same `protocol` and amounts as on an `mcp` route.
  const proxyFields = {
    ...plainFields,
    attributes: { ...identity.attributes, protocol: 'mcp' },
    amounts: ZERO_AMOUNTS,
  };
  return {
    async reserveCall(fields, _request, signal) {
      const call = mergeObjects(fields, limiter.rules.proxy ? proxyFields : plainFields);
      const { response: reservation, error } = await reservations.reserveCall(call, () => signal.aborted);
      if (error) throw new ToolcapError(error.code, error.message);
      return reservation;
    },
    async close() {
      await Promise.race([reservations.flushSettlements(), sleep(FLUSH_TIMEOUT_MS, null, { ref: false })]);
      await closeLimiter();
    },
  };
}
