// Usage: node grpc.js HANDLER WORKER_COUNT [REDIS_URL KEY_PREFIX]. Serves ShouldAllow on grpc-js, and prints its address.
const cluster = require('node:cluster');
const { loadPackageDefinition, Server, ServerCredentials } = require('@grpc/grpc-js');
const { loadSync } = require('@grpc/proto-loader');
const { Redis } = require('ioredis');
const { RateLimiterRedis } = require('rate-limiter-flexible');

const [handlerName, workerCount, redisUrl, keyPrefix] = process.argv.slice(2);

/** Charges all keys or none. Each key has three arguments: its limit, its window and the amount. */
const MINIMAL_LIBRARY = `#!lua name=minimal
redis.register_function('minimal', function(keys, args)
  local time = redis.call('TIME')
  local now = time[1] * 1000 + math.floor(time[2] / 1000)
  local values, reply = redis.call('MGET', unpack(keys)), { 0, 0, 0, 0, 0, 0 }
  for i = 1, #keys do
    local used, expiry = 0, 0
    if values[i] then used, expiry = struct.unpack('<dd', values[i]) end
    if expiry <= now then used, expiry, values[i] = 0, now - now % args[3 * i - 1] + args[3 * i - 1], false end
    used = used + args[3 * i]
    if used > tonumber(args[3 * i - 2]) then return false end
    reply[2 * i - 1], reply[2 * i] = used, expiry
  end
  for i = 1, #keys do
    local value = struct.pack('<dd', reply[2 * i - 1], reply[2 * i])
    if values[i] then redis.call('SETRANGE', keys[i], '0', value)
    else redis.call('SET', keys[i], value, 'PXAT', string.format('%d', reply[2 * i])) end
  end
  return reply
end)`;
const MINIMAL_ARGUMENTS = Array(3).fill([1e9, 3_600_000, 1]).flat();

const HANDLER_FACTORIES = {
  /** Gives the maximum unary throughput of a Node process. */
  empty: () => (_, callback) => callback(null, { allowed: true }),

  /** The least work of any limiter on Redis: the calls of one event-loop iteration wait for one command. */
  ping() {
    const redis = new Redis(redisUrl);
    let pendingCallbacks = [];
    async function flushCalls() {
      const callbacks = pendingCallbacks;
      pendingCallbacks = [];
      await redis.ping();
      for (const callback of callbacks) callback(null, { allowed: true });
    }
    return (_, callback) => pendingCallbacks.push(callback) === 1 && setImmediate(flushCalls);
  },

  /** Enforces the three windows atomically, with no other feature, so it bounds the Redis CPU time of one call. */
  'minimal-script'() {
    const redis = new Redis(redisUrl);
    const libraryLoadPromise = redis.function('LOAD', 'REPLACE', MINIMAL_LIBRARY);
    return async ({ request: { caller, tool } }, callback) => {
      await libraryLoadPromise;
      const keys = [`c:${caller}`, `p:${caller}:${tool}`, `t:${tool}`].map((key) => keyPrefix + key);
      const reply = await redis.fcall('minimal', keys.length, keys, MINIMAL_ARGUMENTS);
      callback(null, { allowed: reply !== null });
    };
  },

  /** Enforces the three windows. */
  'rate-limiter-flexible'() {
    const storeClient = new Redis(redisUrl, { enableAutoPipelining: true });
    const limiter = new RateLimiterRedis({ storeClient, keyPrefix, points: 1e9, duration: 3600 });
    return ({ request: { caller, tool } }, callback) =>
      Promise.all(
        [`c:${caller}`, `p:${caller}:${tool}`, `t:${tool}`].map((key) => limiter.consume(key)),
      ).then(
        (results) =>
          callback(null, {
            allowed: true,
            remaining: Math.min(...results.map((result) => result.remainingPoints)),
          }),
        () => callback(null, { allowed: false }),
      );
  },
};

function startServer() {
  const definition = loadSync(`${__dirname}/../../../proto/toolcap/v1/limiter.proto`, { longs: Number });
  const server = new Server({ 'grpc.enable_channelz': 0 });
  server.addService(loadPackageDefinition(definition).toolcap.v1.LimiterService.service, {
    ShouldAllow: HANDLER_FACTORIES[handlerName](),
  });
  server.bindAsync('127.0.0.1:0', ServerCredentials.createInsecure(), (_, port) => {
    if (cluster.isPrimary) console.log(`127.0.0.1:${port}`);
  });
}

function startWorkers(count) {
  let listeningCount = 0;
  cluster.on('listening', (_, { port }) => ++listeningCount === count && console.log(`127.0.0.1:${port}`));
  for (let index = 0; index < count; index++) cluster.fork();
}

if (cluster.isPrimary && workerCount > 1) startWorkers(Number(workerCount));
else startServer();
