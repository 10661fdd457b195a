import { listRules } from '../../admin/list-rules';
import { ADMIN_METHODS, type AdminMethod } from '../../admin/methods';
import { CALL_FIELDS, RENEWAL_FIELDS, SETTLEMENT_FIELDS } from '../../../proto/typescript/fields';
import { MAX_BATCH_CALLS, type Call, type Decision, type Result } from '../../../proto/typescript/messages';
import type { Limiter } from '../../limiter/limiter';
import { createInvalidResult } from '../../limiter/result';
import { applyTraceHeader } from '../../observability/tracing/traceparent';
import { createForwardAuthRoute, type ForwardAuthOptions } from '../forward-auth/route';
import { clearNullFields, parseBody, readBody, restoreExactArguments, validateMessage } from './json-body';
import { HttpError, sendJson, unwrapResult } from './respond';
import type { Route } from './route';

/** Replaces a malformed call in a batch, to preserve indexes. The limiter records it as invalid. */
const INVALID_CALL: Call = { caller: '', tool: '' };

interface RequestContext {
  isCancelled: () => boolean;
  traceHeader: unknown;
}

function parseBatch(body: Buffer): unknown[] {
  const { requests = [] } = parseBody<{ requests?: unknown }>(body, { requests: true });
  if (!Array.isArray(requests)) throw new HttpError(400, 'requests must be an array');
  if (requests.length > MAX_BATCH_CALLS) {
    throw new HttpError(400, `requests has over ${MAX_BATCH_CALLS} calls`);
  }
  return requests;
}

const createPostRoute = (
  path: string,
  access: Route['access'],
  handleBody: (body: Buffer, context: RequestContext) => Promise<object>,
): Route => ({
  method: 'POST',
  path,
  access,
  async handle(request, response) {
    const context = { isCancelled: () => response.destroyed, traceHeader: request.headers.traceparent };
    sendJson(response, 200, await handleBody(await readBody(request), context));
  },
});

/** Returns the result of `parse`. If it throws, records an invalid call and rethrows. */
function parseOrRecordInvalid<Message>(limiter: Limiter, parse: () => Message): Message {
  try {
    return parse();
  } catch (error) {
    limiter.recordInvalidCall();
    throw error;
  }
}

async function decideCall(
  limiter: Limiter,
  body: Buffer,
  { isCancelled, traceHeader }: RequestContext,
): Promise<Decision> {
  const call = parseOrRecordInvalid(limiter, () => parseBody(body, CALL_FIELDS));
  if (limiter.rules.argumentFields.size > 0) restoreExactArguments([call], body);
  return unwrapResult((await limiter.decide(applyTraceHeader([call], traceHeader), { isCancelled }))[0]!);
}

/** A malformed call gets its own error result, and does not affect the rest of the batch. */
async function decideBatch(
  limiter: Limiter,
  body: Buffer,
  { isCancelled, traceHeader }: RequestContext,
): Promise<Result<Decision>[]> {
  const requests = parseOrRecordInvalid(limiter, () => parseBatch(body));
  const errors = requests.map((json) => validateMessage('the call', json, CALL_FIELDS));
  const calls = requests.map((json, index) =>
    errors[index] ? INVALID_CALL : (clearNullFields(json) as Call),
  );
  if (limiter.rules.argumentFields.size > 0) restoreExactArguments(calls, body);
  const results = await limiter.decide(applyTraceHeader(calls, traceHeader), { isCancelled });
  return results.map((result, index) => (errors[index] ? createInvalidResult(errors[index]) : result));
}

export const createApiRoutes = (limiter: Limiter, forwardAuth: ForwardAuthOptions): Route[] => [
  createPostRoute('/v1/should-allow', 'decision', (body, context) => decideCall(limiter, body, context)),
  createPostRoute('/v1/should-allow-batch', 'decision', async (body, context) => ({
    results: await decideBatch(limiter, body, context),
  })),
  createPostRoute('/v1/settle', 'decision', async (body, { traceHeader }) => {
    const settlements = applyTraceHeader([parseBody(body, SETTLEMENT_FIELDS)], traceHeader);
    return unwrapResult((await limiter.settle(settlements))[0]!);
  }),
  createPostRoute('/v1/renew', 'decision', async (body) =>
    unwrapResult(await limiter.renew(parseBody(body, RENEWAL_FIELDS).receipt)),
  ),
  createForwardAuthRoute(limiter, forwardAuth),
  {
    method: 'GET',
    path: '/v1/admin/rules',
    access: 'admin',
    isReadOnly: true,
    handle: (_request, response) => sendJson(response, 200, { rules: listRules(limiter) }),
  },
  ...Object.values<AdminMethod>(ADMIN_METHODS)
    .filter((method) => method !== ADMIN_METHODS.ListRules)
    .map((method) => ({
      ...createPostRoute(`/v1/admin/${method.path}`, 'admin', async (body) =>
        unwrapResult(await method.handle(limiter, parseBody<object>(body, method.fieldNames))),
      ),
      isReadOnly: method.isReadOnly,
    })),
];
