// The only module that touches an internal of Node.
//
// An HTTP/2 session keeps its streams in a Map. When V8 rehashes a Map or a Set, the obsolete table keeps its
// entries and points to its successor. One such table in the old generation therefore retains all later ones,
// with their closed streams, until the next full collection. An object's elements have no such chain.
import type { Http2Session } from 'node:http2';
import type { Socket } from 'node:net';
import { isMap, isSet } from 'node:util/types';

/** The sessions of this and earlier major versions use only the members of Map that `StreamTable` has. */
const MAX_VERIFIED_NODE_VERSION = 26;

export class StreamTable<Stream extends object> {
  size = 0;
  private readonly streamsById: Record<number, Stream> = {};

  get(id: number): Stream | undefined {
    return this.streamsById[id];
  }

  set(id: number, stream: Stream): void {
    if (!this.streamsById[id]) this.size++;
    this.streamsById[id] = stream;
  }

  delete(id: number): void {
    if (this.streamsById[id]) this.size--;
    // eslint-disable-next-line @typescript-eslint/no-dynamic-delete -- A Map would retain closed streams.
    delete this.streamsById[id];
  }

  forEach(callback: (stream: Stream) => void): void {
    for (const id in this.streamsById) callback(this.streamsById[id]!);
  }
}

interface SessionState {
  streams: StreamTable<object>;
  pendingStreams: Set<object>;
}

const listOwnValues = (value: unknown): unknown[] =>
  typeof value === 'object' && value !== null
    ? Reflect.ownKeys(value).map((key): unknown => Object.getOwnPropertyDescriptor(value, key)!.value)
    : [];

function isNewSessionState(value: unknown): value is SessionState {
  const { streams, pendingStreams } = (value ?? {}) as Record<string, unknown>;
  return isMap(streams) && streams.size === 0 && isSet(pendingStreams);
}

/** grpc-js does not expose its sessions, but Node refers to each from its socket. */
export const findSession = (socket: Socket): Http2Session | undefined =>
  listOwnValues(socket).find(
    (value) => typeof (value as Partial<Http2Session> | null)?.setLocalWindowSize === 'function',
  ) as Http2Session | undefined;

/**
 * Lets the closed streams of a new `session` be collected in the young generation.
 * Returns false, and changes nothing, if the session does not have the expected internals.
 */
export function replaceStreamTables(session: Http2Session, nodeVersion = process.versions.node): boolean {
  const state = listOwnValues(session).find(isNewSessionState);
  if (!state || parseInt(nodeVersion) > MAX_VERIFIED_NODE_VERSION) return false;
  state.streams = new StreamTable();
  // Every stream passes through this Set, which is otherwise empty on a server.
  session.on('stream', () => {
    if (state.pendingStreams.size === 0) state.pendingStreams = new Set();
  });
  return true;
}
