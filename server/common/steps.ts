// Long computations are generators that yield between short steps, so that a server can interleave them with calls.
import { setImmediate, setTimeout as sleep } from 'node:timers/promises';

export type Steps<Result = void> = Generator<undefined, Result, undefined>;

const TIME_SLICE_MS = 1;
/** A slice that overruns by this much, usually for garbage collection, is followed by as much idle time. */
const OVERRUN_MS = 3;

/** `onSliceEnd` is called after each slice of a computation but its last. */
export const sliceHooks: { onSliceEnd?: () => void } = {};

/** Runs all of `steps` synchronously. */
export function runSteps<Result>(steps: Steps<Result>): Result {
  for (;;) {
    const step = steps.next();
    if (step.done) return step.value;
  }
}

/** Runs `steps` for at most TIME_SLICE_MS per event-loop iteration. */
export async function runStepsInSlices<Result>(steps: Steps<Result>): Promise<Result> {
  for (;;) {
    await setImmediate();
    const endMs = performance.now() + TIME_SLICE_MS;
    do {
      const step = steps.next();
      if (step.done) return step.value;
    } while (performance.now() < endMs);
    sliceHooks.onSliceEnd?.();
    // A call needs several event-loop iterations, so consecutive long slices would all delay it.
    if (performance.now() > endMs + OVERRUN_MS) await sleep(OVERRUN_MS);
  }
}

/** Maps `items` with one step per item. */
export function* mapInSteps<Item, Result>(
  items: Iterable<Item>,
  mapItem: (item: Item) => Result,
): Steps<Result[]> {
  const results: Result[] = [];
  for (const item of items) {
    results.push(mapItem(item));
    yield;
  }
  return results;
}

/** Groups `items` by key, with one step per item. */
export function* groupInSteps<Item, Key>(
  items: Iterable<Item>,
  getKey: (item: Item) => Key,
): Steps<Map<Key, Item[]>> {
  const groups = new Map<Key, Item[]>();
  for (const item of items) {
    const key = getKey(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
    yield;
  }
  return groups;
}
