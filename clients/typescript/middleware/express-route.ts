// Finds the route that will handle a request. Express sets `request.route` only after its middleware has run,
// and has no public API for matching, so this walks the router's layers with their own matchers.
import {
  MAX_MOUNT_SEGMENTS,
  formatPattern,
  getLayers,
  getMountPattern,
  matchLayer,
  stripMountPath,
  type Application,
  type Layer,
  type Route,
} from './express-layer';

export interface RoutedRequest {
  readonly app: Application;
  readonly method: string;
  readonly baseUrl: string;
  readonly path: string;
}

/** A match that is not final is middleware, which names the request only if no route follows it. */
interface RouteMatch {
  pattern: string;
  isFinal: boolean;
  /** Whether a mounted application, whose routes are not visible, can handle the request first. */
  isProvisional: boolean;
}

const hasMethod = ({ methods }: Route, method: string): boolean =>
  Boolean(methods._all ?? methods[method] ?? (method === 'head' && methods.get));

/** Detects a route such as `app.all('/api/*splat', (request, response, next) => ...)`. */
const isMiddlewareRoute = ({ methods, stack }: Route, pattern: string): boolean =>
  (stack.at(-1)?.handle.length ?? 0) > 2 && (pattern.includes('*') || Boolean(methods._all ?? methods.trace));

function matchMount(layer: Layer, method: string, path: string): RouteMatch | undefined {
  const innerLayers = getLayers(layer.handle);
  const match = (innerLayers ?? layer.name === 'mounted_app') && matchLayer(layer, path);
  if (!match) return undefined;
  // `app.use` keeps a mounted application in a closure, so its routes are not visible.
  const innerMatch = innerLayers
    ? matchLayers(innerLayers, method, stripMountPath(path, match))
    : { pattern: '/*', isFinal: false, isProvisional: true };
  if (!innerMatch) return undefined;
  return { ...innerMatch, pattern: getMountPattern(layer, match).replace(/\/$/, '') + innerMatch.pattern };
}

function matchRoute(layer: Layer, route: Route, method: string, path: string): RouteMatch | undefined {
  if (!hasMethod(route, method) || !matchLayer(layer, path)) return undefined;
  const pattern = formatPattern(route.path);
  return { pattern, isFinal: !isMiddlewareRoute(route, pattern), isProvisional: false };
}

function matchLayers(layers: Layer[], method: string, path: string): RouteMatch | undefined {
  let bestMatch: RouteMatch | undefined;
  let isProvisional = false;
  for (const layer of layers) {
    const { route } = layer;
    const match = route ? matchRoute(layer, route, method, path) : matchMount(layer, method, path);
    if (!match) continue;
    isProvisional ||= match.isProvisional;
    // The longer pattern is the more specific one.
    if (match.isFinal || match.pattern.length > (bestMatch?.pattern.length ?? 0)) bestMatch = match;
    if (match.isFinal) break;
  }
  if (bestMatch) bestMatch.isProvisional = isProvisional;
  return bestMatch;
}

/** Returns whether nested mounts in `layers` reduce `path` to `innerPath`. */
function hasMountChain(layers: Layer[], path: string, innerPath: string): boolean {
  return layers.some((layer) => {
    const match = !layer.route && matchLayer(layer, path);
    if (!match) return false;
    const remainingPath = stripMountPath(path, match);
    return (
      remainingPath === innerPath || hasMountChain(getLayers(layer.handle) ?? [], remainingPath, innerPath)
    );
  });
}

/**
 * Returns the end of `baseUrl` that the mounts in `layers` matched. `mountPattern` does not account for a
 * `Router` that mounts the application, or for a second mount of it.
 */
function findRouterPath(layers: Layer[], mountPattern: string, baseUrl: string, path: string): string {
  let segments = baseUrl.split('/').slice(mountPattern.split('/').length);
  while (segments.length > 0) {
    const routerPath = `/${segments.join('/')}`;
    if (hasMountChain(layers, routerPath + path, path)) return routerPath;
    segments = segments.slice(1).slice(-MAX_MOUNT_SEGMENTS);
  }
  return '';
}

const getApplicationPattern = ({ parent, mountpath }: Application): string =>
  parent ? getApplicationPattern(parent) + formatPattern(mountpath).replace(/\/$/, '') : '';

export function findExpressRoute({ app, method, baseUrl, path }: RoutedRequest): RouteMatch | undefined {
  const layers = getLayers(app) ?? [];
  const mountPattern = getApplicationPattern(app);
  const routerPath = baseUrl && findRouterPath(layers, mountPattern, baseUrl, path);
  const matchPath = (appPath: string) => matchLayers(layers, method.toLowerCase(), appPath);
  // Express reports the path `/` for both `/prefix` and `/prefix/`, which differ under strict routing.
  const match =
    (routerPath && path === '/' ? matchPath(routerPath) : undefined) ?? matchPath(routerPath + path);
  if (match) match.pattern = mountPattern + match.pattern;
  return match;
}
