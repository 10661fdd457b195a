import { clampTimerDelay } from '../../proto/typescript/timers';

const callbacksBySignal = new WeakMap<AbortSignal, Set<() => void>>();

function registerSignal(signal: AbortSignal): Set<() => void> {
  const callbacks = new Set<() => void>();
  callbacksBySignal.set(signal, callbacks);
  signal.addEventListener('abort', () => callbacks.forEach((callback) => callback()), { once: true });
  return callbacks;
}

/**
 * Calls `callback` when `signal` aborts, and returns a function that unregisters it. All callbacks of a
 * signal share one event listener, because thousands of calls may use the same signal: Node warns above 10
 * listeners, and adds and removes them in linear time.
 */
export function addAbortCallback(signal: AbortSignal, callback: () => void): () => void {
  const callbacks = callbacksBySignal.get(signal) ?? registerSignal(signal);
  callbacks.add(callback);
  return () => callbacks.delete(callback);
}

/** Resolves after `durationMs`, or as soon as one of `signals` aborts. */
export function sleepUnlessAborted(
  durationMs: number,
  ...signals: (AbortSignal | undefined)[]
): Promise<void> {
  if (signals.some((signal) => signal?.aborted)) return Promise.resolve();
  return new Promise((resolve) => {
    const endSleep = (): void => {
      clearTimeout(timer);
      for (const removeCallback of callbackRemovers) removeCallback?.();
      resolve();
    };
    const timer = setTimeout(endSleep, clampTimerDelay(durationMs));
    const callbackRemovers = signals.map((signal) => signal && addAbortCallback(signal, endSleep));
  });
}
