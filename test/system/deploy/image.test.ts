import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { chmodSync, cpSync, existsSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { version } from '../../../package.json';
import { verifyPackageInstall, INSTALL_TIMEOUT_MS } from '../../support/package-install';
import { captureOutput, execFileAsync } from '../../support/child-process';
import { startRedis } from '../../support/redis';
import { findFreePort, createTempDirectory } from '../../support/temp-resources';
import { waitUntil } from '../../support/wait';
import { getDeployPath, readDeployYaml } from './files';
import { replayDockerfile } from './replay-dockerfile';

const directory = createTempDirectory();
const compose = readDeployYaml('compose/compose.yaml');
let image, entrypoint, command, healthCheckCommand, userOptions;

beforeAll(async () => {
  image = await replayDockerfile(directory);
  [[entrypoint], command] = [image.ENTRYPOINT, image.CMD].map((text) => JSON.parse(text));
  healthCheckCommand = JSON.parse(image.HEALTHCHECK.split(' CMD ')[1]);
  cpSync(getDeployPath('rules'), dirname(image.env.TOOLCAP_RULES), { recursive: true });
  chmodSync(directory, 0o755);

  // Run as the image's user if possible. That requires root, and a Node binary outside root's home directory.
  const [uid, gid] = image.USER.split(':').map(Number);
  userOptions = spawnSync(process.execPath, ['--version'], { uid, gid }).status === 0 ? { uid, gid } : {};
}, 400_000);
afterAll(() => rmSync(directory, { recursive: true }));

const buildSpawnOptions = (env) => ({ cwd: image.workdir, env: { ...image.env, ...env }, ...userOptions });

test('the image has no TypeScript sources or development tools, and its user is not root', () => {
  const existsInImage = (path) => existsSync(join(image.workdir, path));
  expect(['node_modules/ioredis', 'server/store/lua/main.lua'].every(existsInImage)).toBe(true);
  expect(
    ['node_modules/typescript', 'node_modules/jest', 'server/cli/main.ts'].filter(existsInImage),
  ).toEqual([]);
  expect(image.USER).toMatch(/^[1-9]\d*:[1-9]\d*$/);
});

test(
  "the command and the client work outside the checkout when installed from the build's `npm pack` tarball",
  () => verifyPackageInstall(join(directory, `build/app/toolcap-${version}.tgz`)),
  INSTALL_TIMEOUT_MS,
);

test('the image does not start without a token', async () => {
  await expect(
    execFileAsync(entrypoint, command, buildSpawnOptions({ TOOLCAP_REDIS: 'embedded' })),
  ).rejects.toMatchObject({
    code: 2,
    stderr: expect.stringContaining('Set TOOLCAP_TOKEN'),
  });
});

test('with the embedded store, the image keeps usage in its state directory after SIGKILL', async () => {
  const address = `127.0.0.1:${await findFreePort()}`;
  const spawnOptions = buildSpawnOptions({
    TOOLCAP_REDIS: 'embedded',
    TOOLCAP_GRPC: address,
    TOOLCAP_ADDRESS: address,
    TOOLCAP_HTTP: 'off',
    TOOLCAP_METRICS: 'off',
  });
  for (const remaining of [19, 18]) {
    const server = spawn(entrypoint, command, spawnOptions);
    const [output, exitPromise] = [captureOutput(server), once(server, 'exit')];
    try {
      await waitUntil(() => output.stderr.includes('"listening"'));
      const { stdout } = await execFileAsync(
        entrypoint,
        ['ask', 'alice', 'create_ticket', '--json'],
        spawnOptions,
      );
      expect(JSON.parse(stdout)).toMatchObject({ remaining, degraded: false });
    } finally {
      server.kill('SIGKILL');
      await exitPromise;
    }
  }
  expect(existsSync(join(image.root, 'var/lib/toolcap/toolcap/checkpoint.mdb'))).toBe(true);
});

test('with the Compose settings, the image is healthy, decides a call, serves the console and exits 0', async () => {
  const substituteVariables = (text) => text.replace(/\$\{(\w+):\?.*\}/, 'my-$1');
  const redis = await startRedis({
    args: compose.services.redis.command.map(substituteVariables),
    clientOptions: { password: 'my-REDIS_PASSWORD' },
  });
  const [grpcAddress, httpAddress, metricsAddress] = (await Promise.all([0, 1, 2].map(findFreePort))).map(
    (port) => `127.0.0.1:${port}`,
  );
  const environment = Object.entries(compose.services.toolcap.environment);
  const spawnOptions = buildSpawnOptions({
    ...Object.fromEntries(environment.map(([name, value]) => [name, substituteVariables(value)])),
    TOOLCAP_REDIS: redis.url,
    TOOLCAP_STORE_TIMEOUT: '5s',
    TOOLCAP_GRPC: grpcAddress,
    TOOLCAP_ADDRESS: grpcAddress,
    TOOLCAP_HTTP: httpAddress,
    TOOLCAP_METRICS: metricsAddress,
  });
  const checkHealth = () => execFileAsync(healthCheckCommand[0], healthCheckCommand.slice(1), spawnOptions);
  const server = spawn(entrypoint, command, { ...spawnOptions, stdio: 'ignore' });
  const exitPromise = once(server, 'exit');
  try {
    await waitUntil(checkHealth);
    const { stdout } = await execFileAsync(
      entrypoint,
      ['ask', 'alice', 'create_ticket', '--json'],
      spawnOptions,
    );
    expect(JSON.parse(stdout)).toMatchObject({ allowed: true, remaining: 19, degraded: false });
    for (const path of ['', '/modules/server/console/page/main.js', '/style.css', '/uplot.js']) {
      expect((await fetch(`http://${httpAddress}/console${path}`)).status).toBe(200);
    }
    expect(await redis.client.info('memory')).toContain('maxmemory_policy:noeviction');
  } finally {
    server.kill();
    await exitPromise;
    await redis.stop();
  }
  expect(server.exitCode).toBe(0);
  await expect(checkHealth()).rejects.toMatchObject({ code: 1 });
});

test('Compose publishes ports only on loopback, has no default secrets, and mounts only existing sources', () => {
  const services = Object.values(compose.services);
  expect(
    services.flatMap(({ ports = [] }) => ports).filter((port) => !port.startsWith('127.0.0.1:')),
  ).toEqual([]);

  const variables = services.flatMap(({ environment = {} }) => Object.entries(environment));
  const secrets = variables.filter(([name]) => /TOKEN|PASSWORD/.test(name)).map(([, value]) => value);
  expect(secrets).toEqual(Array(4).fill(expect.stringMatching(/^\$\{\w+:\?/)));

  const volumeSources = services.flatMap(({ volumes }) => volumes).map((volume) => volume.split(':')[0]);
  expect(
    volumeSources.filter((path) => !(path in compose.volumes || existsSync(getDeployPath('compose', path)))),
  ).toEqual([]);
});
