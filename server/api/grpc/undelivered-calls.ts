import { buildZeroCosts } from '../../../proto/typescript/costs';
import type { ReceivedCall, Decision, Result } from '../../../proto/typescript/messages';
import type { Limiter } from '../../limiter/limiter';
import type { BatchSource } from '../../limiter/recent-charges';

/** Refunds the calls whose decisions were never sent, which no client can undo or settle. */
export async function refundUndeliveredCalls(
  limiter: Limiter,
  calls: readonly ReceivedCall[],
  results: readonly Result<Decision>[],
  source: BatchSource | undefined,
): Promise<void> {
  const settlements = calls.flatMap((call, index) => {
    const { allowed, receipt } = results[index]?.response ?? {};
    const receipts = allowed && source ? [`${source.reference}${index}`] : [];
    // A retry with the same request id gets the same receipt, so it must remain unsettled.
    if (receipt && !call.requestId) receipts.push(receipt);
    return receipts.map((settledReceipt) => ({ receipt: settledReceipt, ...buildZeroCosts(call) }));
  });
  if (settlements.length > 0) await limiter.settle(settlements);
}
