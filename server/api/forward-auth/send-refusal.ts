import type { ServerResponse } from 'node:http';
import { OUTAGE_HEADER, PROBLEM_JSON, isOutage, type Problem } from '../../../proto/typescript/problem';
import { sendJson } from '../http/respond';

/** nginx's `auth_request` accepts only these error statuses, and forwards headers but never a body. */
const AUTH_REQUEST_STATUSES = [401, 403];
const NON_PRINTABLE_RUN_PATTERN = /[^ -~]+/g;
const NON_PRINTABLE_CODE_UNIT_PATTERN = /[^ -~]/g;

const serializeAsciiJson = (value: unknown): string =>
  JSON.stringify(value).replace(
    NON_PRINTABLE_CODE_UNIT_PATTERN,
    (codeUnit) => `\\u${codeUnit.charCodeAt(0).toString(16).padStart(4, '0')}`,
  );

/** An outage gets a 503 instead of `refusalStatus`, unless that shows that the gateway cannot relay one. */
export function sendRefusal(
  response: ServerResponse,
  refusalStatus: number,
  problem: Problem,
  rateLimitHeaders?: Record<string, string>,
): void {
  const headers: Record<string, string> = {
    'cache-control': 'no-store',
    'content-type': PROBLEM_JSON,
    'x-toolcap-detail': problem.detail.toWellFormed().replace(NON_PRINTABLE_RUN_PATTERN, encodeURIComponent),
    ...rateLimitHeaders,
  };
  const isAuthRequest = AUTH_REQUEST_STATUSES.includes(refusalStatus);
  if (isAuthRequest) {
    headers['x-toolcap-problem'] = serializeAsciiJson(problem);
    if (isOutage(problem)) headers[OUTAGE_HEADER.key] = OUTAGE_HEADER.value;
  }
  sendJson(response, isOutage(problem) && !isAuthRequest ? 503 : refusalStatus, problem, headers);
}
