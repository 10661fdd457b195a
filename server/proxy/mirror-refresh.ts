import type { TableMirror } from '../store/tables/table-mirror';

/**
 * Returns a function that resolves to true when `mirror` has the changes made before the call, or to false if the
 * store failed. Concurrent calls share a read, so that requests with bad credentials cannot flood the store.
 */
export function createMirrorRefresher<Value>(mirror: TableMirror<Value>): () => Promise<boolean> {
  let currentRead: Promise<unknown> = Promise.resolve();
  let nextRead: Promise<boolean> | undefined;
  return () =>
    (nextRead ??= currentRead.then(() => {
      nextRead = undefined;
      return (currentRead = mirror.synchronizeEntries());
    }));
}
