// Runs each example of docs/middleware.md, and type-checks the TypeScript ones.
import { copyFileSync, mkdirSync, readFileSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { createAdminClient } from '../../../clients/typescript';
import { execFileAsync } from '../../support/child-process';
import { readCodeBlocks, readDocPage } from '../../support/docs';
import { createTempDirectory } from '../../support/temp-resources';
import { REPO_ROOT, startToolcap } from '../../support/toolcap';
import { BUILD_TIMEOUT_MS, PYTHON_ENV, PYTHON_EXECUTABLE, buildGoProgram } from '../clients/drivers';

const PAGE = 'docs/middleware.md';
const EXPECTED_STATUSES = '200 200 200 200 200 429';
const ADMIN_ENV = { TOOLCAP_ADMIN_TOKEN: 'middleware-admin-token' };
const projectDirectory = createTempDirectory();
let server;

beforeAll(async () => {
  const toolRule = '  - { name: tickets, match: { tool: create_ticket }, limit: 1, window: 1h }\n';
  server = await startToolcap({ rules: readCodeBlocks(PAGE, 'yaml')[0] + toolRule, env: ADMIN_ENV });
});
afterAll(() => server.stop());

async function resetLogins() {
  const admin = createAdminClient({ address: server.grpc, token: ADMIN_ENV.TOOLCAP_ADMIN_TOKEN });
  await admin.reset({ caller: '127.0.0.1', rule: 'logins' });
  await admin.close();
}
afterEach(resetLogins);

const readExamples = (language) =>
  readCodeBlocks(PAGE, language).map((code) => code.replace('127.0.0.1:50051', server.grpc));

/** Returns the module and the line of the table row for `framework`. */
const readTableRow = (framework) =>
  new RegExp(`^\\| ${framework}.*?\`(.+?)\` +\\| \`(.+?)\``, 'm').exec(readDocPage(PAGE)).slice(1);

/** `typedUses` only need to compile. `sendLogin` is an expression for the status of one request. */
const NODE_FRAMEWORKS = {
  Express: {
    setup: "import express from 'express'; const app = express();",
    typedUses: `app.use(rateLimit({ client, caller: (request) => request.ip }));
      app.get('/', rateLimit({ client, caller: (request: express.Request) => request.get('host') }));`,
    routes: `app.post('/login', (request, response) => response.end());
      const port = await new Promise((resolve) => {
        const listener = app.listen(0, '127.0.0.1', () => resolve((listener.address() as { port: number }).port));
      });`,
    sendLogin: "(await fetch(`http://127.0.0.1:${port}/login`, { method: 'POST' })).status",
  },
  Fastify: {
    setup: "import Fastify, { type FastifyRequest } from 'fastify'; const app = Fastify();",
    typedUses: `app.addHook('preHandler', rateLimit({ client, caller: (request: FastifyRequest) => request.host }));
      app.get('/', { onRequest: rateLimit({ client, caller: (request) => request.ip }) }, async () => '');`,
    routes: "app.post('/login', async () => '');",
    sendLogin: "(await app.inject({ method: 'POST', url: '/login' })).statusCode",
  },
  Hono: {
    setup: "import { Hono, type Context } from 'hono'; const app = new Hono();",
    typedUses: "app.get('/', rateLimit({ client, caller: (context: Context) => context.get('user') }));",
    routes: "app.post('/login', (context) => context.text(''));",
    sendLogin: "(await app.request('/login', { method: 'POST' })).status",
  },
};

function writeNodeProgram(framework) {
  const { setup, typedUses, routes, sendLogin } = NODE_FRAMEWORKS[framework];
  const [moduleName, line] = readTableRow(framework);
  const example = readExamples('ts')[0]
    .replace(/^import express.*|^const app.*/gm, '')
    .replace('toolcap/express', moduleName)
    .replace(/^app\.use.*/m, (expressLine) => (framework === 'Express' ? expressLine : line));
  const path = join(projectDirectory, `${framework}.mts`);
  writeFileSync(
    path,
    `${setup}\n${example}\n${routes}
    export function useOptions() { ${typedUses} }
    const statuses = [];
    while (statuses.length < 6) statuses.push(${sendLogin});
    process.stdout.write(statuses.join(' '), () => process.exit());`,
  );
  return path;
}

test('TypeScript: each framework compiles with its own types, and enforces the rule', async () => {
  const modulesDirectory = join(projectDirectory, 'node_modules');
  mkdirSync(modulesDirectory);
  symlinkSync(REPO_ROOT, join(modulesDirectory, 'toolcap'));
  for (const name of ['@types', 'express', 'fastify', 'hono']) {
    symlinkSync(join(REPO_ROOT, 'node_modules', name), join(modulesDirectory, name));
  }
  const paths = Object.keys(NODE_FRAMEWORKS).map(writeNodeProgram);
  const compilerArgs = ['--strict', '--skipLibCheck', '--module', 'node16', '--types', 'node', ...paths];
  await execFileAsync(join(REPO_ROOT, 'node_modules/.bin/tsc'), compilerArgs, { cwd: projectDirectory });
  for (const path of paths) {
    expect((await execFileAsync(process.execPath, [path.replace(/mts$/, 'mjs')])).stdout).toBe(
      EXPECTED_STATUSES,
    );
    await resetLogins();
  }
});

test('TypeScript: neither the code nor the types import a framework', () => {
  const directory = join(REPO_ROOT, 'dist/clients/typescript/middleware');
  const source = readdirSync(directory)
    .map((name) => readFileSync(join(directory, name), 'utf8'))
    .join('');
  const moduleNames = [...source.matchAll(/(?:from |require\(|import\()['"]([^.].*?)['"]/g)].map(
    ([, name]) => name,
  );
  expect(moduleNames).toEqual(['node:http']);
});

test('Python: the middleware and the guard enforce their rules', async () => {
  const program = `${readExamples('python').join('')}
import asyncio, httpx2, mcp
app.post("/login")(lambda: "")
server.add_tool(lambda: "Created", name="create_ticket")

async def main():
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://localhost") as http:
        print(*[(await http.post("/login")).status_code for _ in range(6)])
    async with mcp.Client(server) as agent:
        for _ in range(2):
            print((await agent.call_tool("create_ticket")).content[0].text)

asyncio.run(main())`;
  const { stdout } = await execFileAsync(PYTHON_EXECUTABLE, ['-c', program], { env: PYTHON_ENV });
  expect(stdout).toMatch(
    new RegExp(`^${EXPECTED_STATUSES}\nCreated\nThe tool did not run: the rate limit "tickets"`),
  );
});

test(
  'Go: the middleware enforces the rule',
  async () => {
    const directory = createTempDirectory();
    const driverDirectory = join(__dirname, '../clients/go');
    const goMod = readFileSync(join(driverDirectory, 'go.mod'), 'utf8');
    writeFileSync(join(directory, 'go.mod'), goMod.replace(/=> .*/, `=> ${join(REPO_ROOT, 'clients/go')}`));
    copyFileSync(join(driverDirectory, 'go.sum'), join(directory, 'go.sum'));
    writeFileSync(
      join(directory, 'main.go'),
      `package main
      import ("fmt"; "net"; "net/http"; toolcap "github.com/toolcap/toolcap/clients/go")
      func main() {
        client, _ := toolcap.NewClient("${server.grpc}", toolcap.Options{})
        listener, _ := net.Listen("tcp", "127.0.0.1:0")
        mux := http.NewServeMux()
        mux.HandleFunc("POST /login", func(http.ResponseWriter, *http.Request) {})
        go ${readTableRow('Go')[1]}
        for range 6 {
          response, _ := http.Post("http://"+listener.Addr().String()+"/login", "", nil)
          fmt.Print(response.StatusCode, " ")
        }
      }`,
    );
    expect((await execFileAsync(await buildGoProgram(directory))).stdout.trim()).toBe(EXPECTED_STATUSES);
  },
  BUILD_TIMEOUT_MS,
);
