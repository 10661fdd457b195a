import { LRUCache } from 'lru-cache';
import { isObject } from '../../../proto/typescript/validation';
import { normalizeAlphanumeric } from './column-resolver';
import type { Row } from './types';

/** Bounds the depth, and the work per key. */
const MAX_PATH_LENGTH = 200;

const normalizedPaths = new LRUCache<string, string>({ max: 2000, memoMethod: normalizeAlphanumeric });

/** Keyed by `normalizeAlphanumeric` of a path such as `request.headers.User-Agent`. */
export type FlatValues = Map<string, unknown>;

/** Includes each nested object itself. An array, such as a header in Caddy's log, stands for its first element. */
export function flattenValues(
  values: Row['values'],
  prefix = '',
  flatValues: FlatValues = new Map(),
): FlatValues {
  for (const key in values) {
    if (prefix.length + key.length > MAX_PATH_LENGTH) continue;
    const value: unknown = Array.isArray(values[key]) ? values[key][0] : values[key];
    const name = normalizedPaths.memo(prefix + key);
    flatValues.set(name, flatValues.get(name) ?? value);
    if (isObject(value)) flattenValues(value, `${prefix}${key}.`, flatValues);
  }
  return flatValues;
}
