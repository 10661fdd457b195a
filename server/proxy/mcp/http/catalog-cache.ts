// Keeps the tool catalogs of recent sessions, which outlive the tracker of an idle session.
import { LRUCache } from 'lru-cache';
import { ToolCatalog, type CatalogSource } from '../../../../clients/typescript/mcp/tool-catalog';
import type { Exchange } from '../../http/exchange';
import type { HeaderMap } from '../../http/headers';

const MAX_CACHE_SIZE = 2 * 1024 * 1024;
const MIN_ENTRY_SIZE = 256;
/** The notification of a changed list can reach another replica. */
const CATALOG_TTL_MS = 3_600_000;
const PER_REQUEST_HEADER_PATTERN = /^(mcp-(method|name|param-)|traceparent|tracestate|baggage)/;

/** Without a session, a server may select its tools by any header. */
function buildStatelessKey({ route, identity }: Exchange, headers: HeaderMap): string {
  const entries = Object.entries(headers).filter(([name]) => !PER_REQUEST_HEADER_PATTERN.test(name));
  return JSON.stringify([route.path, identity.caller, entries.sort(([a], [b]) => (a < b ? -1 : 1))]);
}

export class CatalogCache {
  private readonly catalogs = new LRUCache<string, ToolCatalog>({
    maxSize: MAX_CACHE_SIZE,
    ttl: CATALOG_TTL_MS,
  });

  createSource(exchange: Exchange, headers: HeaderMap, sessionId: string | undefined): CatalogSource {
    const { catalogs } = this;
    const buildKey = () => sessionId ?? buildStatelessKey(exchange, headers);
    return {
      findCatalog: () => (catalogs.size > 0 ? catalogs.get(buildKey()) : undefined),
      addPage(cursor, response) {
        const key = buildKey();
        const catalog = catalogs.get(key) ?? new ToolCatalog();
        catalog.addPage(cursor, response);
        // The cache reads the size only of a new entry.
        catalogs.delete(key);
        catalogs.set(key, catalog, { size: MIN_ENTRY_SIZE + key.length + catalog.size });
      },
    };
  }

  deleteSession(sessionId: string): void {
    this.catalogs.delete(sessionId);
  }
}
