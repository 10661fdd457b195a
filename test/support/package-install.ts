import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { execFileAsync } from './child-process';
import { startLlmUpstream } from './llm-upstream';
import { connectStdioClient, countAllowedCalls, TICKETS_SERVER_COMMAND } from './stdio-mcp';
import { createTempDirectory } from './temp-resources';
import { startToolcap } from './toolcap';

export const INSTALL_TIMEOUT_MS = 300_000;

/** These are variables, not flags, so that they also apply to the npm that prepares a git dependency. */
export const NPM_ENV = {
  NODE_EXTRA_CA_CERTS: process.env.TEST_HOST_CA_CERTS,
  npm_config_prefer_offline: 'true',
  npm_config_audit: 'false',
  npm_config_fund: 'false',
  npm_config_loglevel: 'error',
};

const runProgramWithEnv = async (cwd, env, program, args) =>
  (await execFileAsync(program, args, { cwd, env: { ...process.env, ...env }, maxBuffer: 2 ** 26 })).stdout;

export const runProgram = (cwd, program, ...args) => runProgramWithEnv(cwd, {}, program, args);

async function verifyService({ directory, bin }, server) {
  const askArgs = ['ask', 'alice', 'send_email', '--json', '--address', server.grpc];
  const decision = await runProgram(directory, bin, ...askArgs);
  expect(JSON.parse(decision)).toMatchObject({ allowed: true, remaining: 19 });
  const clientScript = `createClient({ address: '${server.grpc}', timeoutMs: 20000 }).shouldAllow({ caller: 'alice', tool: 'send_email' })
        .then(({ remaining }) => console.log(remaining))`;
  const requireScript = `const { createClient } = require('toolcap/client'); ${clientScript}`;
  expect(await runProgram(directory, 'node', '-e', requireScript)).toBe('18\n');
  const importScript = `import { createClient } from 'toolcap/client'; ${clientScript}`;
  expect(await runProgram(directory, 'node', '--input-type=module', '-e', importScript)).toBe('17\n');
  expect((await fetch(`http://${server.http}/console`)).status).toBe(200);
}

async function verifyProxy({ directory, bin }, server, env) {
  const runAdminCommand = async (...args) =>
    JSON.parse(await runProgramWithEnv(directory, env, bin, [...args, '--json', '--address', server.grpc]));
  const { key } = await runAdminCommand('key', 'create', 'bob');
  const response = await fetch(`http://${server.proxy}/openai/chat/completions`, {
    method: 'POST',
    headers: { authorization: `Bearer ${key}`, 'content-type': 'application/json' },
    body: JSON.stringify({
      model: 'gpt-4o',
      max_tokens: 100,
      messages: [{ role: 'user', content: 'Hello' }],
    }),
  });
  expect(await response.json()).toMatchObject({ choices: [expect.anything()] });
  // 9 input and 20 output tokens, at $2.50 and $10 per million.
  const { usages } = await runAdminCommand('usage', 'bob');
  expect(usages).toContainEqual(expect.objectContaining({ rule: 'monthly-spend', used: 223 }));
}

async function verifyStdioProxy({ directory, bin }) {
  const args = ['mcp', '--rules', 'toolcap.yaml', '--', ...TICKETS_SERVER_COMMAND];
  const env = { TOOLCAP_STATE_DIR: createTempDirectory() };
  const host = await connectStdioClient(args, { bin, env, cwd: directory });
  expect(await countAllowedCalls(host, 'create_ticket', 22).finally(() => host.close())).toBe(20);
}

/** Installs the package from `source` into a new project, and tests its commands, client and proxies there. */
export async function verifyPackageInstall(source) {
  const directory = createTempDirectory();
  writeFileSync(join(directory, 'package.json'), '{}');
  await runProgramWithEnv(directory, NPM_ENV, 'npm', ['install', source]);
  const bin = join(directory, 'node_modules/.bin/toolcap');
  const project = { directory, bin };
  await runProgram(directory, bin, 'init');
  await runProgram(directory, bin, 'check', '--strict', 'toolcap.yaml');
  await verifyStdioProxy(project);

  const upstream = await startLlmUpstream();
  const env = { TOOLCAP_ADMIN_TOKEN: 'a', OPENAI_API_KEY: 'upstream-key' };
  let server;
  try {
    await runProgram(directory, bin, 'init', '--add', '--openai', `${upstream.url}/v1`);
    const args = ['--rules', join(directory, 'toolcap.yaml')];
    server = await startToolcap({ bin, rules: {}, redis: 'embedded', args, env, cwd: directory });
    await verifyService(project, server);
    await verifyProxy(project, server, env);
  } finally {
    await server?.stop();
    upstream.close();
  }
}
