/** The largest delay that a timer supports. With a larger one, it fires immediately. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

export const clampTimerDelay = (delayMs: number): number => Math.min(Math.max(delayMs, 0), MAX_TIMER_MS);
