import type { Dispatcher } from 'undici';
import type { Message } from '../../../../proto/typescript/mcp/json-rpc';
import type { HeaderMap } from '../../http/headers';
import { buildUpstreamPath, type Route } from '../../http/router';
import { MessageReader } from './message-reader';
import { buildMirroredHeaders } from './mirrored-headers';

const POLL_TIMEOUT_MS = 30_000;

/**
 * Sends `request` with the headers of the call that created the task. A failure yields no `result`. Resolves to
 * undefined if the upstream rejects the call's token, which can expire before the task ends.
 */
export async function pollTask(
  dispatcher: Dispatcher,
  route: Route,
  callHeaders: HeaderMap,
  request: Message,
): Promise<Message | undefined> {
  const headers = Object.entries(callHeaders).filter(([name]) => !/^mcp-(method|name|param-)/.test(name));
  let pollResponse: Message | undefined;
  try {
    const response = await dispatcher.request({
      origin: route.upstreamUrl.origin,
      path: buildUpstreamPath(route, '', ''),
      method: 'POST',
      headers: {
        ...Object.fromEntries(headers),
        ...buildMirroredHeaders(request),
        'content-type': 'application/json',
      },
      body: JSON.stringify(request),
      signal: AbortSignal.timeout(POLL_TIMEOUT_MS),
    });
    if (response.statusCode === 401 || response.statusCode === 403) {
      await response.body.dump();
      return undefined;
    }
    const reader = new MessageReader(response.headers['content-type'], (message) => {
      if (message.id === request.id) pollResponse = message;
    });
    for await (const chunk of response.body as AsyncIterable<Buffer>) {
      reader.readChunk(chunk);
      if (pollResponse) break;
    }
    reader.readEnd();
  } catch {
    // An unreachable upstream no longer has the task.
  }
  return pollResponse ?? { id: request.id };
}
