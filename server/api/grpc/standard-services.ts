import type { Server, ServerWritableStream, UntypedServiceImplementation } from '@grpc/grpc-js';
import { HealthImplementation } from 'grpc-health-check';
import { addReflectionService } from './reflection';

type OpenStream = ServerWritableStream<unknown, unknown>;

/**
 * Adds the health and reflection services. The returned function sets NOT_SERVING and ends their streams,
 * which would otherwise block a graceful shutdown indefinitely.
 */
export function addStandardServices(server: Server, serviceNames: string[]): () => void {
  const openStreams = new Set<OpenStream>();
  const trackStreams = (handler: (...args: unknown[]) => void) => (call: OpenStream, callback: unknown) => {
    // Only a unary call has a callback.
    if (!callback) openStreams.add(call.once('close', () => openStreams.delete(call)));
    handler(call, callback);
  };
  const trackingServer: Pick<Server, 'addService'> = {
    addService(service, handlers) {
      const entries = Object.entries(handlers).map(([name, handler]) => [
        name,
        trackStreams(handler as () => void),
      ]);
      server.addService(service, Object.fromEntries(entries) as UntypedServiceImplementation);
    },
  };

  const healthServiceNames = ['', ...serviceNames];
  const health = new HealthImplementation(
    Object.fromEntries(healthServiceNames.map((name) => [name, 'SERVING'])),
  );
  health.addToServer(trackingServer);
  addReflectionService(trackingServer, [...serviceNames, 'grpc.health.v1.Health']);

  return () => {
    for (const name of healthServiceNames) health.setStatus(name, 'NOT_SERVING');
    for (const call of openStreams) call.end();
  };
}
