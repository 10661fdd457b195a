// Reads W3C `traceparent` values. It imports no OpenTelemetry module, because it also runs with tracing off.
import { mergeObjects } from '../../../proto/typescript/merge-objects';

/** Only versions after 00 may have more fields. An id of zeros is invalid. */
const TRACEPARENT_PATTERN =
  /^(?!ff|00.{54})[\da-f]{2}-(?!0{32})[\da-f]{32}-(?!0{16})[\da-f]{16}-[\da-f]{2}(?:-[!-+\--~]{1,256})?$/;

/** An index in a traceparent. */
const TRACE_ID_START = 3;
const TRACE_ID_END = 35;

export const isTraceparent = (value: unknown): value is string =>
  typeof value === 'string' && TRACEPARENT_PATTERN.test(value);

export const getTraceId = (traceparent: string): string => traceparent.slice(TRACE_ID_START, TRACE_ID_END);

/** Sets `header` on each request that has no traceparent of its own. Modifies the array, not its elements. */
export function applyTraceHeader<Request extends { traceparent?: string }>(
  requests: Request[],
  header: unknown,
): Request[] {
  if (!isTraceparent(header)) return requests;
  requests.forEach((request, index) => {
    if (request.traceparent === undefined || request.traceparent === '')
      requests[index] = mergeObjects(request, { traceparent: header });
  });
  return requests;
}
