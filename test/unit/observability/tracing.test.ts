import { readTracingSettings } from '../../../server/observability/tracing/settings';
import { SpanFactory } from '../../../server/observability/tracing/span-factory';
import { isTraceparent } from '../../../server/observability/tracing/traceparent';
import { readCodeBlocks } from '../../support/docs';

const ENDPOINT = { OTEL_EXPORTER_OTLP_ENDPOINT: 'http://127.0.0.1:1' };
const [TRACE_ID, SPAN_ID] = ['ab'.repeat(16), 'cd'.repeat(8)];

test.each([
  [{}],
  [{ OTEL_SERVICE_NAME: 'a', OTEL_EXPORTER_OTLP_METRICS_ENDPOINT: 'http://127.0.0.1:1' }],
  [{ OTEL_EXPORTER_OTLP_ENDPOINT: '' }],
  [{ ...ENDPOINT, OTEL_SDK_DISABLED: 'TRUE' }],
  [{ ...ENDPOINT, OTEL_TRACES_EXPORTER: 'none' }],
])('tracing is off with %j', (env) => {
  expect(readTracingSettings(env)).toBeUndefined();
});

test.each([
  [{ OTEL_TRACES_EXPORTER: 'console, otlp' }, {}],
  [{ OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: 'https://127.0.0.1:1/t', OTEL_SDK_DISABLED: 'false' }, {}],
  [{ OTEL_EXPORTER_OTLP_ENDPOINT: '127.0.0.1:1', OTEL_EXPORTER_OTLP_PROTOCOL: 'grpc' }, { protocol: 'grpc' }],
  [
    { ...ENDPOINT, OTEL_EXPORTER_OTLP_PROTOCOL: 'grpc', OTEL_EXPORTER_OTLP_TRACES_PROTOCOL: 'http/json' },
    { protocol: 'http/json' },
  ],
  [
    { ...ENDPOINT, OTEL_TRACES_SAMPLER: 'always_off' },
    { isParentBased: false, sampleRatio: 0 },
  ],
  [{ ...ENDPOINT, OTEL_TRACES_SAMPLER: 'traceidratio' }, { isParentBased: false }],
])('tracing is on with %j', (env, expected) => {
  expect(readTracingSettings(env)).toEqual({
    protocol: 'http/protobuf',
    isParentBased: true,
    sampleRatio: 1,
    ...expected,
  });
});

test('the example in tracing.md samples 1% of new traces', () => {
  const assignments = readCodeBlocks('docs/tracing.md', 'sh')[0].matchAll(/export (\w+)=(\S+)/g);
  const env = Object.fromEntries([...assignments].map(([, name, value]) => [name, value]));
  expect(readTracingSettings(env)).toEqual({
    protocol: 'http/protobuf',
    isParentBased: true,
    sampleRatio: 0.01,
  });
});

test.each([
  ['OTEL_TRACES_EXPORTER', 'zipkin'],
  ['OTEL_EXPORTER_OTLP_PROTOCOL', 'http'],
  ['OTEL_TRACES_SAMPLER', 'xray'],
  ['OTEL_TRACES_SAMPLER_ARG', '1%'],
  ['OTEL_TRACES_SAMPLER_ARG', '5'],
  ['OTEL_EXPORTER_OTLP_ENDPOINT', 'user:password@127.0.0.1:1'],
])('the error for %s=%s names the variable, and no password', (name, value) => {
  const env = { ...ENDPOINT, OTEL_TRACES_SAMPLER: 'traceidratio', [name]: value };
  expect(() => readTracingSettings(env)).toThrow(new RegExp(`^${name} must be (?!.*password)`));
});

test.each([
  [`00-${TRACE_ID}-${SPAN_ID}-01`, true],
  [`01-${TRACE_ID}-${SPAN_ID}-03-later-fields`, true],
  [`00-${TRACE_ID}-${SPAN_ID}-01-later`, false],
  [`00-${TRACE_ID}-${SPAN_ID}-01\n`, false],
  [`ff-${TRACE_ID}-${SPAN_ID}-01`, false],
  [`00-${'0'.repeat(32)}-${SPAN_ID}-01`, false],
  [`00-${TRACE_ID}-${'0'.repeat(16)}-01`, false],
  [`00-${TRACE_ID.toUpperCase()}-${SPAN_ID}-01`, false],
  [`00-${'"'.repeat(32)}-${SPAN_ID}-01`, false],
  [7, false],
])('isTraceparent(%j) is %s', (value, expected) => {
  expect(isTraceparent(value)).toBe(expected);
});

test.each([true, false])(
  "leaf spans are sampled as by the SDK's sampler (isParentBased: %s)",
  (isParentBased) => {
    const factory = new SpanFactory({ isParentBased, sampleRatio: 0.5 }, {});
    const decisions = Array.from({ length: 256 }, (_, index) => {
      const flags = index.toString(16).padStart(2, '0');
      const traceparent = `00-${flags}${TRACE_ID.slice(2)}-${SPAN_ID}-${flags}`;
      const isSampled = factory.startLeafSpan('leaf', traceparent) !== undefined;
      expect(factory.startParentSpan('parent', traceparent, 0).isRecording()).toBe(isSampled);
      return isSampled;
    });
    expect(decisions.filter(Boolean)).toHaveLength(128);
  },
);

test('calls without a parent are sampled at the ratio', () => {
  const factory = new SpanFactory({ isParentBased: true, sampleRatio: 0.01 }, {});
  const spans = Array.from({ length: 100_000 }, () => factory.startLeafSpan('leaf', undefined));
  // 300 is over 9 standard deviations.
  expect(Math.abs(spans.filter(Boolean).length - 1000)).toBeLessThan(300);
});
