// Runs the examples in the introductory docs as a new user would, in an empty directory.
import { readFileSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { readCodeBlocks, readDocPage, parseToolcapArguments } from '../../support/docs';
import { execFileAsync } from '../../support/child-process';
import { startRedis } from '../../support/redis';
import { countAllowedCalls } from '../../support/stdio-mcp';
import { createTempDirectory } from '../../support/temp-resources';
import { REPO_ROOT, startToolcap, TOOLCAP_BIN } from '../../support/toolcap';

const binDirectory = createTempDirectory();
const launcherScript = `#!/bin/sh\nexec '${process.execPath}' '${TOOLCAP_BIN}' "$@"\n`;
writeFileSync(join(binDirectory, 'toolcap'), launcherScript, { mode: 0o755 });

let cwd, env, server;
beforeEach(() => {
  cwd = createTempDirectory();
  env = { PATH: `${binDirectory}${delimiter}${process.env.PATH}`, TOOLCAP_ADMIN_TOKEN: 'admin' };
});
afterEach(() => server?.stop());

const runShell = async (line) => (await execFileAsync('sh', ['-ec', line], { cwd, env })).stdout;
const splitLines = (block) => block.trim().split('\n');

/** Starts the `toolcap serve` command in `line`, in `cwd` and on free ports. */
async function startServer(line) {
  const args = ['--rules', 'toolcap.yaml', ...parseToolcapArguments(line).slice(1)];
  server = await startToolcap({ rules: {}, args, env, cwd });
  env.TOOLCAP_ADDRESS = server.grpc;
}

test('concepts.md: the example call gets the documented decision', async () => {
  const [call, expectedDecision] = readCodeBlocks('docs/concepts.md', 'json');
  server = await startToolcap({ rules: readCodeBlocks('docs/concepts.md', 'yaml')[0] });
  const response = await fetch(`http://${server.http}/v1/should-allow`, {
    method: 'POST',
    headers: { 'content-type': 'application/json' },
    body: call,
  });
  expect(await response.json()).toMatchObject(JSON.parse(expectedDecision));
});

test('serve.md and api.md: the commands start a server, which returns the documented decision', async () => {
  const redis = await startRedis();
  try {
    const [initCommand, checkCommand, serveCommand] = splitLines(readCodeBlocks('docs/serve.md', 'sh')[0]);
    await runShell(initCommand);
    expect(await runShell(checkCommand)).toContain('toolcap.yaml is valid');
    await startServer(serveCommand.replace('6379', redis.port));

    const responseBody = await runShell(
      readCodeBlocks('docs/api.md', 'sh')[1].replace('127.0.0.1:8080', server.http),
    );
    expect(JSON.parse(responseBody)).toMatchObject(JSON.parse(readCodeBlocks('docs/api.md', 'json')[0]));
  } finally {
    await redis.stop();
  }
});

test('console.md: the command serves the console', async () => {
  await runShell('toolcap init');
  const [, token, command] = /^TOOLCAP_ADMIN_TOKEN=(\S+) (.*)/.exec(
    readCodeBlocks('docs/console.md', 'sh')[0],
  );
  env.TOOLCAP_ADMIN_TOKEN = token;
  await startServer(command);
  expect(await (await fetch(`http://${server.http}/console`)).text()).toContain('<title>toolcap');
});

test('simulate.md: the decision log matches the example and replays with the same decisions', async () => {
  const [serveCommand, ...replayCommands] = readCodeBlocks('docs/simulate.md', 'sh').flatMap(splitLines);
  await runShell('toolcap init');
  await startServer(serveCommand);
  await runShell('toolcap ask agent-7 create_ticket');
  await server.stop();

  const removeTime = (line) => line.replace(/"time":"[^"]+"/, '');
  const logText = readFileSync(join(cwd, 'decisions.jsonl'), 'utf8');
  expect(removeTime(logText)).toBe(removeTime(readCodeBlocks('docs/simulate.md', 'text')[0]));
  expect(replayCommands).toHaveLength(2);
  for (const line of replayCommands) expect(await runShell(line)).toContain('1 recorded decision, 0 changed');
});

test('mcp.md: the host configuration starts the guard, which returns the documented refusal', async () => {
  const [{ mcpServers }, expectedRefusal] = readCodeBlocks('docs/mcp.md', 'json').map((text) =>
    JSON.parse(text),
  );
  symlinkSync(join(REPO_ROOT, 'test/support/tickets-server.js'), join(cwd, 'tickets-server.js'));
  await runShell(readCodeBlocks('docs/mcp.md', 'sh')[0]);
  const args = mcpServers.tickets.args.map((arg) => arg.replace('/home/ada', cwd));
  env.TOOLCAP_STATE_DIR = createTempDirectory();

  const mcpClient = new Client({ name: 'agent', version: '1' });
  await mcpClient.connect(
    new StdioClientTransport({ ...mcpServers.tickets, args, cwd, env, stderr: 'ignore' }),
  );
  await countAllowedCalls(mcpClient, 'create_ticket', 20);
  const result = await mcpClient.callTool({ name: 'create_ticket' }).finally(() => mcpClient.close());
  expect(result).toMatchObject(expectedRefusal);
  for (const field of Object.keys(result._meta['toolcap/refusal']))
    expect(readDocPage('docs/mcp.md')).toContain(`\`${field}\``);
});

test('deploy.md: the script writes every secret that Compose requires to a file with mode 0600', async () => {
  const setupScript = readCodeBlocks('docs/deploy.md', 'sh').find((block) => block.includes('.env'));
  await runShell(setupScript.replace(/^(cd|docker) .*/gm, ''));
  const requiredSecrets = readFileSync(join(REPO_ROOT, 'deploy/compose/compose.yaml'), 'utf8').match(
    /(?<=\$\{)\w+(?=:\?)/g,
  );
  const generatedSecrets = readFileSync(join(cwd, '.env'), 'utf8').match(/^\w+(?==[\da-f]{48}$)/gm);
  expect(new Set(generatedSecrets)).toEqual(new Set(requiredSecrets));
  expect(statSync(join(cwd, '.env')).mode & 0o777).toBe(0o600);
});
