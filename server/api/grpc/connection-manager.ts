// Enforces a maximum connection age, so that clients rebalance onto new replicas. The `max_connection_age`
// option of grpc-js is unusable: it leaves streams open after the GOAWAY. Node then cancels the next
// keepalive ping on the closing connection, which aborts those streams with calls in flight.
import type { Socket } from 'node:net';
import { ServerCredentials, type Server } from '@grpc/grpc-js';
import { findSession, replaceStreamTables } from './stream-tables';

const MAX_CONNECTION_AGE_MS = 5 * 60_000;
const GRACE_PERIOD_MS = 30_000;
/** The default of 64 KiB is less than one batch with many attributes, or one call with large arguments. */
const RECEIVE_WINDOW_BYTES = 512 * 1024;

/** Passes sockets to grpc-js. A `peer` has the format that a call's `getPeer` returns. */
export class ConnectionManager {
  private readonly expiryTimersByPeer = new Map<string, NodeJS.Timeout>();

  constructor(
    private readonly grpcServer: Server,
    /** Called after GOAWAY has been sent to `peer`. It must end that peer's streams. */
    private readonly onExpired: (peer: string) => void,
  ) {}

  readonly acceptSocket = (socket: Socket): void => {
    // grpc-js can close a connection only through its injector, so each connection has its own.
    const injector = this.grpcServer.createConnectionInjector(ServerCredentials.createInsecure());
    const peer = `${socket.remoteAddress}:${socket.remotePort}`;
    const expireConnection = (): void => {
      injector.destroy();
      this.onExpired(peer);
      // Node never closes a TLS socket that was reset before the first frame was written.
      setTimeout(() => socket.destroy(), GRACE_PERIOD_MS).unref();
    };
    // A Unix socket leads to a single replica, so there is nothing to rebalance.
    const isTcp = socket.localPort !== undefined;
    const timer = isTcp
      ? setTimeout(expireConnection, MAX_CONNECTION_AGE_MS * (0.9 + Math.random() / 5)).unref()
      : undefined;
    if (timer) this.expiryTimersByPeer.set(peer, timer);
    socket.once('close', () => {
      clearTimeout(timer);
      this.expiryTimersByPeer.delete(peer);
      injector.destroy();
    });
    injector.injectConnection(socket);
    const session = findSession(socket);
    if (!session) return;
    replaceStreamTables(session);
    session.once('connect', () => {
      if (session.destroyed) return;
      session.settings({ initialWindowSize: RECEIVE_WINDOW_BYTES });
      session.setLocalWindowSize(RECEIVE_WINDOW_BYTES);
    });
  };

  /** Exempts the peer of `call` from the maximum age, because it would not retry calls that race with the GOAWAY. */
  cancelExpiry(call: { getPeer(): string }): void {
    // `getPeer` is slow, and is not needed once every connection is exempt.
    if (this.expiryTimersByPeer.size === 0) return;
    const peer = call.getPeer();
    clearTimeout(this.expiryTimersByPeer.get(peer));
    this.expiryTimersByPeer.delete(peer);
  }
}
