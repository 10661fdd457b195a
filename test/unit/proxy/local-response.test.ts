import { sendLocalResponse } from '../../../server/proxy/mcp/http/local-response';
import { startHttpServer } from '../../support/http-api';
import { buildToolCall } from '../../support/proxy';

test('a request that was cancelled before its decision gets an empty event stream', async () => {
  const { send, close } = await startHttpServer((_, response) =>
    sendLocalResponse(response, [buildToolCall(1, 'search')], [], false),
  );
  expect(await send('/').finally(close)).toMatchObject({
    status: 200,
    headers: { 'content-type': 'text/event-stream' },
    body: '',
  });
});
