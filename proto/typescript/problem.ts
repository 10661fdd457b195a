// The RFC 9457 response body that a gateway or a middleware returns to its client for a refused call.
import type { Decision } from './messages';
import { formatRemainingCapacity } from './remaining-capacity';
import { appendRuleMessage } from './rule-message';

export const PROBLEM_JSON = 'application/problem+json';
const QUOTA_EXCEEDED_TYPE = 'https://iana.org/assignments/http-problem-types#quota-exceeded';
const OUTAGE_TYPE = 'https://iana.org/assignments/http-problem-types#temporary-reduced-capacity';

/** Tells a gateway that cannot receive a 503 from toolcap to send one to its client. */
export const OUTAGE_HEADER = { key: 'x-toolcap-status', value: '503' };

export interface Problem {
  type?: string;
  title: string;
  detail: string;
  'violated-policies'?: string[];
  reason?: Decision['reason'];
  retryAfterMs?: number;
}

/** Whether a refusal was caused by a store failure, not by the caller's usage. */
export const isOutage = ({ reason }: Pick<Problem, 'reason'>): boolean =>
  reason === 'REASON_STORE_UNAVAILABLE';

function formatRefusalDetail(decision: Decision): string {
  const { reason, rule, retryAfterMs } = decision;
  const remainingCapacity = formatRemainingCapacity(decision);
  const capacityNote = remainingCapacity ? ` ${remainingCapacity}.` : '';
  const retryHint = `Retry in ${Math.ceil(retryAfterMs / 1000)} s.`;
  switch (reason) {
    case 'REASON_NO_RULE':
      return 'No rule allows this call.';
    case 'REASON_BLOCKED':
      return `An operator has blocked this call. ${retryAfterMs > 0 ? retryHint : 'Do not retry.'}`;
    case 'REASON_INVALID_ARGUMENT':
      return `The rule "${rule}" cannot count this call.`;
    case 'REASON_NEVER_FITS':
      return `This call can never pass the rule "${rule}". Do not retry.${capacityNote}`;
    case 'REASON_STORE_UNAVAILABLE':
      return `The limit cannot be checked now. ${retryHint}`;
    default:
      return `This call is over the limit of the rule "${rule}". ${retryHint}${capacityNote}`;
  }
}

export function buildRefusalProblem(decision: Decision): Problem {
  const { reason, retryAfterMs, rules } = decision;
  const detail = appendRuleMessage(formatRefusalDetail(decision), decision);
  if (isOutage(decision)) {
    return { type: OUTAGE_TYPE, title: 'The rate limit store is unavailable', detail, reason, retryAfterMs };
  }
  return {
    type: QUOTA_EXCEEDED_TYPE,
    title: 'The call was refused',
    detail,
    'violated-policies': rules.filter((rule) => !rule.allowed && !rule.shadow).map(({ name }) => name),
    reason,
    retryAfterMs,
  };
}

export const buildMalformedProblem = (detail: string): Problem => ({
  title: 'The call is malformed',
  detail: detail,
});
