import { execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { join } from 'node:path';
import { captureOutput } from './child-process';
import { createTempDirectory, writeTempFile } from './temp-resources';
import { waitUntil } from './wait';

export const REPO_ROOT = join(__dirname, '../..');
export const TOOLCAP_BIN = join(REPO_ROOT, 'dist/server/cli/main.js');
/** Without this, the first `npx toolcap` in a checkout rebuilds `dist` while other tests read it. */
export const NPX_ENV = { npm_config_ignore_scripts: 'true' };

/** `rules` is a YAML string or an object. */
export const serializeRules = (rules) => (typeof rules === 'string' ? rules : JSON.stringify(rules));

export const writeRulesFile = (rules) => writeTempFile('rules.yaml', serializeRules(rules));

/** Runs the CLI with `args` until it exits. A non-zero exit `code` does not reject. */
export const runToolcap = (args, { env = {}, ...options } = {}) =>
  new Promise((resolve) => {
    const execOptions = { env: { ...process.env, ...env }, maxBuffer: 2 ** 28, ...options };
    execFile(process.execPath, [TOOLCAP_BIN, ...args], execOptions, (error, stdout, stderr) =>
      resolve({ code: error ? error.code : 0, stdout, stderr }),
    );
  });

/**
 * Starts `toolcap serve` on free loopback ports. `grpc`, `http` and `metrics` are the bound addresses.
 * Each server has its own state directory, so that `redis: 'embedded'` starts empty.
 * The default store timeout is 5 s, so that a busy machine degrades no call. `args` can override any default.
 */
export async function startToolcap({
  rules,
  redis = 'memory',
  args = [],
  env = {},
  bin = TOOLCAP_BIN,
  cwd = undefined,
}) {
  const rulesPath = writeRulesFile(rules);
  const listenerArgs = ['--grpc', '--http', '--metrics'].flatMap((flag) => [flag, '127.0.0.1:0']);
  const defaultArgs = ['--redis', redis, '--rules', rulesPath, '--store-timeout', '5s', ...listenerArgs];
  const child = spawn(process.execPath, [bin, 'serve', ...defaultArgs, ...args], {
    env: { ...process.env, TOOLCAP_STATE_DIR: createTempDirectory(), TOOLCAP_PROXY: '127.0.0.1:0', ...env },
    cwd,
  });
  const closeEvent = once(child, 'close');
  const output = captureOutput(child);

  const getLogs = () =>
    output.stderr
      .split('\n')
      .slice(0, -1)
      .filter((line) => line.startsWith('{'))
      .map((line) => JSON.parse(line));
  const findListeningLog = () => getLogs().find((line) => line.msg === 'listening');
  await Promise.race([closeEvent, waitUntil(() => findListeningLog() ?? child.exitCode !== null, 50_000)]);
  if (!findListeningLog()) throw new Error(`toolcap did not start:\n${output.stderr}`);

  const { grpc, http, proxy, metrics } = findListeningLog();
  const scrapeMetrics = async () => (await fetch(`http://${metrics}/metrics`)).text();
  return {
    grpc,
    http,
    proxy,
    metrics,
    rulesPath,
    process: child,
    output,
    getLogs,
    scrapeMetrics,
    /** Returns the value of `series`, written as in the scrape: `toolcap_decisions_total{outcome="allowed"}`. */
    async getMetric(series) {
      const line = (await scrapeMetrics()).split('\n').find((text) => text.startsWith(`${series} `));
      return line && Number(line.slice(series.length));
    },
    /** Resolves to the exit code. */
    async stop(signal = 'SIGTERM') {
      child.kill(signal);
      return (await closeEvent)[0];
    },
  };
}
