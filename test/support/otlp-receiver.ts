import { randomBytes } from 'node:crypto';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { promisify } from 'node:util';
import { Server, ServerCredentials } from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import { startHttpServer } from './http-api';

const service = loadSync(join(__dirname, 'otlp.proto'), { longs: Number })[
  'opentelemetry.proto.collector.trace.v1.TraceService'
];

/** Returns a new `traceId` and `spanId`, and their `traceparent`. */
export function createTraceContext(flags = '01') {
  const [traceId, spanId] = [16, 8].map((byteCount) => randomBytes(byteCount).toString('hex'));
  return { traceId, spanId, traceparent: `00-${traceId}-${spanId}-${flags}` };
}

const parseValue = (value) => value.arrayValue?.values.map(parseValue) ?? Object.values(value)[0];
const parseAttributes = ({ attributes = [] }) =>
  Object.fromEntries(attributes.map(({ key, value }) => [key, parseValue(value)]));

/** OTLP/JSON has hexadecimal ids, which `toString` leaves unchanged. */
const parseSpans = ({ resourceSpans }, authorization) =>
  resourceSpans.flatMap(({ resource, scopeSpans }) =>
    scopeSpans
      .flatMap(({ spans }) => spans)
      .map((span) => ({
        name: span.name,
        traceId: span.traceId.toString('hex'),
        spanId: span.spanId.toString('hex'),
        parentSpanId: span.parentSpanId?.toString('hex'),
        startMs: span.startTimeUnixNano / 1e6,
        endMs: span.endTimeUnixNano / 1e6,
        isError: span.status?.code === 2,
        attributes: parseAttributes(span),
        resource: parseAttributes(resource),
        authorization,
      })),
  );

/** Decodes OTLP over HTTP (`httpUrl`) and gRPC (`grpcUrl`) into `spans`. `bodies` has the HTTP bodies. */
export async function startOtlpReceiver() {
  const [spans, bodies] = [[], []];
  const httpServer = await startHttpServer(async (request, response) => {
    if (request.url !== '/v1/traces') return response.writeHead(404).end();
    const body = await buffer(request);
    const isJson = request.headers['content-type'] === 'application/json';
    bodies.push(body);
    const message = isJson ? JSON.parse(body) : service.Export.requestDeserialize(body);
    spans.push(...parseSpans(message, request.headers.authorization));
    response.end(isJson ? '{}' : '');
  });
  const grpcServer = new Server();
  grpcServer.addService(service, {
    Export({ request, metadata }, callback) {
      spans.push(...parseSpans(request, metadata.get('authorization')[0]));
      callback(null, {});
    },
  });
  const credentials = ServerCredentials.createInsecure();
  const grpcPort = await promisify(grpcServer.bindAsync).call(grpcServer, '127.0.0.1:0', credentials);
  return {
    spans,
    bodies,
    httpUrl: `http://127.0.0.1:${httpServer.port}`,
    grpcUrl: `http://127.0.0.1:${grpcPort}`,
    findSpans: ({ traceId }) => spans.filter((span) => span.traceId === traceId),
    close() {
      httpServer.close();
      grpcServer.forceShutdown();
    },
  };
}
