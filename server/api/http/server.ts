import type { IncomingMessage, RequestListener, ServerOptions, ServerResponse } from 'node:http';
import type { Logger } from 'pino';
import { DEFAULT_CHALLENGE, READ_ONLY_TOKEN_MESSAGE, type Authenticators } from '../../auth/bearer';
import { HttpError, sendError } from './respond';
import type { Route } from './route';
import { rejectBrowserRequest } from './browser-protection';

export const HTTP_SERVER_OPTIONS: ServerOptions = {
  // A forward-auth request includes all of the client's headers, including cookies.
  maxHeaderSize: 128 * 1024,
  requestTimeout: 30_000,
  // Exceeds the idle timeouts of nginx and Caddy, so that neither reuses a connection that is closing.
  keepAliveTimeout: 130_000,
};

const ADMIN_PATH_PATTERN = /^\/(console|v1\/admin)\b/;

interface HttpHandlerOptions {
  routes: Route[];
  authenticators: Authenticators;
  /** Whether the server listens on a loopback address or a Unix socket. */
  isLoopbackOnly: boolean;
  log: Logger;
}

function getRequestPath({ url = '' }: IncomingMessage): string {
  const queryIndex = url.indexOf('?');
  return queryIndex < 0 ? url : url.slice(0, queryIndex);
}

export function createHttpHandler({
  routes,
  authenticators,
  isLoopbackOnly,
  log,
}: HttpHandlerOptions): RequestListener {
  const routesByPath = new Map<string, Route[]>();
  for (const route of routes.filter(({ access }) => access !== 'admin' || authenticators.admin)) {
    routesByPath.set(route.path, [...(routesByPath.get(route.path) ?? []), route]);
  }

  const subpathRoots = routes.filter(({ matchesSubpaths }) => matchesSubpaths).map(({ path }) => path);

  function findRoutesBySubpath(path: string): Route[] | undefined {
    const rootPath = subpathRoots.find((root) => path.startsWith(`${root}/`));
    return rootPath === undefined ? undefined : routesByPath.get(rootPath);
  }

  function findRoute(request: IncomingMessage): Route {
    const path = getRequestPath(request);
    const candidates = routesByPath.get(path) ?? findRoutesBySubpath(path);
    if (!candidates) {
      const hint = ADMIN_PATH_PATTERN.test(path)
        ? 'the console and the admin routes exist only when TOOLCAP_ADMIN_TOKEN or TOOLCAP_VIEWER_TOKEN is set'
        : 'decisions are under /v1/, and /metrics and the probes are on the metrics port';
      throw new HttpError(404, `route not found; ${hint}`);
    }
    const requestMethod = request.method === 'HEAD' ? 'GET' : request.method;
    const route = candidates.find(({ method }) => method === undefined || method === requestMethod);
    if (route) return route;
    const allowedMethods = candidates.map(({ method }) => method).join(', ');
    throw new HttpError(405, `the method must be ${allowedMethods}`, { allow: allowedMethods });
  }

  function checkAccess(request: IncomingMessage, response: ServerResponse, route: Route): void {
    const authenticator = route.access === 'public' ? undefined : authenticators[route.access];
    if (!authenticator) rejectBrowserRequest(request, route, isLoopbackOnly);
    else if (route.access === 'admin' && authenticators.viewer?.(request.headers.authorization)) {
      // The console hides its controls if a response has this header.
      response.setHeader('x-toolcap-access', 'read-only');
      if (!route.isReadOnly) throw new HttpError(403, READ_ONLY_TOKEN_MESSAGE);
    } else if (!authenticator(request.headers.authorization)) {
      throw new HttpError(401, `send the ${route.access} token as "Authorization: Bearer TOKEN"`, {
        'www-authenticate': DEFAULT_CHALLENGE,
      });
    }
  }

  async function handleRequest(request: IncomingMessage, response: ServerResponse): Promise<void> {
    try {
      const route = findRoute(request);
      checkAccess(request, response, route);
      await route.handle(request, response);
    } catch (error) {
      const isHttpError = error instanceof HttpError;
      if (!isHttpError) log.error({ err: error, path: getRequestPath(request) }, 'an HTTP route failed');
      if (response.headersSent) response.destroy();
      else {
        sendError(response, isHttpError ? error : new HttpError(500, "internal error; see the server's log"));
      }
    }
  }

  return (request, response) => void handleRequest(request, response);
}
