import { once } from 'node:events';
import { createServer } from 'node:http';
import { text } from 'node:stream/consumers';
import { Webhook } from 'standardwebhooks';
import { createAdminCaller } from './admin';

export const WEBHOOK_SECRET = `whsec_${Buffer.alloc(32, 'test').toString('base64')}`;

/** Returns every stored alert, oldest first. */
export async function listAllAlerts(limiter) {
  const alerts = [];
  let pageToken = '';
  do {
    const page = await createAdminCaller(limiter)('ListAlerts', { pageSize: 1000, pageToken });
    alerts.push(...page.alerts);
    pageToken = page.nextPageToken;
  } while (pageToken);
  return alerts.reverse();
}

/**
 * Starts a webhook receiver on loopback. `requests` has each request's `id`, `path` and verified `message`.
 * `getStatus(request)` returns the response status, or undefined to send no response.
 */
export async function startReceiver() {
  const server = createServer(async (request, response) => {
    const message = new Webhook(WEBHOOK_SECRET).verify(await text(request), request.headers as never);
    const record = { id: request.headers['webhook-id'], path: request.url, message, status: undefined };
    receiver.requests.push(record);
    record.status = receiver.getStatus(record);
    if (record.status) response.writeHead(record.status, { location: '/moved', ...receiver.headers }).end();
  });
  await once(server.listen(0, '127.0.0.1'), 'listening');
  const receiver = {
    url: `http://127.0.0.1:${(server.address() as { port: number }).port}/hook`,
    requests: [],
    /** Added to each response. */
    headers: {},
    getStatus: (() => 204) as (request) => number | undefined,
    listAcceptedRequests: () => receiver.requests.filter(({ status }) => status < 300),
    stop() {
      server.close();
      server.closeAllConnections();
    },
  };
  return receiver;
}
