// The part of the HTTP middleware that depends on no framework.
import { COST_FIELDS, validateFieldNames, type FieldNames } from '../../../proto/typescript/fields';
import { INVALID_ARGUMENT, type Call } from '../../../proto/typescript/messages';
import {
  PROBLEM_JSON,
  buildMalformedProblem,
  buildRefusalProblem,
  isOutage,
  type Problem,
} from '../../../proto/typescript/problem';
import { rateLimitHeaders } from '../../../proto/typescript/rate-limit-headers';
import type { Reservation } from '../../../proto/typescript/reservation';
import { validateString } from '../../../proto/typescript/validation';
import type { Client } from '../client';
import { ToolcapError, createInvalidArgumentError } from '../errors';
import { assertOptionNames } from '../options';
import { reserveWithClient } from '../client-reservation';
import { formatCaller, formatTool } from './call-fields';

export type RequestDescription = Partial<Pick<Call, 'tool' | 'cost' | 'attributes' | 'amounts'>>;

export interface MiddlewareOptions<Request> {
  client: Client;
  /** Returns the authenticated caller. Without one, the caller is the IP address of the connection's peer. */
  caller?: (request: Request) => string | undefined | Promise<string | undefined>;
  /** Returns the call's `cost`, `attributes` and `amounts`, or a `tool` that replaces the route's name. */
  describe?: (request: Request) => RequestDescription | undefined | Promise<RequestDescription | undefined>;
  /** Returns true for a request that is not limited, such as a health check. */
  skip?: (request: Request) => boolean;
}

/** What an adapter reads from its framework's request. */
export interface RequestFields {
  method: string;
  /** The pattern of the route that will handle the request, if there is one. */
  route: string | undefined;
  /** True if the middleware may run again with a more exact `route`. */
  isRouteProvisional?: boolean;
  peerAddress: string | undefined;
  traceparent: string | string[] | undefined;
}

export interface Admission {
  readonly headers: Record<string, string>;
  /** Set if the handler must not run. */
  readonly refusal?: { status: 429 | 503; body: string };
  /** Set if the call holds slots. It must be settled when the response ends. */
  readonly reservation?: Reservation;
}

const MIDDLEWARE_OPTIONS: FieldNames<MiddlewareOptions<never>> = {
  client: true,
  caller: true,
  describe: true,
  skip: true,
};
const DESCRIPTION_FIELDS: FieldNames<RequestDescription> = { ...COST_FIELDS, tool: true, attributes: true };

const buildRefusal = (problem: Problem, headers?: Record<string, string>): Admission => ({
  headers: { 'cache-control': 'no-store', 'content-type': PROBLEM_JSON, ...headers },
  refusal: { status: isOutage(problem) ? 503 : 429, body: JSON.stringify(problem) },
});

export function assertValidOptions<Request>(options: MiddlewareOptions<Request>): void {
  assertOptionNames(options, MIDDLEWARE_OPTIONS);
  const { client, ...callbacks } = options as Partial<Record<keyof typeof options, unknown>>;
  if (!client) throw createInvalidArgumentError('client is required');
  for (const [name, callback] of Object.entries(callbacks)) {
    if (callback !== undefined && typeof callback !== 'function') {
      throw createInvalidArgumentError(`${name} must be a function`);
    }
  }
}

/** Rejects if a callback throws, or if the client is closed or has a wrong token. */
export async function admitRequest<Request>(
  { client, caller, describe }: MiddlewareOptions<Request>,
  request: Request,
  { method, route, peerAddress, traceparent }: RequestFields,
): Promise<Admission> {
  const callerName = caller && (await caller(request));
  const description = describe && (await describe(request));
  const descriptionError =
    description && validateFieldNames('the description', description, DESCRIPTION_FIELDS);
  if (descriptionError) throw createInvalidArgumentError(descriptionError);
  const call: Call = {
    caller: formatCaller(callerName || peerAddress),
    tool: description?.tool ?? formatTool(method, route),
    cost: description?.cost,
    attributes: description?.attributes,
    amounts: description?.amounts,
    // The costs are final, so only a call that takes a slot needs a receipt and a settlement.
    reserve: false,
    // An invalid header must not make the call malformed.
    traceparent: validateString(traceparent) ? undefined : (traceparent as string),
  };
  try {
    const reservation = await reserveWithClient(client, call);
    const { decision } = reservation;
    const headers = rateLimitHeaders(decision);
    if (!decision.allowed) return buildRefusal(buildRefusalProblem(decision), headers);
    if (decision.receipt) return { headers, reservation };
    void reservation.settleCall();
    return { headers };
  } catch (error) {
    if (!(error instanceof ToolcapError) || error.code !== INVALID_ARGUMENT) throw error;
    return buildRefusal(buildMalformedProblem(error.message));
  }
}
