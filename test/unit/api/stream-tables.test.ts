import { once } from 'node:events';
import { connect, createServer } from 'node:http2';
import { createServer as createSocketServer, Socket, type AddressInfo } from 'node:net';
import { Server } from '@grpc/grpc-js';
import { ConnectionManager } from '../../../server/api/grpc/connection-manager';
import { findSession, replaceStreamTables, StreamTable } from '../../../server/api/grpc/stream-tables';

let server, client, serverSocket, serverSession;

beforeEach(async () => {
  server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  client = connect(`http://127.0.0.1:${server.address().port}`).on('error', () => undefined);
  [[serverSocket], [serverSession]] = await Promise.all([
    once(server, 'connection'),
    once(server, 'session'),
  ]);
});

afterEach(() => {
  client.destroy();
  server.close();
});

/** Returns the server side of a new stream. */
async function openStream() {
  const request = client.request({ ':method': 'POST' }).on('error', () => undefined);
  request.resume().end();
  const [stream] = await once(server, 'stream');
  return stream.resume();
}

test('a graceful close waits for the streams in the replaced table', async () => {
  expect(replaceStreamTables(serverSession)).toBe(true);
  const streams = [await openStream(), await openStream()];
  const sessionClosed = once(serverSession, 'close');
  serverSession.close();
  for (const stream of streams) {
    expect(serverSession.destroyed).toBe(false);
    stream.end('response');
    await once(stream, 'close');
  }
  await sessionClosed;
});

test('destroying a session destroys the streams in the replaced table', async () => {
  expect(replaceStreamTables(serverSession)).toBe(true);
  const streams = [await openStream(), await openStream(), await openStream()];
  serverSession.destroy();
  expect(streams.map((stream) => stream.destroyed)).toEqual([true, true, true]);
});

test("finds a socket's session", () => {
  expect(findSession(serverSocket)).toBe(serverSession);
  expect(findSession(new Socket())).toBeUndefined();
});

test('replaces nothing on an unverified Node, or with a stream open', async () => {
  expect(replaceStreamTables(serverSession, '99.0.0')).toBe(false);
  await openStream();
  expect(replaceStreamTables(serverSession)).toBe(false);
});

test('StreamTable counts each id once, up to the maximum stream id', () => {
  const table = new StreamTable();
  const stream = {};
  for (const id of [1, 1, 2 ** 31 - 1]) table.set(id, stream);
  for (const id of [1, 1, 3]) table.delete(id);
  expect([table.size, table.get(1), table.get(2 ** 31 - 1)]).toEqual([1, undefined, stream]);
});

test('the connections of the gRPC listener use a StreamTable', async () => {
  const setSpy = jest.spyOn(StreamTable.prototype, 'set');
  const { acceptSocket } = new ConnectionManager(new Server(), () => undefined);
  const socketServer = createSocketServer(acceptSocket).listen(0, '127.0.0.1');
  await once(socketServer, 'listening');
  const session = connect(`http://127.0.0.1:${(socketServer.address() as AddressInfo).port}`);
  await once(session.request().resume(), 'response');
  session.destroy();
  socketServer.close();
  expect(setSpy).toHaveBeenCalledTimes(1);
});
