// Tunes V8's garbage collector for a sidecar. Node accepts most of these flags only on its own command line,
// which the `toolcap` command does not control, so they are set at run time.
import { PerformanceObserver } from 'node:perf_hooks';
import { getHeapSpaceStatistics, setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import { sliceHooks } from '../common/steps';

const V8_FLAGS = [
  // With ample memory, V8 lets the heap grow to four times its live size.
  '--heap-growing-percent=25',
  // Per-call objects are short-lived, but in-flight batches can mislead V8 into pretenuring them.
  '--no-allocation-site-pretenuring',
  // This task collects the young generation when it is 80% full, which promotes more of the calls in flight.
  '--no-minor-gc-task',
  // Helper threads add more CPU time to a collection this small than they remove from its pause.
  '--no-parallel-scavenge',
];

/** Node 20 and 22 grow to 16 MiB, and Node 24 to 64 MiB. A smaller size promotes more of the calls in flight. */
const MAX_SEMI_SPACE_BYTES = 14 * 2 ** 20;
const SEMI_SPACE_FLAGS = ['--max-semi-space-size', '--min-semi-space-size', '--semi-space-growth-factor'];

const MAX_RELOAD_YOUNG_BYTES = 3 * 2 ** 20;

const getNewSpace = () => getHeapSpaceStatistics().find(({ space_name }) => space_name === 'new_space');

const getFlagName = (flag: string): string => flag.replaceAll('_', '-').replace(/^"?--?(no-?)?|[="].*$/g, '');

function isSetByUser(flag: string): boolean {
  const userFlags = [...process.execArgv, ...(process.env.NODE_OPTIONS ?? '').split(/\s+/)];
  return userFlags.some((userFlag) => getFlagName(userFlag) === getFlagName(flag));
}

/**
 * V8 reads `--max-semi-space-size` only at startup, but reads the growth factor whenever it grows the space.
 * V8 shrinks the space of an idle process, and the factor lets it grow close to the maximum in one step.
 */
function limitSemiSpace(): void {
  let growthFactor = 2;
  const updateGrowthFactor = (): void => {
    const space = getNewSpace();
    if (!space) return;
    const capacityBytes = space.space_used_size + space.space_available_size;
    const newFactor = Math.max(1, Math.floor(MAX_SEMI_SPACE_BYTES / capacityBytes));
    if (newFactor !== growthFactor)
      setFlagsFromString(`--semi-space-growth-factor=${(growthFactor = newFactor)}`);
  };
  updateGrowthFactor();
  new PerformanceObserver(updateGrowthFactor).observe({ type: 'gc' });
}

let collectGarbage: ((options: { type: 'minor' }) => void) | undefined;

/** Most objects of a reload survive, and copying a full semi-space of them would pause calls for 30 ms. */
function collectYoungObjects(): void {
  if ((getNewSpace()?.space_used_size ?? 0) < MAX_RELOAD_YOUNG_BYTES) return;
  if (!collectGarbage) setFlagsFromString('--expose-gc');
  (collectGarbage ??= runInNewContext('gc') as NonNullable<typeof collectGarbage>)({ type: 'minor' });
}

/** Call once per process. A flag on Node's command line or in `NODE_OPTIONS` takes precedence. */
export function applyHeapSettings(): void {
  for (const flag of V8_FLAGS) if (!isSetByUser(flag)) setFlagsFromString(flag);
  if (!SEMI_SPACE_FLAGS.some(isSetByUser)) limitSemiSpace();
  sliceHooks.onSliceEnd = collectYoungObjects;
}
