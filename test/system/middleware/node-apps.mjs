// The test application on each Node framework. apps.ts describes its routes and options.
import { EventEmitter, once } from 'node:events';
import { createServer } from 'node:http';
import { Readable } from 'node:stream';
import { getRequestListener } from '@hono/node-server';
import express5 from 'express';
import express4 from 'express4';
import Fastify from 'fastify';
import { Hono } from 'hono';
import { createClient } from 'toolcap/client';
import { rateLimit as limitExpress } from 'toolcap/express';
import { rateLimit as limitFastify } from 'toolcap/fastify';
import { rateLimit as limitHono } from 'toolcap/hono';

const events = new EventEmitter().setMaxListeners(0);

async function* generateChunks() {
  const releaseEvent = once(events, 'release');
  yield Buffer.from('first');
  await releaseEvent;
  yield Buffer.from('last');
}

const releaseStreams = () => String(events.emit('release'));

function throwError() {
  throw new Error('the handler failed');
}

const buildOptions = (client, getHeader) => ({
  client,
  caller: async (request) => getHeader(request, 'x-user'),
  describe: (request) => JSON.parse(getHeader(request, 'x-description') ?? '{}'),
  skip: (request) => getHeader(request, 'x-skip') !== undefined,
});
const getNodeHeader = (request, name) => request.headers[name];

const buildExpressApp = (express, wildcard) => (client) => {
  const app = express().set('env', 'test').set('trust proxy', true);
  app.use(limitExpress(buildOptions(client, getNodeHeader)));
  app.all(wildcard, (request, response, next) => next());
  const sendText = (request, response) => response.send('handled');
  app.get('/', sendText).get('/items/:id', sendText).get('/slot', sendText).post('/login', sendText);
  app.use('/teams/:team', express.Router().get('/members/:id', sendText));
  app.get('/stream', (request, response) => Readable.from(generateChunks()).pipe(response));
  app.get('/release', (request, response) => response.send(releaseStreams()));
  return app.get('/fail', throwError);
};

async function buildFastifyApp(client) {
  const routerOptions = { caseSensitive: false, ignoreTrailingSlash: true, maxParamLength: 10_000 };
  const app = Fastify({ trustProxy: true, routerOptions });
  app.addHook('onRequest', limitFastify(buildOptions(client, getNodeHeader)));
  // An asynchronous hook delays the refusal, which must not let the handler run.
  app.addHook('onSend', () => new Promise((resolve) => setImmediate(resolve)));
  const getText = async () => 'handled';
  app.get('/', getText).get('/items/:id', getText).get('/slot', getText).post('/login', getText);
  app.register(async (teams) => teams.get('/members/:id', getText), { prefix: '/teams/:team' });
  app.get('/stream', async () => Readable.from(generateChunks()));
  app.get('/release', async () => releaseStreams()).get('/fail', throwError);
  await app.ready();
  return app.routing;
}

function buildHonoApp(client) {
  const app = new Hono({ strict: false }).onError((error, context) => context.text('error', 500));
  app.use(limitHono(buildOptions(client, (context, name) => context.req.header(name))));
  app.use((context, next) => next());
  // Without a status, @hono/node-server 1 fails on a HEAD request, with or without the middleware.
  const sendText = (context) => context.text('handled', 200);
  app.get('/', sendText).get('/items/:id', sendText).get('/slot', sendText);
  app.post('/login', () => new Response('handled'));
  app.route('/teams/:team', new Hono().get('/members/:id', sendText));
  app.get('/stream', () => new Response(Readable.toWeb(Readable.from(generateChunks()))));
  app.get('/release', (context) => context.text(releaseStreams())).get('/fail', throwError);
  return getRequestListener(app.fetch);
}

const APP_BUILDERS = {
  'Express 5': buildExpressApp(express5, '/items/*splat'),
  'Express 4': buildExpressApp(express4, '/items/*'),
  Fastify: buildFastifyApp,
  Hono: buildHonoApp,
};

const ports = [];
for (const { framework, address, token, onUnreachable } of JSON.parse(process.argv[2])) {
  const client = createClient({ address, token, onUnreachable, timeoutMs: 20_000 });
  const server = createServer(await APP_BUILDERS[framework](client));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  ports.push(server.address().port);
}
console.log(JSON.stringify(ports));
