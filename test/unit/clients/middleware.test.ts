// Routing and options that only the TypeScript middleware has. test/system/middleware has the shared cases.
import express5 from 'express';
import express4 from 'express4';
import { Hono } from 'hono';
import { cors } from 'hono/cors';
import { createClient } from '../../../clients/typescript';
import { rateLimit as limitExpress } from '../../../clients/typescript/middleware/express';
import { rateLimit as limitHono } from '../../../clients/typescript/middleware/hono';
import { NO_SLOT_REFUSAL, startScriptedServer, writeDecisions } from '../../support/clients/scripted-server';
import { startHttpServer } from '../../support/http-api';
import { waitUntil } from '../../support/wait';

let server, client;

beforeEach(async () => {
  server = await startScriptedServer();
  client = createClient({ address: server.address, timeoutMs: 20_000 });
});
afterEach(async () => {
  await client.close();
  server.stop();
});

const sendEmptyResponse = (request, response) => response.end();

async function sendRequests(app, ...paths) {
  const { send, close } = await startHttpServer(app);
  const statuses = [];
  for (const path of paths) statuses.push((await send(path)).status);
  close();
  return statuses;
}

describe.each([
  ['Express 5', express5],
  ['Express 4', express4],
])('%s', (_, express) => {
  test('names the route from a route, a router or a mounted application', async () => {
    const middleware = limitExpress({ client });
    const router = express
      .Router()
      .use(middleware)
      .get('/', sendEmptyResponse)
      .get('/:id', sendEmptyResponse);
    const mountedApp = express().use(middleware).get('/users/:id', sendEmptyResponse);
    const app = express().get('/one/:id', middleware, sendEmptyResponse);
    app.use('/v:version/items', router).use('/admin/:realm', mountedApp);
    app.use(middleware).use('/legacy', express().use(sendEmptyResponse));
    await sendRequests(app, '/one/1', '/v1/items', '/V2/Items/7/', '/admin/a/users/1', '/legacy/a/b');
    // Express 4 does not keep the text around a mount's parameter.
    const prefix = express === express4 ? '/:version' : '/v:version';
    expect(server.getReceivedTools()).toEqual([
      'GET /one/:id',
      `GET ${prefix}/items`,
      `GET ${prefix}/items/:id`,
      'GET /admin/:realm/users/:id',
      'GET /legacy/*',
    ]);
  });

  const createRouter = () => express.Router().get('/login', sendEmptyResponse);
  const createApp = () => express().use(limitExpress({ client }));
  const createLoginApp = () => createApp().get('/login', sendEmptyResponse);
  // Express 5 responds to a repeated slash with a 404.
  const separator = express === express4 ? '//' : '/';

  test.each([
    [
      'a repeated slash after a mount',
      () => createApp().use('/a', express.Router().use('/:id', createRouter())),
      [`/a${separator}1/login`, `/a/1${separator}login`],
      '/a/:id/login',
    ],
    [
      'a mount with a regular expression',
      () => createApp().use(/^\/v(\d)-\w+/, createRouter()),
      ['/v1-a/login', '/v2-b/login'],
      String.raw`/^\/v(\d)-\w+/login`,
    ],
    [
      'a route with a regular expression',
      () => createApp().get(/^\/v\d$/, sendEmptyResponse),
      ['/v1', '/v2'],
      String.raw`/^\/v\d$`,
    ],
    [
      'a route with two paths',
      () => createApp().get(['/login', '/signin'], sendEmptyResponse),
      ['/login', '/signin'],
      '/login',
    ],
    [
      'a mount with two paths',
      () => createApp().use(['/Api-1.0', '/b'], createRouter()),
      ['/api-1.0/login', '/b/login'],
      '/Api-1.0/login',
    ],
    [
      'an application with two paths',
      () => express().use(['/a', '/b/c'], createLoginApp()),
      ['/a/login', '/b/c/login'],
      '/a/login',
    ],
    [
      'an application in a router',
      () => createApp().use('/a', express.Router().use('/:id', express().use(createRouter()))),
      ['/a/1/login', '/a/2/login'],
      '/a/:id/login',
    ],
    [
      'an application in a router, with its own middleware',
      () => express().use('/a', express.Router().use('/:id', createLoginApp())),
      ['/a/1/login', '/a/2/login'],
      '/login',
    ],
  ])('has one tool for %s', async (_, buildApp, paths, expectedRoute) => {
    expect(await sendRequests(buildApp(), ...paths)).toEqual([200, 200]);
    expect(server.getReceivedTools()).toEqual(paths.map(() => `GET ${expectedRoute}`));
  });

  test('charges a request once if it passes one instance twice, and once for each other instance', async () => {
    const middleware = limitExpress({ client });
    const router = express.Router().use(middleware).get('/:id', middleware, sendEmptyResponse);
    const otherMiddleware = limitExpress({ client, describe: () => ({ tool: 'other' }) });
    await sendRequests(express().use(middleware, otherMiddleware).use('/items', router), '/items/1');
    expect(server.getReceivedTools()).toEqual(['GET /items/:id', 'other']);
  });

  test.each([
    ['no other route', '/users/1', (app) => app, ['GET /admin/*', 'GET /admin/users/:id']],
    [
      'a later route of the parent',
      '/users/1',
      (app) => app.get('/:a/:b/:c', sendEmptyResponse),
      ['GET /:a/:b/:c', 'GET /admin/users/:id'],
    ],
    [
      'a route only in the parent',
      '/help',
      (app) => app.get('/admin/help', sendEmptyResponse),
      ['GET /admin/help'],
    ],
  ])(
    'a mounted application decides only a route that its parent has not, with %s',
    async (_, path, addRoutes, expectedTools) => {
      const middleware = limitExpress({ client });
      const mountedApp = express().use(middleware).get('/users/:id', sendEmptyResponse);
      const app = addRoutes(express().use(middleware).use('/admin', mountedApp));
      expect(await sendRequests(app, `/admin${path}`)).toEqual([200]);
      expect(server.getReceivedTools()).toEqual(expectedTools);
    },
  );

  test('does not run the handler if a callback rejects, even with a falsy value', async () => {
    const app = express()
      .set('env', 'test')
      .use(limitExpress({ client, caller: () => Promise.reject() }));
    expect(await sendRequests(app.use(sendEmptyResponse), '/')).toEqual([500]);
  });
});

test('Hono: skips middleware to name the route, and a refusal keeps the CORS headers', async () => {
  const app = new Hono().use(cors(), limitHono({ client })).use('/files/*', async (context, next) => next());
  app.route(
    '/api',
    new Hono().onError((error, context) => context.text('')).all('/:name', (context) => context.text('')),
  );
  app.get('/api/*', (context) => context.text(''));
  server.onBatch = (stream, calls) => writeDecisions(stream, calls, NO_SLOT_REFUSAL);
  for (const path of ['/files/a', '/api/b']) {
    const { status, headers } = await app.request(path);
    expect([status, headers.get('access-control-allow-origin')]).toEqual([429, '*']);
  }
  expect(server.getReceivedTools()).toEqual(['GET /files/*', 'GET /api/:name']);
});

test('Hono: charges a request once if it passes one instance twice', async () => {
  const middleware = limitHono({ client });
  const users = new Hono().use(middleware).get('/:id', (context) => context.text(''));
  await new Hono().use(middleware).route('/users', users).request('/users/1');
  expect(server.getReceivedTools()).toEqual(['GET /users/:id']);
});

test('Hono without a Node server: holds the slot until the body is read or cancelled', async () => {
  let streamController;
  const app = new Hono().use(limitHono({ client }));
  app.get(
    '/',
    () => new Response(new ReadableStream({ start: (controller) => void (streamController = controller) })),
  );
  server.onBatch = (stream, calls) =>
    writeDecisions(stream, calls, { receipt: 'receipt', renewWithinMs: 3_600_000 });
  const response = await app.request('/');
  await client.shouldAllow({ caller: 'any', tool: 'any' });
  expect(server.settlements).toEqual([]);
  streamController.close();
  await response.text();
  await waitUntil(() => server.settlements.length === 1);
  await (await app.request('/')).body.cancel();
  await waitUntil(() => server.settlements.length === 2);
});

test('an invalid option is an error that names it', () => {
  expect(() => limitExpress({})).toThrow('client is required');
  expect(() => limitExpress({ client, caller: 'alice' })).toThrow('caller must be a function');
  expect(() => limitHono({ client, key: () => '' })).toThrow('unknown field "key"');
});
