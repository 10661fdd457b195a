// Samples and starts spans. A parent is always passed explicitly, so no async context has to be tracked.
import { ROOT_CONTEXT, SpanKind, trace, TraceFlags } from '@opentelemetry/api';
import type { Context, Span, Tracer } from '@opentelemetry/api';
import { parseTraceParent } from '@opentelemetry/core';
import {
  AlwaysOnSampler,
  BasicTracerProvider,
  ParentBasedSampler,
  SamplingDecision,
  TraceIdRatioBasedSampler,
  type Sampler,
  type TracerConfig,
} from '@opentelemetry/sdk-trace-base';
import { mergeObjects } from '../../../proto/typescript/merge-objects';
import type { TracingSettings } from './settings';
import { getTraceId, isTraceparent } from './traceparent';

/** The index of the hexadecimal digit that has the sampled flag, and its values without that flag. */
const SAMPLED_DIGIT_INDEX = 54;
const UNSAMPLED_DIGITS = '02468ace';

/** `parseTraceParent` accepts fewer characters than `isTraceparent` does in the fields of a later version. */
const VERSION_00_LENGTH = 55;

function buildParentContext(traceparent: string | undefined): Context {
  const parent = isTraceparent(traceparent) && parseTraceParent(traceparent.slice(0, VERSION_00_LENGTH));
  return parent ? trace.setSpanContext(ROOT_CONTEXT, mergeObjects(parent, { isRemote: true })) : ROOT_CONTEXT;
}

export function formatTraceparent(span: Span): string {
  const { traceId, spanId, traceFlags } = span.spanContext();
  return `00-${traceId}-${spanId}-0${traceFlags & TraceFlags.SAMPLED}`;
}

export class SpanFactory {
  private readonly ratioSampler: TraceIdRatioBasedSampler;
  private readonly samplingTracer: Tracer;
  /** For the spans that `isSampled` has selected. */
  private readonly recordingTracer: Tracer;

  constructor(
    private readonly settings: TracingSettings,
    config: TracerConfig,
  ) {
    const createTracer = (sampler: Sampler) =>
      new BasicTracerProvider({ ...config, sampler }).getTracer('toolcap');
    const root = (this.ratioSampler = new TraceIdRatioBasedSampler(settings.sampleRatio));
    this.samplingTracer = createTracer(settings.isParentBased ? new ParentBasedSampler({ root }) : root);
    this.recordingTracer = createTracer(new AlwaysOnSampler());
  }

  /** Returns undefined if the span is not sampled. */
  startLeafSpan(name: string, traceparent: string | undefined): Span | undefined {
    if (!this.isSampled(traceparent)) return undefined;
    return this.recordingTracer.startSpan(name, { kind: SpanKind.SERVER }, buildParentContext(traceparent));
  }

  /** A span that is not sampled still has a context, which passes that decision to its children. */
  startParentSpan(name: string, traceparent: string | undefined, startTime: number): Span {
    const options = { kind: SpanKind.SERVER, startTime };
    return this.samplingTracer.startSpan(name, options, buildParentContext(traceparent));
  }

  /** The SDK generates two ids and several objects before it samples, which is too slow for every call. */
  private isSampled(traceparent: string | undefined): boolean {
    const { isParentBased, sampleRatio } = this.settings;
    if (!isTraceparent(traceparent)) return Math.random() < sampleRatio;
    if (isParentBased) return !UNSAMPLED_DIGITS.includes(traceparent[SAMPLED_DIGIT_INDEX]!);
    const { decision } = this.ratioSampler.shouldSample(ROOT_CONTEXT, getTraceId(traceparent));
    return decision === SamplingDecision.RECORD_AND_SAMPLED;
  }
}
