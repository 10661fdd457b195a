// A kube-apiserver and an etcd on loopback. There is no node and no controller, so no Pod runs.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { Agent, request } from 'undici';
import { createCertificates } from '../../support/certificates';
import { captureOutput, execFileAsync } from '../../support/child-process';
import { createTempDirectory, findFreePort, writeTempFile } from '../../support/temp-resources';
import { REPO_ROOT } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';
import { getProgramPath, PROGRAM_DIRECTORY } from '../programs';

function spawnServer(name, flags) {
  const args = Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`);
  const child = spawn(getProgramPath(name), args, { env: { GOGC: '400' } });
  return { child, output: captureOutput(child), exitEvent: once(child, 'exit') };
}

const writeKubeconfig = (url, { ca, client }, namespace) =>
  writeTempFile(
    'kubeconfig',
    JSON.stringify({
      apiVersion: 'v1',
      kind: 'Config',
      clusters: [{ name: 'test', cluster: { server: url, 'certificate-authority': ca } }],
      users: [{ name: 'test', user: { 'client-certificate': client.cert, 'client-key': client.key } }],
      contexts: [{ name: 'test', context: { cluster: 'test', user: 'test', namespace } }],
      'current-context': 'test',
    }),
  );

export async function startControlPlane() {
  const [etcdPort, peerPort, port] = await Promise.all([0, 1, 2].map(findFreePort));
  const [etcdUrl, url] = [`http://127.0.0.1:${etcdPort}`, `https://127.0.0.1:${port}`];
  const certificates = createCertificates();
  const homeDirectory = createTempDirectory();
  const servers = [
    spawnServer('etcd', {
      'data-dir': createTempDirectory(),
      'listen-client-urls': etcdUrl,
      'advertise-client-urls': etcdUrl,
      'listen-peer-urls': `http://127.0.0.1:${peerPort}`,
    }),
    spawnServer('kube-apiserver', {
      'etcd-servers': etcdUrl,
      'bind-address': '127.0.0.1',
      'advertise-address': '127.0.0.1',
      'endpoint-reconciler-type': 'none',
      'secure-port': port,
      'tls-cert-file': certificates.server.cert,
      'tls-private-key-file': certificates.server.key,
      'client-ca-file': certificates.ca,
      'service-account-issuer': url,
      'service-account-key-file': certificates.server.cert,
      'service-account-signing-key-file': certificates.server.key,
      'service-cluster-ip-range': '10.0.0.0/24',
      // No controller creates the default ServiceAccount.
      'disable-admission-plugins': 'ServiceAccount',
    }),
  ];
  const [ca, cert, key] = [certificates.ca, certificates.client.cert, certificates.client.key].map((path) =>
    readFileSync(path),
  );
  const dispatcher = new Agent({ connect: { ca, cert, key } });

  async function callApi(path, method = 'GET', json = undefined) {
    const headers = { 'content-type': `application/${method === 'PATCH' ? 'merge-patch+' : ''}json` };
    const { statusCode, body } = await request(url + path, {
      dispatcher,
      method,
      headers,
      body: JSON.stringify(json),
    });
    const text = await body.text();
    if (statusCode >= 300) throw new Error(`${method} ${path} returned ${statusCode}: ${text}`);
    return path === '/readyz' ? text : JSON.parse(text);
  }

  async function stop() {
    await dispatcher.destroy();
    await Promise.all(servers.map(({ child, exitEvent }) => child.kill('SIGKILL') && exitEvent));
  }

  /** Creates a namespace that requires the `restricted` Pod Security Standard. */
  async function createNamespace(name) {
    const labels = Object.fromEntries(
      ['enforce', 'warn'].map((mode) => [`pod-security.kubernetes.io/${mode}`, 'restricted']),
    );
    await callApi('/api/v1/namespaces', 'POST', { metadata: { name, labels } });
    const env = {
      PATH: `${PROGRAM_DIRECTORY}:${process.env.PATH}`,
      HOME: homeDirectory,
      KUBECONFIG: writeKubeconfig(url, certificates, name),
    };
    /** `resource` is a path such as `secrets/NAME`. */
    const callResource = (resource, { group = undefined, method = undefined, json = undefined } = {}) =>
      callApi(`${group ? `/apis/${group}` : '/api'}/v1/namespaces/${name}/${resource}`, method, json);
    return {
      callResource,
      createSecret: (secretName, stringData) =>
        callResource('secrets', { method: 'POST', json: { metadata: { name: secretName }, stringData } }),
      /** Runs `script` with kubectl and helm set to this namespace. */
      runScript: (script, cwd = REPO_ROOT) =>
        execFileAsync('bash', ['-eo', 'pipefail', '-c', script], { cwd, env }),
    };
  }

  const findExitedServer = () => servers.find(({ child }) => child.exitCode !== null);
  try {
    await waitUntil(() => findExitedServer() ?? callApi('/readyz'), 100_000);
    if (findExitedServer()) throw new Error(findExitedServer().output.stderr);
  } catch (error) {
    await stop();
    throw error;
  }
  return { callApi, createNamespace, stop };
}
