// Installs each client as its documentation describes, and runs the documentation's examples.
import { existsSync, mkdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { readCodeBlocks } from '../../support/docs';
import { execFileAsync } from '../../support/child-process';
import { createTempDirectory, writeTempFile } from '../../support/temp-resources';
import { REPO_ROOT, startToolcap } from '../../support/toolcap';
import { BUILD_TIMEOUT_MS, PYTHON_EXECUTABLE, buildGoProgram } from './drivers';

const rules = {
  rules: [
    { name: 'tickets', match: { tool: 'create_ticket' }, limit: 20, window: '1h' },
    { name: 'writes', match: { tool: 'write' }, limit: 6, window: '1h' },
  ],
};
let server;

beforeEach(async () => {
  server = await startToolcap({ rules });
});
afterEach(() => server.stop());

const readExamples = (language) =>
  readCodeBlocks('docs/clients.md', language).map((code) => code.replaceAll('127.0.0.1:50051', server.grpc));

async function expectLoadCounts(program, args, caller) {
  const callsFile = writeTempFile(
    'calls.jsonl',
    `${JSON.stringify({ caller, tool: 'create_ticket', cost: 2 })}\n`,
  );
  const flags = ['--address', server.grpc, '--in-flight', '16', '--seconds', '0.2', '--calls', callsFile];
  const counts = JSON.parse((await execFileAsync(program, [...args, ...flags])).stdout);
  expect(counts).toMatchObject({ allowed: Math.min(10, counts.decisions), degraded: 0 });
  expect(counts.decisions).toBeGreaterThan(0);
  expect(counts.seconds).toBeGreaterThanOrEqual(0.2);
}

test('Python: the installed package runs the examples, and works across a fork', async () => {
  const siteDirectory = createTempDirectory();
  const offlineFlags = ['--no-deps', '--no-build-isolation', '--no-index', '--target', siteDirectory];
  await execFileAsync(PYTHON_EXECUTABLE, ['-m', 'pip', 'install', ...offlineFlags, './clients/python'], {
    cwd: REPO_ROOT,
  });
  expect(existsSync(join(siteDirectory, 'toolcap/py.typed'))).toBe(true);
  const runPython = async (args, env = {}) =>
    (
      await execFileAsync(PYTHON_EXECUTABLE, args, {
        env: { ...process.env, PYTHONPATH: siteDirectory, ...env },
      })
    ).stdout;

  const outputs = await Promise.all(readExamples('python').map((code) => runPython(['-c', code])));
  expect(outputs).toEqual(['17 remaining\n', 'True\n']);

  const forkArgs = [join(__dirname, 'fork.py'), server.grpc];
  expect(await runPython(forkArgs)).toBe('5\n4\n3\n');
  expect(await runPython(forkArgs, { GRPC_ENABLE_FORK_SUPPORT: '1' })).toBe('2\n1\n0\n');
});

test(
  'Go: a module set up as documented runs the example',
  async () => {
    const parentDirectory = createTempDirectory();
    const projectDirectory = join(parentDirectory, 'project');
    mkdirSync(projectDirectory);
    symlinkSync(REPO_ROOT, join(parentDirectory, 'toolcap'));
    writeFileSync(join(projectDirectory, 'main.go'), readExamples('go')[0]);
    await execFileAsync('sh', ['-ec', `go mod init example.test/project\n${readExamples('sh')}`], {
      cwd: projectDirectory,
    });
    expect((await execFileAsync(await buildGoProgram(projectDirectory))).stdout).toBe(
      '"tickets";r=15;t=3600 <nil>\n',
    );
  },
  BUILD_TIMEOUT_MS,
);

test(
  "the benchmark's load generators report their decision counts",
  async () => {
    const directory = join(REPO_ROOT, 'test/bench/clients');
    await expectLoadCounts(await buildGoProgram(join(directory, 'go')), [], 'go');
    for (const mode of ['asyncio', 'sync', 'unary']) {
      await expectLoadCounts(PYTHON_EXECUTABLE, [join(directory, 'load.py'), '--mode', mode], mode);
    }
  },
  BUILD_TIMEOUT_MS,
);
