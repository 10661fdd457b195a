import type { Attributes, Span } from '@opentelemetry/api';
import type { Decision } from '../../../proto/typescript/messages';
import { buildToolAttributes, recordOutcome } from './attributes';
import { formatTraceparent, type SpanFactory } from './span-factory';
import { getTraceId, isTraceparent } from './traceparent';

/** The span of a proxied call. It is created on first use, because an MCP request has its parent in its body. */
export class ProxySpan {
  private readonly startTimeMs = performance.now();
  private parent: string | undefined;
  private startedSpan: Span | undefined;

  constructor(
    private readonly factory: SpanFactory,
    private readonly name: string,
    traceparent: unknown,
  ) {
    this.setParent(traceparent);
  }

  /** Call it before any other method. An invalid `traceparent` is ignored. */
  setParent(traceparent: unknown): void {
    if (isTraceparent(traceparent)) this.parent = traceparent;
  }

  /** A call in a batch keeps `ownTraceparent`, if that differs from the parent of this span. */
  getChildTraceparent(ownTraceparent?: string): string {
    const hasOtherParent = ownTraceparent !== this.parent && isTraceparent(ownTraceparent);
    return hasOtherParent ? ownTraceparent : formatTraceparent(this.span);
  }

  /** Makes this span the upstream's parent. `tracestate` is kept only if it belongs to the same trace. */
  injectHeaders(headers: Record<string, string | string[]>): void {
    const { traceparent } = headers;
    const { traceId } = this.span.spanContext();
    if (!isTraceparent(traceparent) || getTraceId(traceparent) !== traceId) delete headers.tracestate;
    headers.traceparent = formatTraceparent(this.span);
  }

  recordDecision(tool: string, { rule }: Decision): void {
    this.span.setAttributes({ ...buildToolAttributes(tool), 'toolcap.rule': rule || undefined });
  }

  /** Only the first call has an effect. */
  endSpan(outcome: string, isError: boolean, attributes: Attributes = {}): void {
    const { span } = this;
    if (!span.isRecording()) return;
    recordOutcome(span.setAttributes(attributes), outcome, isError);
    span.end();
  }

  private get span(): Span {
    return (this.startedSpan ??= this.factory.startParentSpan(this.name, this.parent, this.startTimeMs));
  }
}
