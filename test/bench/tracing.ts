// The rows that trace 1% of their calls.
import { startHttpServer } from '../support/http-api';
import { createTraceContext } from '../support/otlp-receiver';
import { registerResource } from './resources';
import { createToolcapRow } from './rows';
import { buildThreeWindowsWorkload } from './workloads';

const TRACEPARENTS = Array.from(
  { length: 1000 },
  (_, index) => createTraceContext(index % 100 ? '00' : '01').traceparent,
);

/** The receiver discards the spans, because decoding them would take CPU time from the load generator. */
function createTracingRow(name, workloadOptions) {
  const workload = buildThreeWindowsWorkload(workloadOptions);
  return {
    ...createToolcapRow(name, workload),
    async startServer(store, checkout) {
      const receiver = await startHttpServer((request, response) =>
        request.resume().on('end', () => response.end()),
      );
      registerResource({ stop: receiver.close });
      const env = {
        OTEL_EXPORTER_OTLP_ENDPOINT: `http://127.0.0.1:${receiver.port}`,
        OTEL_TRACES_SAMPLER: 'parentbased_traceidratio',
        OTEL_TRACES_SAMPLER_ARG: '0.01',
      };
      return createToolcapRow(name, workload, { env }).startServer(store, checkout);
    },
  };
}

export const buildTracingRows = () => [
  createTracingRow('tracing at 1%', {}),
  createTracingRow('tracing at 1%, with parents', {
    buildCallFields: (index) => ({ traceparent: TRACEPARENTS[index % TRACEPARENTS.length] }),
  }),
];
