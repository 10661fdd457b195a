import type { Tracing } from '../../../observability/tracing/tracing';
import { FLUSH_TIMEOUT_MS, type Decider } from './decider';

/** Records a span for each tool call, from its decision until it is refused or settled. */
export const createTracedDecider = (decider: Decider, tracing: Tracing): Decider => ({
  async reserveCall(fields, request, signal) {
    const span = tracing.createProxySpan('tools/call', fields.traceparent);
    const reservation = await decider
      .reserveCall({ ...fields, traceparent: span.getChildTraceparent() }, request, signal)
      .catch((error: unknown) => {
        span.endSpan(signal.aborted ? 'client_closed' : 'proxy_error', !signal.aborted);
        throw error;
      });
    const { decision } = reservation;
    span.recordDecision(fields.tool, decision);
    if (!decision.allowed) span.endSpan('refused', false);
    return {
      decision,
      settleCall(costs) {
        span.endSpan('forwarded', false);
        return reservation.settleCall(costs);
      },
      refundCall() {
        span.endSpan('refunded', false);
        return reservation.refundCall();
      },
      stopRenewing() {
        span.endSpan('client_closed', false);
        reservation.stopRenewing();
      },
    };
  },
  async close() {
    await decider.close();
    await tracing.flushSpans(FLUSH_TIMEOUT_MS);
  },
});
