import { spawn } from 'node:child_process';
import { once } from 'node:events';
import OpenAI from 'openai';
import { readCodeBlocks, readConsoleExamples, readDocPage } from '../../support/docs';
import { execFileAsync, captureOutput } from '../../support/child-process';
import { ADMIN_ENV, connectHttpClient, createApiKey, startMcpServer } from '../../support/http-mcp';
import { startLlmUpstream } from '../../support/llm-upstream';
import { connectStdioClient, countAllowedCalls, TICKETS_SERVER_COMMAND } from '../../support/stdio-mcp';
import { createTempDirectory, findFreePort } from '../../support/temp-resources';
import { NPX_ENV, REPO_ROOT, startToolcap, writeRulesFile } from '../../support/toolcap';
import { writeUserProgram } from '../../support/user-program';
import { waitUntil } from '../../support/wait';

const [mcpRules, llmRules] = readCodeBlocks('README.md', 'yaml');
const starterRules = readDocPage('server/rules/starter.yaml');

test('after npm start, the README commands print the documented output', async () => {
  const address = `127.0.0.1:${await findFreePort()}`;
  const listenerEnv = { TOOLCAP_GRPC: address, TOOLCAP_HTTP: 'off', TOOLCAP_METRICS: 'off' };
  const options = {
    cwd: REPO_ROOT,
    env: { ...process.env, ...NPX_ENV, ...listenerEnv, TOOLCAP_ADDRESS: address },
  };
  const server = spawn('npm', ['start'], { ...options, detached: true });
  const output = captureOutput(server);
  try {
    // Running the command that --welcome suggests must not change the output of the README commands.
    const [suggestedCommand] = await waitUntil(() => /npx toolcap ask .*(?=\n)/.exec(output.stdout));
    expect((await execFileAsync('sh', ['-c', suggestedCommand], options)).stdout).toMatch(/^allowed/);
    const exitCodes = [];
    for (const { command, stdout: expectedStdout } of readConsoleExamples('README.md')) {
      const { stdout, code = 0 } = await execFileAsync('sh', ['-c', command], options).catch(
        (error) => error,
      );
      // The retry time decreases while the test runs, so round it up to 1h.
      expect(stdout.replace(/59m( \d+s)?/g, '1h')).toBe(expectedStdout);
      exitCodes.push(code);
    }
    expect(exitCodes).toEqual([0, 1]);
  } finally {
    process.kill(-server.pid);
    await once(server, 'close');
  }
});

test("the README's client example is allowed under the starter rules", async () => {
  const server = await startToolcap({ rules: starterRules });
  const program = writeUserProgram(
    readCodeBlocks('README.md', 'js')[0].replace('127.0.0.1:50051', server.grpc),
  );
  const { stdout } = await execFileAsync(process.execPath, [program]).finally(() => server.stop());
  expect(stdout).toBe('19 remaining\n');
});

test("the README's host configuration limits a stdio server", async () => {
  const replacements = {
    '/home/ada/toolcap.yaml': writeRulesFile(starterRules),
    'server.js': TICKETS_SERVER_COMMAND[1],
  };
  const args = JSON.parse(readCodeBlocks('README.md', 'json')[0]).args.map((arg) => replacements[arg] ?? arg);
  const host = await connectStdioClient(args, { env: { TOOLCAP_STATE_DIR: createTempDirectory() } });
  expect(await countAllowedCalls(host, 'create_ticket', 21).finally(() => host.close())).toBe(20);
});

test("the README's rules limit a remote MCP server", async () => {
  const upstream = await startMcpServer();
  const rules = mcpRules.replace('http://127.0.0.1:3000/mcp', upstream.url);
  const server = await startToolcap({ rules, redis: 'embedded', env: ADMIN_ENV });
  try {
    const agent = await connectHttpClient(
      `http://${server.proxy}/mcp`,
      (await createApiKey(server, 'agent-7')).key,
    );
    expect(await countAllowedCalls(agent, 'write', 21).finally(() => agent.close())).toBe(20);
  } finally {
    await server.stop();
    upstream.close();
  }
});

test("the README's rules limit the spend on an LLM API", async () => {
  const upstream = await startLlmUpstream();
  const rules = llmRules.replace('https://api.openai.com', upstream.url);
  const server = await startToolcap({
    rules,
    redis: 'embedded',
    env: { ...ADMIN_ENV, OPENAI_API_KEY: 'upstream-key' },
  });
  try {
    const { key: apiKey } = await createApiKey(server, 'agent-7');
    const { completions } = new OpenAI({ baseURL: `http://${server.proxy}/v1`, apiKey, maxRetries: 0 }).chat;
    const request = { model: 'gpt-4o', messages: [{ role: 'user', content: 'Hello' }] };
    await completions.create(request);
    await expect(completions.create({ ...request, max_tokens: 10_000_000 })).rejects.toThrow(
      /429.*monthly-spend/,
    );
    expect(upstream.requests.map(({ headers }) => headers.authorization)).toEqual(['Bearer upstream-key']);
  } finally {
    await server.stop();
    upstream.close();
  }
});
