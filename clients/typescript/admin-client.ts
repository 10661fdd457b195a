import type { MethodDefinition } from '@grpc/grpc-js';
import { MAX_PAGE_SIZE, type AdminMethods } from '../../proto/typescript/admin-messages';
import type { AdminRequest, AdminResponse, PageRequest } from '../../proto/typescript/admin-messages';
import type { FieldNames } from '../../proto/typescript/fields';
import { adminService } from '../../proto/typescript/services';
import { validateAdminRequest } from './admin-validation';
import { Connection, type ConnectionOptions } from './connection';
import { createClientClosedError, createInvalidArgumentError } from './errors';
import { assertOptionNames, assertPositiveTimeout } from './options';

export interface AdminClientOptions extends ConnectionOptions {
  /** The timeout of each request. Default: 30,000. */
  timeoutMs?: number;
}

export interface AdminRequestOptions {
  /** Overrides the client's `timeoutMs`. */
  timeoutMs?: number;
  /** If it aborts, the promise rejects with `signal.reason`. */
  signal?: AbortSignal;
}

/** Each RPC of AdminService, in camel case. */
export type AdminClient = {
  readonly [Name in keyof AdminMethods as Uncapitalize<Name>]: (
    request?: AdminRequest<Name>,
    options?: AdminRequestOptions,
  ) => Promise<AdminResponse<Name>>;
} & { close(): void };

/** Methods that scan the store take longer than a decision. */
const DEFAULT_TIMEOUT_MS = 30_000;
const CLIENT_OPTIONS: FieldNames<AdminClientOptions> = {
  address: true,
  token: true,
  tls: true,
  timeoutMs: true,
};
const REQUEST_OPTIONS: FieldNames<AdminRequestOptions> = { timeoutMs: true, signal: true };

function assertValidOptions(options: { timeoutMs?: number }, names: object): void {
  assertOptionNames(options, names);
  if (options.timeoutMs !== undefined) assertPositiveTimeout(options.timeoutMs);
}

/** Connects on the first request. It never retries one. */
export function createAdminClient(clientOptions: AdminClientOptions): AdminClient {
  assertValidOptions(clientOptions, CLIENT_OPTIONS);
  const connection = new Connection(clientOptions);
  let isClosed = false;

  const bindMethod =
    (method: MethodDefinition<object, object>) =>
    async (request: object = {}, options: AdminRequestOptions = {}): Promise<object> => {
      if (isClosed) throw createClientClosedError();
      assertValidOptions(options, REQUEST_OPTIONS);
      const error = validateAdminRequest(method, request);
      if (error) throw createInvalidArgumentError(error);
      const timeoutMs = options.timeoutMs ?? clientOptions.timeoutMs ?? DEFAULT_TIMEOUT_MS;
      return connection.callUnary(method, request, timeoutMs, options.signal);
    };
  const methods = Object.entries(adminService).map(([name, method]) => [
    name.replace(/^./, (letter) => letter.toLowerCase()),
    bindMethod(method as MethodDefinition<object, object>),
  ]);
  return {
    ...(Object.fromEntries(methods) as AdminClient),
    close() {
      isClosed = true;
      connection.close();
    },
  };
}

export type PageItem<Page> = Extract<Page[keyof Page], readonly unknown[]>[number];

/** Yields the entries of every page of a list method: `paginate(admin.listOverrides, { rule })`. */
export async function* paginate<Request extends PageRequest, Page extends { nextPageToken: string }>(
  listPage: (request: Request) => Promise<Page>,
  request?: NoInfer<Request>,
): AsyncGenerator<PageItem<Page>, void> {
  let pageToken = request?.pageToken;
  do {
    const page = await listPage({ pageSize: MAX_PAGE_SIZE, ...request, pageToken } as Request);
    yield* Object.values<unknown>(page).find(Array.isArray) as PageItem<Page>[];
    pageToken = page.nextPageToken;
  } while (pageToken);
}
