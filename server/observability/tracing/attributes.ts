// Selects what a span records. It has no caller, attribute, argument, receipt or error message: each of them
// can contain a secret.
import { SpanStatusCode, type Attributes, type Span } from '@opentelemetry/api';
import { INVALID_ARGUMENT, type Decision, type Failure } from '../../../proto/typescript/messages';
import { CALL_CANCELLED } from '../../limiter/result';

const MAX_TOOL_LENGTH = 256;

/** A gateway's tool can be a URL, whose query has the arguments. `tool` is not yet validated. */
export const buildToolAttributes = (tool: unknown): Attributes =>
  typeof tool === 'string'
    ? { 'toolcap.tool': tool.slice(0, MAX_TOOL_LENGTH).split(/[?#]/, 1)[0]!.toWellFormed() }
    : {};

export function buildDecisionAttributes(decision: Decision): Attributes {
  const shadowRefusals = decision.rules.filter(({ shadow, allowed }) => shadow && !allowed);
  return {
    'toolcap.outcome': decision.allowed ? 'allowed' : 'refused',
    'toolcap.reason': decision.reason,
    'toolcap.rule': decision.rule || undefined,
    'toolcap.remaining': decision.remaining,
    'toolcap.retry_after_ms': decision.retryAfterMs || undefined,
    'toolcap.degraded': decision.degraded || undefined,
    'toolcap.shadow_refusals': shadowRefusals.length > 0 ? shadowRefusals.map(({ name }) => name) : undefined,
  };
}

export function recordOutcome(span: Span, outcome: string, isError: boolean): void {
  span.setAttribute('toolcap.outcome', outcome);
  if (isError) span.setAttribute('error.type', outcome).setStatus({ code: SpanStatusCode.ERROR });
}

export function recordFailure(span: Span, failure: Failure): void {
  if (failure === CALL_CANCELLED.error) recordOutcome(span, 'cancelled', false);
  else recordOutcome(span, failure.code === INVALID_ARGUMENT ? 'invalid' : 'unavailable', true);
}
