import type { Reservation } from '../../../proto/typescript/reservation';

interface EventSource {
  once(event: string, listener: () => void): unknown;
}

/** The subset of an HTTP/1 or HTTP/2 request's socket that the middleware uses. */
export interface Socket extends EventSource {
  readonly remoteAddress?: string | undefined;
  readonly destroyed: boolean;
}

export interface NodeResponse extends EventSource {
  readonly headersSent: boolean;
  readonly writableEnded: boolean;
}

const callbacksBySocket = new WeakMap<Socket, Set<() => void>>();

/** All requests of a connection share one listener, because Node warns above 10. */
function registerSocket(socket: Socket): Set<() => void> {
  const callbacks = new Set<() => void>();
  callbacksBySocket.set(socket, callbacks);
  socket.once('close', () => callbacks.forEach((callback) => callback()));
  return callbacks;
}

/** Settles `reservation` when `response` has been sent or its connection has closed. */
export function settleOnResponseEnd(reservation: Reservation, socket: Socket, response: NodeResponse): void {
  if (socket.destroyed || response.writableEnded) {
    void reservation.settleCall();
    return;
  }
  // A pipelined response that is queued behind another one emits no event when the connection closes.
  const callbacks = callbacksBySocket.get(socket) ?? registerSocket(socket);
  const settleCall = (): void => {
    if (callbacks.delete(settleCall)) void reservation.settleCall();
  };
  callbacks.add(settleCall);
  response.once('finish', settleCall);
  response.once('close', settleCall);
}
