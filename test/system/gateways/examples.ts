// Runs the shipped gateway configurations.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { parse } from 'yaml';
import { captureOutput } from '../../support/child-process';
import { readDocPage } from '../../support/docs';
import { sendRequest } from '../../support/http-api';
import { createTempDirectory, findFreePort } from '../../support/temp-resources';
import { waitUntil } from '../../support/wait';
import { getProgramPath, hasPrograms } from '../programs';

/** Replaces nginx's default of 60 s, so that a test can exceed it. */
export const DEFAULT_READ_TIMEOUT_MS = 500;

const nginx = {
  name: 'nginx',
  configPath: 'deploy/nginx/toolcap.conf',
  rulesPath: 'deploy/nginx/rules.yaml',
  flags: ['--forward-auth-status', '403'],
  statusWithoutToolcap: 500,
  isHostReplaced: true,
  addressVariables: { $remote_addr: '$http_x_test_address' },
  spawnGateway(directory, configPath) {
    const directives = [
      'access_log off',
      ...['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'].map((name) => `${name}_temp_path ${name}`),
      `proxy_read_timeout ${DEFAULT_READ_TIMEOUT_MS}ms`,
      `include ${configPath}`,
    ];
    const httpBlock = `http { ${directives.join('; ')}; }`;
    writeFileSync(join(directory, 'main'), `daemon off; master_process off; pid pid; events {} ${httpBlock}`);
    const env = { PATH: `${process.env.PATH}:/usr/sbin` };
    return spawn('nginx', ['-p', directory, '-c', 'main', '-e', 'stderr'], { env });
  },
};

const caddy = {
  name: 'Caddy',
  configPath: 'deploy/caddy/Caddyfile',
  rulesPath: 'deploy/caddy/rules.yaml',
  flags: [],
  statusWithoutToolcap: 502,
  isHostReplaced: true,
  addressVariables: { '{remote_host}': '{header.X-Test-Address}' },
  spawnGateway: (directory, configPath) =>
    spawn('caddy', ['run', '--adapter', 'caddyfile', '--config', configPath], {
      env: { PATH: process.env.PATH, HOME: directory },
    }),
};

const traefik = {
  name: 'Traefik',
  configPath: 'deploy/traefik/traefik.yaml',
  includedPaths: ['deploy/traefik/routes.yaml'],
  rulesPath: 'deploy/traefik/rules.yaml',
  flags: [],
  statusWithoutToolcap: 500,
  addressVariables: {
    'x-forwarded-for': 'x-test-address',
    'authRequestHeaders: [': 'authRequestHeaders: [X-Test-Address, ',
  },
  // Traefik listens before it has loaded its routes. It answers this request itself, with a 413.
  isReady: async (port) =>
    (await sendRequest(port, '/mcp', { method: 'OPTIONS', body: '{}', headers: { 'content-length': 2 } }))
      .status !== 404,
  spawnGateway: (directory, configPath) =>
    spawn(getProgramPath('traefik'), ['--configfile', configPath], { cwd: directory, env: {} }),
};

/** The examples that run the same tests. Envoy's have their own, because their routes differ. */
export const GATEWAY_EXAMPLES = [nginx, caddy, ...(hasPrograms('traefik') ? [traefik] : [])];

export const createEnvoyExample = (configPath, envoyPath = getProgramPath('envoy')) => ({
  configPath,
  rulesPath: 'deploy/envoy/rules.yaml',
  flags: [],
  spawnGateway: (directory, path) =>
    // Hot restart would open a Unix socket and shared memory that every Envoy on the host uses.
    spawn(envoyPath, ['--disable-hot-restart', '-l', 'warn', '--config-path', path], { cwd: directory }),
});

export const createEnvoyExamples = (envoyPath = undefined) => [
  { ...createEnvoyExample('deploy/envoy/envoy.yaml', envoyPath), name: 'RLS', statusWithoutToolcap: 500 },
  {
    ...createEnvoyExample('deploy/envoy/ext-authz.yaml', envoyPath),
    name: 'ext_authz',
    statusWithoutToolcap: 503,
  },
];

/** Returns the `aliases` of the example's rules file, without which a gateway may name no caller. */
export const readAliases = (example) => parse(readDocPage(example.rulesPath)).aliases;

/** A busy test machine can exceed the timeout of the Envoy examples. */
export const LONG_ENVOY_TIMEOUT = { 'timeout: 1s': 'timeout: 5s' };

export const applyReplacements = (text, replacements) =>
  Object.entries(replacements).reduce((result, [from, to]) => result.replaceAll(from, to), text);

/** Starts `example` on a free port. `replacements` maps text in its configuration to other text. */
export async function startGateway(example, toolcap, toolServerPort, replacements = {}) {
  const port = await findFreePort();
  const directory = createTempDirectory();
  const allReplacements = {
    ':8000': `:${port}`,
    '127.0.0.1:8080': toolcap.http,
    '127.0.0.1:3000': `127.0.0.1:${toolServerPort}`,
    'port_value: 8000 ': `port_value: ${port} `,
    'port_value: 8080 ': `port_value: ${toolcap.http.split(':')[1]} `,
    'port_value: 50051 ': `port_value: ${toolcap.grpc.split(':')[1]} `,
    'port_value: 3000 ': `port_value: ${toolServerPort} `,
    ...replacements,
  };
  for (const path of [example.configPath, ...(example.includedPaths ?? [])]) {
    writeFileSync(join(directory, basename(path)), applyReplacements(readDocPage(path), allReplacements));
  }
  const child = example.spawnGateway(directory, join(directory, basename(example.configPath)));
  const output = captureOutput(child);
  await waitUntil(() => child.exitCode !== null || (example.isReady?.(port) ?? sendRequest(port, '/')));
  if (child.exitCode !== null) throw new Error(output.stdout + output.stderr);
  return {
    port,
    async stop() {
      if (child.kill('SIGKILL')) await once(child, 'exit');
    },
  };
}
