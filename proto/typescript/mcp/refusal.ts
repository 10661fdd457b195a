// Tool results for calls that did not run. MCP defines no rate-limit error, and a tool result always
// reaches the model, whereas a protocol error may not.
import type { Decision } from '../messages';
import { formatLimit, formatRemainingCapacity } from '../remaining-capacity';
import { appendRuleMessage } from '../rule-message';

export interface ErrorResult {
  resultType: 'complete';
  isError: true;
  content: [{ type: 'text'; text: string }];
  _meta?: Record<string, unknown>;
}

const SECOND = { name: 'second', seconds: 1 };
const LARGER_UNITS = [
  { name: 'day', seconds: 86_400 },
  { name: 'hour', seconds: 3600 },
  { name: 'minute', seconds: 60 },
];

/** Rounds `durationMs` up, in the largest unit that keeps the rounding error within 10%. */
function formatDuration(durationMs: number): string {
  const totalSeconds = Math.ceil(durationMs / 1000);
  const unit = LARGER_UNITS.find(({ seconds }) => totalSeconds >= 10 * seconds) ?? SECOND;
  const unitCount = Math.ceil(totalSeconds / unit.seconds);
  return `${unitCount} ${unit.name}${unitCount === 1 ? '' : 's'}`;
}

function formatRefusalCause(decision: Decision): string {
  const { reason, rule, limit, retryAfterMs, waitsForSlot } = decision;
  const limitName = `the rate limit ${JSON.stringify(rule)}`;
  const remainingCapacity = formatRemainingCapacity(decision);
  const capacityNote = remainingCapacity ? ` ${remainingCapacity}.` : '';
  // Omit `retryAfterMs`: it is the time until a lease expires, and slots are usually released much sooner.
  if (waitsForSlot) {
    const cause = remainingCapacity ? 'has too few free slots for it' : 'permits no more concurrent calls';
    return (
      `${limitName} ${cause}.${capacityNote} ` +
      'Try again when a running call has finished, which may be at any moment.'
    );
  }
  const retryAdvice = `Try again in ${formatDuration(retryAfterMs)}`;
  if (reason === 'REASON_STORE_UNAVAILABLE') return `its rate limit could not be checked. ${retryAdvice}.`;
  if (reason === 'REASON_INVALID_ARGUMENT') return `${limitName} cannot count it.`;
  if (reason === 'REASON_BLOCKED') {
    return `an operator has blocked it. ${retryAfterMs > 0 ? retryAdvice : 'Do not try again'}.`;
  }
  if (reason === 'REASON_OVER_LIMIT') {
    return remainingCapacity
      ? `the call exceeds the remaining capacity.${capacityNote} ${retryAdvice} for a call of this size.`
      : `${limitName} has been reached. ${retryAdvice}.`;
  }
  if (limit > 0) {
    return (
      `${limitName} permits at most ${formatLimit(decision)}, and the call needs more.${capacityNote} ` +
      'Waiting will not help a call of this size.'
    );
  }
  const cause = rule ? `${limitName} does not permit it` : 'no rule permits it';
  return `${cause}. Waiting will not help, so do not try again.`;
}

export const formatRefusalReason = (decision: Decision): string =>
  appendRuleMessage(formatRefusalCause(decision), decision);

export const buildErrorResult = (text: string): ErrorResult => ({
  resultType: 'complete',
  isError: true,
  content: [{ type: 'text', text }],
});

/** Builds an error result whose text tells the model that the tool did not run, followed by `reason`. */
export const buildNotRunResult = (reason: string): ErrorResult =>
  buildErrorResult(`The tool did not run: ${reason}`);

export function buildRefusalResult(decision: Decision): ErrorResult {
  const { reason, rule, retryAfterMs, limit, remaining, degraded, waitsForSlot } = decision;
  return {
    ...buildNotRunResult(formatRefusalReason(decision)),
    _meta: { 'toolcap/refusal': { reason, rule, retryAfterMs, limit, remaining, degraded, waitsForSlot } },
  };
}
