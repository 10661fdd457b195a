// Sets up the OpenTelemetry SDK. Only load-tracing.ts may import this module's values.
import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { diag, DiagLogLevel } from '@opentelemetry/api';
import { setGlobalErrorHandler } from '@opentelemetry/core';
import {
  defaultResource,
  detectResources,
  envDetector,
  resourceFromAttributes,
} from '@opentelemetry/resources';
import { BatchSpanProcessor, type SpanExporter } from '@opentelemetry/sdk-trace-base';
import type { Logger } from 'pino';
import { readPackageVersion } from '../../../proto/typescript/package-root';
import type { Limiter, LimiterOptions } from '../../limiter/limiter';
import { createThrottledLogger } from '../../store/redis/throttled-logger';
import { ProxySpan } from './proxy-span';
import type { TracingSettings } from './settings';
import { SpanFactory } from './span-factory';

export interface Tracing {
  /** Creates a limiter that records a span for each sampled decision and settlement. */
  createLimiter(options: LimiterOptions): Promise<Limiter>;
  createProxySpan(name: string, traceparent: unknown): ProxySpan;
  /** Exports the queued spans, or drops them after `timeoutMs`. Never rejects. */
  flushSpans(timeoutMs: number): Promise<void>;
}

const EXPORTER_LOADERS: Record<
  TracingSettings['protocol'],
  () => Promise<{ OTLPTraceExporter: new () => SpanExporter }>
> = {
  'http/protobuf': () => import('@opentelemetry/exporter-trace-otlp-proto'),
  'http/json': () => import('@opentelemetry/exporter-trace-otlp-http'),
  grpc: () => import('@opentelemetry/exporter-trace-otlp-grpc'),
};

/** Sends the SDK's warnings to `log`. Returns the handler of a failed export. */
function routeDiagnostics(log: Logger): (error: unknown) => void {
  const logThrottled = createThrottledLogger(log);
  const logWarning = (cause: string) => logThrottled('the OpenTelemetry SDK reported a problem', { cause });
  diag.setLogger(
    { error: logWarning, warn: logWarning, info: logWarning, debug: logWarning, verbose: logWarning },
    { logLevel: DiagLogLevel.WARN, suppressOverrideMessage: true },
  );
  const logExportError = (error: unknown): void => {
    const { message, code } = error as NodeJS.ErrnoException;
    logThrottled('spans were dropped because their export failed', { cause: message || code });
  };
  setGlobalErrorHandler(logExportError);
  return logExportError;
}

function buildResource() {
  const defaults = {
    'service.name': 'toolcap',
    'service.version': readPackageVersion(),
    'host.name': hostname(),
    'process.pid': process.pid,
  };
  return defaultResource()
    .merge(resourceFromAttributes(defaults))
    .merge(detectResources({ detectors: [envDetector] }));
}

export async function startTracing(settings: TracingSettings, log: Logger): Promise<Tracing> {
  const logExportError = routeDiagnostics(log);
  const { OTLPTraceExporter } = await EXPORTER_LOADERS[settings.protocol]();
  // Its queue is bounded, so a slow or unreachable receiver only loses spans.
  const processor = new BatchSpanProcessor(new OTLPTraceExporter());
  const factory = new SpanFactory(settings, { resource: buildResource(), spanProcessors: [processor] });
  return {
    // Imported on demand, because `toolcap mcp` needs no limiter if it has a server.
    createLimiter: async (options) =>
      new (await import('./traced-limiter.js')).TracedLimiter(options, factory),
    createProxySpan: (name, traceparent) => new ProxySpan(factory, name, traceparent),
    async flushSpans(timeoutMs) {
      const timeout = sleep(timeoutMs, undefined, { ref: false }).then(() => {
        throw new Error(`the receiver did not respond within ${timeoutMs} ms of the shutdown`);
      });
      await Promise.race([processor.shutdown(), timeout]).catch(logExportError);
    },
  };
}
