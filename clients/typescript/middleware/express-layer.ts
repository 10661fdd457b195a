// The parts of Express's router that have no public API, and how they differ between versions.

export type PathPattern = string | RegExp | PathPattern[];

export interface Router {
  readonly stack?: Layer[];
}

export interface LayerMatch {
  readonly path: string;
  readonly params: Record<string, unknown>;
}

export interface Route {
  readonly path: PathPattern;
  readonly methods: Record<string, boolean | undefined>;
  readonly stack: Layer[];
}

export interface Layer extends LayerMatch {
  readonly name: string;
  readonly route?: Route;
  readonly handle: (Router | Application) & { readonly length: number };
  /** Set by Express 4. */
  readonly regexp?: RegExp;
  /** Set by Express 5. */
  readonly matchers?: readonly { readonly name: string }[];
  /** Set by Express 5.3 and later. */
  readonly rawPath?: PathPattern;
  /** Before Express 5.3, it returns a boolean and stores the match in the layer. */
  match(path: string): LayerMatch | boolean;
}

export interface Application {
  readonly mountpath: PathPattern;
  /** Not set for an application that a `Router` mounts. */
  readonly parent?: Application;
  /** Set by Express 4, where reading `router` throws. */
  readonly lazyrouter?: unknown;
  readonly _router?: Router;
  readonly router: Router;
}

/** Bounds the work for a mount with a wildcard. */
export const MAX_MOUNT_SEGMENTS = 16;
/** Express 4 ends the regular expression of a string's mount with this. */
const MOUNT_SUFFIX = String.raw`\/?(?=\/|$)`;
const LITERAL_SOURCE_PATTERN = /^\^(?:\\[/.]|[^\\^$.|?*+()[\]{}])*$/;

/** An array is named by its first path, so that a client cannot evade a limit with another one. */
export const formatPattern = (pattern: PathPattern): string =>
  Array.isArray(pattern) ? formatPattern(pattern[0] ?? '') : String(pattern);

/** Returns the layers of a router or an application. Other handlers have none. */
export function getLayers(handler: Router | Application): Layer[] | undefined {
  if (!('mountpath' in handler)) return handler.stack;
  return (handler.lazyrouter ? handler._router : handler.router)?.stack;
}

/** Returns the path that a mount's handler receives. In Express 4, `match.path` can end with an extra slash. */
export function stripMountPath(path: string, match: LayerMatch): string {
  const remainingPath = path.slice(match.path.length);
  return remainingPath.startsWith('/') ? remainingPath : `/${remainingPath}`;
}

export function matchLayer(layer: Layer, path: string): LayerMatch | undefined {
  try {
    const match = layer.match(path);
    return match === true ? { path: layer.path, params: layer.params } : match || undefined;
  } catch {
    // A parameter has an invalid percent-escape. Express responds with a 400.
    return undefined;
  }
}

/** Before 5.3, Express discards a mount's pattern. A segment is a parameter if changing it changes one. */
function inferMountPattern(layer: Layer, { path, params }: LayerMatch): string {
  const names = Object.keys(params);
  if (names.length === 0) return path.toLowerCase();
  const segments = path.split('/');
  if (segments.length > MAX_MOUNT_SEGMENTS) return '/*';
  const patternSegments = segments.map((segment, index) => {
    const probeParams = matchLayer(layer, segments.with(index, segment + segment).join('/'))?.params;
    const changedName =
      probeParams && names.find((name) => String(probeParams[name]) !== String(params[name]));
    return changedName ? `:${changedName}` : segment.toLowerCase();
  });
  // A parameter with a regular expression can reject the changed segment.
  for (const name of names.filter((name) => !patternSegments.includes(`:${name}`))) {
    const index = segments.findLastIndex((segment) => decodeURIComponent(segment) === params[name]);
    if (index >= 0) patternSegments[index] = `:${name}`;
  }
  return patternSegments.join('/');
}

/** Never returns text that the client chose, which could make each request another tool. */
export function getMountPattern(layer: Layer, match: LayerMatch): string {
  const { rawPath, regexp, matchers } = layer;
  if (rawPath !== undefined) return formatPattern(rawPath);
  if (matchers?.some(({ name }) => name === 'regexpMatcher')) return '/*';
  if (!regexp || match.path === '') return inferMountPattern(layer, match);
  const suffixIndex = regexp.source.indexOf(MOUNT_SUFFIX);
  if (suffixIndex < 0) return String(regexp);
  const firstSource = regexp.source.slice(0, suffixIndex);
  if (LITERAL_SOURCE_PATTERN.test(firstSource)) return firstSource.slice(1).replaceAll('\\', '');
  return Object.keys(match.params).length > 0 ? inferMountPattern(layer, match) : String(regexp);
}
