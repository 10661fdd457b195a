// Runs a Pod's container as a local process, with its arguments, environment and volumes. Mount paths move to
// a temporary directory, and listeners to free loopback ports.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { existsSync, mkdirSync, mkdtempSync, renameSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { captureOutput } from '../../support/child-process';
import { readDocPage } from '../../support/docs';
import { createTempDirectory } from '../../support/temp-resources';
import { TOOLCAP_BIN } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';

const IMAGE_ENV = Object.fromEntries(
  [...readDocPage('Dockerfile').matchAll(/(TOOLCAP_\w+)=(\S+)/g)].map(([, name, value]) => [name, value]),
);
const LISTENER_NAMES = ['grpc', 'http', 'proxy', 'metrics'];
const getListenerVariable = (name) => `TOOLCAP_${name.toUpperCase()}`;

async function readSecret(namespace, name) {
  const { data } = await namespace.callResource(`secrets/${name}`);
  return Object.fromEntries(Object.entries(data).map(([key, value]) => [key, atob(value)]));
}

async function resolveEnv(namespace, container) {
  const env = {};
  for (const { name, value, valueFrom } of container.env ?? []) {
    const reference = valueFrom?.secretKeyRef;
    env[name] = reference ? (await readSecret(namespace, reference.name))[reference.key] : value;
    if (env[name] === undefined && !reference.optional)
      throw new Error(`the Secret has no key ${reference.key}`);
  }
  return env;
}

/** Like the kubelet, writes the files to a new directory and atomically replaces the ..data symlink. */
function writeVolume(directory, files) {
  const versionDirectory = mkdtempSync(join(directory, '..version'));
  for (const [name, text] of Object.entries(files)) {
    writeFileSync(join(versionDirectory, name), text);
    if (!existsSync(join(directory, name))) symlinkSync(`..data/${name}`, join(directory, name));
  }
  symlinkSync(versionDirectory, join(directory, '..data_tmp'));
  renameSync(join(directory, '..data_tmp'), join(directory, '..data'));
}

/** Returns the container's `args` and `env`, and `syncVolumes`, which applies changes to its volumes. */
export async function prepareContainer(namespace, podSpec, container, imageEnv = IMAGE_ENV) {
  const root = createTempDirectory();
  async function syncVolumes() {
    for (const { name, mountPath, subPath } of container.volumeMounts) {
      if (subPath) throw new Error(`the mount ${name} has a subPath, so it would not receive updates`);
      const { configMap, secret } = podSpec.volumes?.find((volume) => volume.name === name) ?? {};
      const directory = join(root, mountPath);
      mkdirSync(directory, { recursive: true });
      if (secret) writeVolume(directory, await readSecret(namespace, secret.secretName));
      if (configMap)
        writeVolume(directory, (await namespace.callResource(`configmaps/${configMap.name}`)).data);
    }
  }
  await syncVolumes();
  const relocatePath = (text) => text?.replace(/^(--[\w-]+=)?\//, `$1${root}/`);
  const variables = Object.entries({ ...imageEnv, ...(await resolveEnv(namespace, container)) });
  const env = Object.fromEntries(variables.map(([name, value]) => [name, relocatePath(value)]));
  const args = container.args?.map((arg) =>
    relocatePath(arg).replace(/\$\((\w+)\)/g, (_, name) => env[name]),
  );
  return { args, env, syncVolumes };
}

export function spawnToolcap({ args = ['serve'], env }) {
  const child = spawn(process.execPath, [TOOLCAP_BIN, ...args], { env });
  return { child, output: captureOutput(child), closeEvent: once(child, 'close') };
}

/** Starts the container `toolcap` of `podSpec`. `redisUrl` replaces the address of the in-cluster Redis. */
export async function startServerContainer(namespace, podSpec, redisUrl) {
  const container = [...(podSpec.initContainers ?? []), ...podSpec.containers].find(
    ({ name }) => name === 'toolcap',
  );
  const { args, env, syncVolumes } = await prepareContainer(namespace, podSpec, container);
  const loopbackEnv = Object.fromEntries(
    LISTENER_NAMES.map((name) => [getListenerVariable(name), '127.0.0.1:0']),
  );
  const { child, output, closeEvent } = spawnToolcap({
    args,
    // A busy test machine can exceed the default store timeout.
    env: { ...env, ...loopbackEnv, TOOLCAP_REDIS: redisUrl, TOOLCAP_STORE_TIMEOUT: '5s' },
  });
  const findListeningLog = () => output.stderr.match(/^.*"msg":"listening".*\n/m)?.[0];
  await waitUntil(() => findListeningLog() ?? child.exitCode !== null, 50_000);
  if (!findListeningLog()) throw new Error(`toolcap did not start:\n${output.stderr}`);
  const addresses = JSON.parse(findListeningLog());
  return {
    container,
    env,
    syncVolumes,
    /** Returns the address of the listener that has the container port `portName`. */
    getAddress(portName) {
      const { containerPort } = container.ports.find(({ name }) => name === portName);
      return addresses[
        LISTENER_NAMES.find((name) => env[getListenerVariable(name)].endsWith(`:${containerPort}`))
      ];
    },
    stop: () => child.kill() && closeEvent,
  };
}
