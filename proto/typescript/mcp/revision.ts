// From revision 2026-07-28 on, each request names its revision in `_meta`.
import { isObject } from '../validation';

export const REVISION_KEY = 'io.modelcontextprotocol/protocolVersion';

/** Undefined for a request of an older revision. */
export function readRevision({ _meta: meta }: Record<string, unknown>): string | undefined {
  const revision = isObject(meta) ? meta[REVISION_KEY] : undefined;
  return typeof revision === 'string' ? revision : undefined;
}
