// Usage: middleware-app.js FRAMEWORK LIMITER TOOLCAP_ADDRESS REDIS_URL
// Serves GET /items/:id, and prints its address. The `x-user` header is the caller.
const { createServer } = require('node:http');
const { createClient } = require('toolcap/client');

const [framework, limiter, address, redisUrl] = process.argv.slice(2);
const createMiddleware = (caller) =>
  require(`toolcap/${framework}`).rateLimit({ client: createClient({ address }), caller });
const getUser = (request) => request.headers['x-user'];

function createExpressRateLimit() {
  const { Redis } = require('ioredis');
  const { RedisStore } = require('rate-limit-redis');
  const redis = new Redis(redisUrl, { enableAutoPipelining: true });
  return require('express-rate-limit').rateLimit({
    limit: 1e9,
    windowMs: 3_600_000,
    standardHeaders: 'draft-8',
    legacyHeaders: false,
    keyGenerator: (request) => getUser(request) ?? 'anonymous',
    store: new RedisStore({ sendCommand: (...command) => redis.call(...command) }),
  });
}

const LISTENER_BUILDERS = {
  express() {
    const app = require('express')();
    if (limiter === 'toolcap') app.use(createMiddleware(getUser));
    if (limiter === 'express-rate-limit') app.use(createExpressRateLimit());
    return app.get('/items/:id', (request, response) => response.json({ item: request.params.id }));
  },
  async fastify() {
    const app = require('fastify')();
    if (limiter === 'toolcap') app.addHook('onRequest', createMiddleware(getUser));
    await app.get('/items/:id', async (request) => ({ item: request.params.id })).ready();
    return app.routing;
  },
  hono() {
    const app = new (require('hono').Hono)();
    if (limiter === 'toolcap') app.use(createMiddleware((context) => context.req.header('x-user')));
    app.get('/items/:id', (context) => context.json({ item: context.req.param('id') }));
    return require('@hono/node-server').getRequestListener(app.fetch);
  },
};

Promise.resolve(LISTENER_BUILDERS[framework]()).then((listener) => {
  const server = createServer(listener).listen(0, '127.0.0.1', () =>
    console.log(`127.0.0.1:${server.address().port}`),
  );
});
