// Converts the decision of a call group into an Envoy RateLimitResponse.
import {
  RateLimitResponse_Code as Code,
  type RateLimitRequest,
  type RateLimitResponse,
  type RateLimitResponse_DescriptorStatus as DescriptorStatus,
  type RateLimitResponse_Header as Header,
} from '../../../proto/typescript/generated/envoy/service/ratelimit/v3/rls';
import { MAX_BATCH_CALLS, type Decision, type RuleStatus } from '../../../proto/typescript/messages';
import { rateLimitHeaders } from '../../../proto/typescript/rate-limit-headers';
import type { GroupDecision } from '../../limiter/call-group';
import { isMoreLimited } from '../../limiter/decision';
import {
  OUTAGE_HEADER,
  PROBLEM_JSON,
  isOutage,
  buildMalformedProblem,
  buildRefusalProblem,
  type Problem,
} from '../../../proto/typescript/problem';
import { UNIT_BY_WINDOW_MS } from './units';

const MAX_UINT32 = 2 ** 32 - 1;

function buildStatus(decision: Decision): DescriptorStatus {
  const code = decision.allowed ? Code.OK : Code.OVER_LIMIT;
  const durationMs = decision.allowed ? decision.resetAfterMs : decision.retryAfterMs;
  const durationUntilReset = durationMs > 0 ? { seconds: Math.ceil(durationMs / 1000) } : undefined;
  if (decision.remaining === undefined) return { code, durationUntilReset };
  const windowMs = decision.rules.find((rule) => rule.name === decision.rule)?.windowMs;
  return {
    code,
    currentLimit: {
      requestsPerUnit: Math.min(decision.limit, MAX_UINT32),
      unit: UNIT_BY_WINDOW_MS.get(windowMs),
      name: decision.rule,
    },
    limitRemaining: Math.min(decision.remaining, MAX_UINT32),
    durationUntilReset,
  };
}

const buildRefusal = (
  problem: Problem,
  statuses: DescriptorStatus[],
  headers: Header[],
): RateLimitResponse => ({
  overallCode: Code.OVER_LIMIT,
  statuses,
  responseHeadersToAdd: [
    ...headers,
    ...(isOutage(problem) ? [OUTAGE_HEADER] : []),
    { key: 'content-type', value: PROBLEM_JSON },
  ],
  rawBody: Buffer.from(JSON.stringify(problem)),
});

/** A rule can have several subjects in one request, but its name identifies one policy in the headers and the body. */
function deduplicateRules(decision: Decision): Decision {
  if (decision.rules.length < 2) return decision;
  const statusesByName = new Map<string, RuleStatus>();
  for (const status of decision.rules) {
    const duplicate = statusesByName.get(status.name);
    if (!duplicate || isMoreLimited(status, duplicate)) statusesByName.set(status.name, status);
  }
  if (statusesByName.size === decision.rules.length) return decision;
  return { ...decision, rules: [...statusesByName.values()] };
}

export function buildEnvoyResponse({
  decision: groupDecision,
  memberDecisions,
}: GroupDecision): RateLimitResponse {
  const decision = deduplicateRules(groupDecision);
  const statuses = memberDecisions.map(buildStatus);
  const valuesByName = rateLimitHeaders(decision);
  const headers = Object.keys(valuesByName).map((key) => ({ key, value: valuesByName[key] }));
  return decision.allowed
    ? { overallCode: Code.OK, statuses, responseHeadersToAdd: headers }
    : buildRefusal(buildRefusalProblem(decision), statuses, headers);
}

export function buildMalformedResponse(
  { descriptors = [] }: RateLimitRequest,
  detail: string,
): RateLimitResponse {
  // A response above the gateway's message size limit would become a gRPC error there.
  const statuses = descriptors.slice(0, MAX_BATCH_CALLS).map(() => ({ code: Code.OVER_LIMIT }));
  return buildRefusal(buildMalformedProblem(detail), statuses, []);
}
