import type { Logger } from 'pino';
import { readTracingSettings } from './settings';
import type { Tracing } from './tracing';

/**
 * Returns undefined, and loads no OpenTelemetry module, if tracing is off. An invalid variable does not stop
 * the process, because a platform often sets OTEL_* for every program.
 */
export async function loadTracing(getLogger: () => Logger | Promise<Logger>): Promise<Tracing | undefined> {
  try {
    const settings = readTracingSettings(process.env);
    return settings && (await (await import('./tracing.js')).startTracing(settings, await getLogger()));
  } catch (error) {
    const log = await getLogger();
    log.error({ cause: (error as Error).message }, 'tracing is off because its configuration is invalid');
    return undefined;
  }
}
