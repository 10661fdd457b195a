import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { generateRules, groupToolsByKind } from '../../../server/init/rule-generator';
import { parseRules } from '../../../server/rules/parsing/parse';
import { readDocPage } from '../../support/docs';
import { createTempDirectory } from '../../support/temp-resources';
import { REPO_ROOT, runToolcap } from '../../support/toolcap';

let cwd, outputPath;
beforeEach(() => {
  cwd = createTempDirectory();
  outputPath = join(cwd, 'toolcap.yaml');
});

const runInit = (...args) => runToolcap(['init', ...args], { cwd });
const readOutput = () => readFileSync(outputPath, 'utf8');
const getMatchingRuleNames = (text, tool) =>
  parseRules(text, 'toolcap.yaml')
    .findMatchingRules({ caller: 'a', tool })
    .map(({ name }) => name)
    .join(' ');
const WRITE_RULES = 'writes daily-writes';
const createReadOnlyTool = (name) => ({ name, annotations: { readOnlyHint: true } });

/**
 * Runs `init` against a mock MCP server. `handlerSource` is the source of a function that maps a request to
 * `{ result }` or `{ error }`.
 */
const runInitWithMockServer = (handlerSource) =>
  runInit(
    ...['--from-mcp', '--', process.execPath, '-e'],
    `require('readline').createInterface(process.stdin).on('line', (line) => {
      const request = JSON.parse(line);
      if (request.id) console.log(JSON.stringify({ jsonrpc: '2.0', id: request.id, ...(${handlerSource})(request) }));
    })`,
  );

test('writes the starter rules, and replaces a file only with --force', async () => {
  const starterText = readDocPage('server/rules/starter.yaml');
  expect((await runInit()).code).toBe(0);
  expect(readOutput()).toBe(starterText);

  writeFileSync(outputPath, 'existing content');
  expect(await runInit()).toMatchObject({ code: 2, stderr: expect.stringContaining('--force') });
  expect(readOutput()).toBe('existing content');
  await runInit('--force');
  expect(readOutput()).toBe(starterText);
});

test.each([
  [['--output', 'absent/rules.yaml'], '--output: ENOENT'],
  [['--from-mcp', 'node', '--no-warnings', 'server.js'], 'Put -- before'],
])('%j exits 2 with an error message', async (args, message) => {
  expect(await runInit(...args)).toMatchObject({ code: 2, stderr: expect.stringContaining(message) });
});

test("classifies an SDK server's tools into rules that produce no advice", async () => {
  const { stdout } = await runInit(
    '--from-mcp',
    '--',
    process.execPath,
    join(REPO_ROOT, 'test/support/tickets-server.js'),
  );
  expect(stdout).toMatch('1 read, 1 idempotent write, 5 write');
  const tools = ['search', 'set_title', 'delete_ticket', 'create_ticket', 'added_later'];
  expect(tools.map((tool) => getMatchingRuleNames(readOutput(), tool))).toEqual([
    'reads',
    'idempotent-writes',
    WRITE_RULES,
    WRITE_RULES,
    WRITE_RULES,
  ]);
  expect(await runToolcap(['check', '--strict', outputPath])).toMatchObject({ code: 0 });
});

test('reads every page from a server that does not implement initialize', async () => {
  await runInitWithMockServer(`({ params }) => {
    if (!params._meta) return { error: { code: -32601, message: 'Method not found' } };
    const page = Number(params.cursor ?? 0);
    const tools = [{ name: 'get_' + page, annotations: { readOnlyHint: true } }];
    return { result: { tools, nextCursor: page < 2 ? String(page + 1) : undefined } };
  }`);
  expect([0, 1, 2, 3].map((page) => getMatchingRuleNames(readOutput(), `get_${page}`))).toEqual([
    'reads',
    'reads',
    'reads',
    WRITE_RULES,
  ]);
});

test.each([
  [
    'leads to another page',
    `params.cursor === '' ? { tools: [createTool('b')] } : { tools: [createTool('a')], nextCursor: '' }`,
  ],
  [
    'marks the last page',
    `params.cursor ? { tools: [createTool('b')], nextCursor: '' } : { tools: [createTool('a')], nextCursor: 'b' }`,
  ],
])('reads every page when an empty cursor %s', async (_, page) => {
  const { stdout } = await runInitWithMockServer(`({ params }) => {
    const createTool = (name) => ({ name, annotations: { readOnlyHint: true } });
    return { result: ${page} };
  }`);
  expect(stdout).toMatch('2 read');
});

test.each([
  ['() => process.exit(1)', 'exited before responding to initialize'],
  ['() => ({ error: { code: 1, message: "no tools here" } })', 'no tools here'],
  ['() => ({ result: { tools: [], nextCursor: "again" } })', '1000 pages'],
])('writes no file if the server handler is %s', async (handlerSource, message) => {
  expect(await runInitWithMockServer(handlerSource)).toMatchObject({
    code: 2,
    stderr: expect.stringContaining(message),
  });
  expect(existsSync(outputPath)).toBe(false);
});

test('a tool with * in its name, a non-boolean hint or conflicting hints is classified as a write', () => {
  const nonBooleanHintTool = { name: 'quoted', annotations: { readOnlyHint: 'true' } };
  const tools = [
    createReadOnlyTool('*'),
    createReadOnlyTool('get_*'),
    createReadOnlyTool(''),
    createReadOnlyTool('twice'),
    { name: 'twice' },
    nonBooleanHintTool,
  ];
  const text = generateRules(
    groupToolsByKind([...tools, createReadOnlyTool('twice'), createReadOnlyTool('search')]),
  );
  for (const tool of ['*', 'get_*', 'get_and_delete', 'twice', 'quoted'])
    expect(getMatchingRuleNames(text, tool)).toBe(WRITE_RULES);
  expect(getMatchingRuleNames(text, 'search')).toBe('reads');
});

test('tool names are quoted in YAML, and a name that is unsafe as a pattern is classified as a write', () => {
  const safeNames = ['a" - name: x', 'null', '12', '&a', '# b', 'c: d', '検索🙂', 'e\\f'];
  const unsafeNames = ['a\n  - name: x', '\u001b[2J', 'a\u2028b', 'a\u202eb', '“curly”', 'x'.repeat(1025)];
  const text = generateRules(groupToolsByKind([...safeNames, ...unsafeNames].map(createReadOnlyTool)));
  for (const name of safeNames) expect(getMatchingRuleNames(text, name)).toBe('reads');
  for (const name of unsafeNames) expect(getMatchingRuleNames(text, name)).toBe(WRITE_RULES);
});

test.each([[[]], [[createReadOnlyTool('search')]], [[{ name: 'send' }]]])(
  'rules for %j produce no advice',
  async (tools) => {
    writeFileSync(outputPath, generateRules(groupToolsByKind(tools)));
    expect(await runToolcap(['check', '--strict', outputPath])).toMatchObject({ code: 0 });
  },
);
