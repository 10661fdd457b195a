// Starts one test application on every framework. Its routes respond with `handled`, except that /stream sends
// `first`, then `last` after a request to /release, and /fail throws. The request headers `x-user`,
// `x-description` (JSON) and `x-skip` supply the results of the options `caller`, `describe` and `skip`.
import { spawn } from 'node:child_process';
import { join } from 'node:path';
import { captureOutput } from '../../support/child-process';
import { runToolcap, startToolcap } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';
import { PYTHON_ENV, PYTHON_EXECUTABLE, buildGoProgram } from '../clients/drivers';
import cases from './cases.json';

export const TOKEN = 'middleware-test-token';

const PROGRAMS = [
  {
    frameworks: ['Express 5', 'Express 4', 'Fastify', 'Hono'],
    getCommand: () => [process.execPath, join(__dirname, 'node-apps.mjs')],
  },
  {
    frameworks: ['FastAPI', 'Starlette'],
    getCommand: () => [PYTHON_EXECUTABLE, join(__dirname, 'asgi_apps.py')],
  },
  {
    frameworks: ['net/http'],
    getCommand: async () => [await buildGoProgram(join(__dirname, '../clients/go/middleware'))],
  },
];
export const FRAMEWORKS = PROGRAMS.flatMap(({ frameworks }) => frameworks);

/** Starts a server with the rules of cases.json, on which the caller `blocked` is blocked. */
export async function startCaseServer() {
  const env = { TOOLCAP_TOKEN: TOKEN, TOOLCAP_ADMIN_TOKEN: `admin-${TOKEN}` };
  const server = await startToolcap({ rules: cases.rules, args: ['--forward-auth-cost'], env });
  const { code, stderr } = await runToolcap(['block', 'blocked', '--address', server.grpc], { env });
  if (code !== 0) throw new Error(stderr);
  return server;
}

/** Starts a program that takes `configs` as JSON, and prints the port of each. */
export async function startListeners([executable, ...args], configs) {
  const child = spawn(executable, [...args, JSON.stringify(configs)], { env: PYTHON_ENV });
  const output = captureOutput(child);
  await waitUntil(() => output.stdout.includes('\n') || child.exitCode !== null, 50_000);
  if (child.exitCode !== null) throw new Error(`${args[0] ?? executable} exited:\n${output.stderr}`);
  return { ports: JSON.parse(output.stdout), output, stop: () => child.kill('SIGKILL') };
}

/** Starts an application for each framework and each entry of `clientOptionsByName`. */
export async function startApps(clientOptionsByName) {
  const portsByKey = new Map();
  const programs = await Promise.all(
    PROGRAMS.map(async ({ frameworks, getCommand }) => {
      const configs = frameworks.flatMap((framework) =>
        Object.entries(clientOptionsByName).map(([name, options]) => ({
          framework,
          name,
          token: TOKEN,
          onUnreachable: 'refuse',
          ...options,
        })),
      );
      const program = await startListeners(await getCommand(), configs);
      configs.forEach(({ framework, name }, index) => portsByKey.set(framework + name, program.ports[index]));
      return program;
    }),
  );
  return {
    getPort: (framework, name) => portsByKey.get(framework + name),
    stop: () => programs.forEach((program) => program.stop()),
  };
}
