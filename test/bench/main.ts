import { cpus } from 'node:os';
import { resolve } from 'node:path';
import { Argument, Command } from 'commander';
import { loadCheckout } from './checkout';
import { runLimitsSuite } from './limits';
import { runMatrix } from './matrix';
import { runMiddlewareSuite } from './middleware';
import { runProxySuite } from './proxy';
import { runReloadSuite } from './reload';
import { openRedisStore, runWithCleanup } from './resources';
import { runRpcSuite } from './rpc';
import { parsePeer } from './servers';
import { runSimulateSuite } from './simulate';
import { runSoak } from './soak/run-soak';
import { runSuite } from './suite-runner';
import { SUITE_BUILDERS } from './suites';

/** Suites that schedule their own measurements instead of using `runSuite`. */
const CUSTOM_RUNNERS = {
  limits: runLimitsSuite,
  matrix: runMatrix,
  middleware: runMiddlewareSuite,
  proxy: runProxySuite,
  reload: runReloadSuite,
  rpc: runRpcSuite,
  simulate: runSimulateSuite,
  soak: runSoak,
};

async function runBenchmark(suiteNames, options) {
  const customSuiteName = suiteNames.find((name) => name in CUSTOM_RUNNERS && name !== 'simulate');
  if (options.baseline && customSuiteName)
    throw new Error(`--baseline is not supported by the ${customSuiteName} suite`);
  const baselineCheckout = options.baseline && loadCheckout(options.baseline);

  const store = await openRedisStore(options.redis);
  const peers = options.peer.map((text) => parsePeer(text, store));
  const redisVersion = /redis_version:(\S+)/.exec(await store.nodes[0].info('server'))[1];
  console.log(`${cpus().length} x ${cpus()[0].model}, Node ${process.version}, Redis ${redisVersion}`);
  for (const name of suiteNames) {
    console.log(`\n## ${name}`);
    await runWithCleanup(
      () =>
        CUSTOM_RUNNERS[name]?.({ ...options, baselineCheckout }, peers) ??
        runSuite(SUITE_BUILDERS[name]({ peers, envoyPath: options.envoy }), { ...options, baselineCheckout }),
    );
  }
}

const appendValue = (value, previousValues) => [...previousValues, value];
const parseRegex = (text) => new RegExp(text);

new Command('npm run bench --')
  .description(
    'Benchmarks toolcap on loopback and verifies its decisions. Requires Linux, redis-server and Go.',
  )
  .addArgument(
    new Argument('[suites...]')
      .choices(Object.keys({ ...SUITE_BUILDERS, ...CUSTOM_RUNNERS }))
      .default(['peers', 'workloads']),
  )
  .option('--seconds <n>', 'duration of one measurement (default: 2; 0.4 for matrix, 1200 for soak)', Number)
  .option('--seed <n>', 'seed of the calls and faults of the soak suite', Number, 1)
  .option('--rounds <n>', 'measurements per row; the median is reported', Number, 3)
  .option('--only <regex>', 'measure only the rows whose name matches', parseRegex, /./)
  .option('--column <regex>', 'measure only the matrix columns whose name matches', parseRegex, /./)
  .option('--in-flight <n>', "number of concurrent calls; replaces the suite's loads", Number)
  .option(
    '--size <n>',
    'overrides and subjects in the limits suite; blocks and the import are a tenth',
    Number,
    1e6,
  )
  .option('--redis <url>', 'a running Redis for toolcap to share with the peers')
  .option(
    '--peer <NAME=HOST:PORT[,pid=N][,descriptors=3]>',
    'a running Envoy RLS server to measure (repeatable)',
    appendValue,
    [],
  )
  .option('--upstream <HOST:PORT>', 'a running reference-servers/upstream.js, for the proxy suite')
  .option(
    '--gateway <JSON>',
    'a running gateway before --upstream: {name, address, protocol, pid, headers, tool, only} (repeatable)',
    appendValue,
    [],
  )
  .option('--baseline <directory>', 'a built checkout of another commit to compare each toolcap row with')
  .option('--envoy <file>', 'the Envoy binary for the envoy suite', (path) => resolve(path))
  .option('--calls <n>', 'number of calls in each trace of the simulate suite', Number, 1_000_000)
  .action((suiteNames, options) => runWithCleanup(() => runBenchmark(suiteNames, options)))
  .parseAsync();
