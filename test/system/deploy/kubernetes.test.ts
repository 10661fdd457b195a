// The kustomizations and the Helm chart on a real kube-apiserver, with their containers as local processes.
import { cpSync, readFileSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Agent, fetch as fetchWithDispatcher } from 'undici';
import { createCertificates } from '../../support/certificates';
import { execFileAsync } from '../../support/child-process';
import { readCodeBlocks } from '../../support/docs';
import { startLlmUpstream } from '../../support/llm-upstream';
import { startRedis } from '../../support/redis';
import { createTempDirectory } from '../../support/temp-resources';
import { runToolcap } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';
import { describeWithPrograms } from '../programs';
import { ALL_VALUES, buildProxyRules, CHART_PATH, writeValuesFile } from './chart-values';
import { startControlPlane } from './control-plane';
import { getDeployPath, readDeployYaml } from './files';
import { prepareContainer, spawnToolcap, startServerContainer } from './run-container';

const MAX_DRAIN_SECONDS = 9;
/** A Pod Security violation in a Deployment is only a warning. */
const STRICT_APPLY = 'kubectl apply --validate=strict --warnings-as-errors';
const UNREACHABLE_REDIS_URL = `unix:${createTempDirectory()}/no-redis.sock`;

const findDocScript = (text) => readCodeBlocks('docs/deploy.md', 'sh').find((block) => block.includes(text));
const readPodSpec = async (namespace, resource) =>
  (await namespace.callResource(resource, { group: 'apps' })).spec.template.spec;

async function waitForRuleCount(server, expectedCount) {
  const scrapeMetrics = async () =>
    (await fetch(`http://${server.getAddress('toolcap-metrics')}/metrics`)).text();
  await waitUntil(async () => (await scrapeMetrics()).includes(`\ntoolcap_rules ${expectedCount}\n`));
}

/** A definition without a schema. The Prometheus Operator's own is not installed. */
const buildMonitoringCrd = (kind, plural = `${kind.toLowerCase()}s`) => ({
  metadata: { name: `${plural}.monitoring.coreos.com` },
  spec: {
    group: 'monitoring.coreos.com',
    scope: 'Namespaced',
    names: { kind, plural },
    versions: [
      {
        name: 'v1',
        served: true,
        storage: true,
        schema: { openAPIV3Schema: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true } },
      },
    ],
  },
});

describeWithPrograms(
  'kube-apiserver',
  'etcd',
  'kubectl',
  'helm',
)('on a kube-apiserver', () => {
  let controlPlane, supportedVariables;
  const cleanups = [];

  beforeAll(async () => {
    controlPlane = await startControlPlane();
    for (const kind of ['ServiceMonitor', 'PrometheusRule']) {
      const path = '/apis/apiextensions.k8s.io/v1/customresourcedefinitions';
      await controlPlane.callApi(path, 'POST', buildMonitoringCrd(kind));
    }
    supportedVariables = (await runToolcap(['serve', '--help'])).stdout.match(/TOOLCAP_\w+/g);
  }, 120_000);
  afterEach(async () => {
    while (cleanups.length > 0) await cleanups.pop()();
  });
  afterAll(() => controlPlane?.stop());

  /** Starts the server of `deployment`, and checks the settings that every manifest must get right. */
  async function startServer(namespace, deployment, redisUrl) {
    const podSpec = await readPodSpec(namespace, `deployments/${deployment}`);
    const server = await startServerContainer(namespace, podSpec, redisUrl);
    cleanups.push(server.stop);
    const { env, ports, lifecycle, startupProbe, readinessProbe, livenessProbe } = server.container;

    const variables = env.map(({ name }) => name).filter((name) => name.startsWith('TOOLCAP_'));
    expect(supportedVariables).toEqual(expect.arrayContaining(variables));
    const preStopSeconds = lifecycle?.preStop.sleep.seconds ?? 0;
    expect(podSpec.terminationGracePeriodSeconds).toBeGreaterThan(preStopSeconds + MAX_DRAIN_SECONDS);
    const [keepRule] = readDeployYaml('prometheus/kubernetes.yml').scrape_configs[0].relabel_configs;
    expect(ports).toContainEqual(expect.objectContaining({ name: keepRule.regex, containerPort: 9464 }));
    for (const { httpGet } of [startupProbe, readinessProbe, livenessProbe]) {
      expect((await fetch(`http://${server.getAddress(httpGet.port)}${httpGet.path}`)).status).toBe(200);
    }
    return server;
  }

  describe('kustomize', () => {
    async function applyKustomization(name, deployment) {
      const namespace = await controlPlane.createNamespace(name);
      const script = findDocScript('kubectl apply -k');
      await namespace.runScript(script.replace('kubectl apply', STRICT_APPLY).replace('/shared', `/${name}`));
      const server = await startServer(namespace, deployment, UNREACHABLE_REDIS_URL);

      await waitForRuleCount(server, 3);
      const data = { 'rules.yaml': 'rules: [{ name: only, limit: 1, window: 1h }]' };
      await namespace.callResource('configmaps/toolcap-rules', { method: 'PATCH', json: { data } });
      await server.syncVolumes();
      await waitForRuleCount(server, 1);
      return { namespace, server };
    }

    test('the shared service passes its probes without Redis, reloads its rules, and is selected', async () => {
      const { namespace, server } = await applyKustomization('shared', 'toolcap');
      const [service, budget, deployment] = await Promise.all([
        namespace.callResource('services/toolcap'),
        namespace.callResource('poddisruptionbudgets/toolcap', { group: 'policy' }),
        namespace.callResource('deployments/toolcap', { group: 'apps' }),
      ]);
      const { labels } = deployment.spec.template.metadata;
      expect([service.spec.selector, budget.spec.selector.matchLabels]).toEqual([labels, labels]);
      for (const { targetPort, port } of service.spec.ports) {
        expect(server.container.ports).toContainEqual({
          name: targetPort,
          containerPort: port,
          protocol: 'TCP',
        });
      }
    });

    test('the sidecar does the same as a native sidecar, with its APIs only on loopback', async () => {
      const { namespace, server } = await applyKustomization('sidecar-example', 'gateway');
      const { initContainers } = await readPodSpec(namespace, 'deployments/gateway');
      expect(initContainers).toMatchObject([{ name: 'toolcap', restartPolicy: 'Always' }]);
      for (const name of ['TOOLCAP_GRPC', 'TOOLCAP_HTTP', 'TOOLCAP_PROXY']) {
        expect(server.env[name]).toMatch(/^127\.0\.0\.1:/);
      }
    });

    test.each([
      ['livenessProbe', 'livelinessProbe', 'unknown field'],
      ['replicas: 2', 'replicas: two', 'cannot unmarshal'],
      ['runAsNonRoot: true', 'runAsNonRoot: false', 'violate PodSecurity'],
    ])('validation fails when %s is replaced with %s', async (validText, invalidText, expectedError) => {
      const namespace = await controlPlane.createNamespace(validText.match(/\w+/)[0].toLowerCase());
      const copyDirectory = createTempDirectory();
      cpSync(getDeployPath(), copyDirectory, { recursive: true });
      const file = join(copyDirectory, 'kubernetes/shared/deployment.yaml');
      writeFileSync(file, readFileSync(file, 'utf8').replace(validText, invalidText));
      await expect(namespace.runScript(`${STRICT_APPLY} -k ${dirname(file)}`)).rejects.toThrow(expectedError);
    });
  });

  describe('Helm', () => {
    /** Runs the container of the chart's Redis, and its readiness probe. */
    async function startRedisContainer(namespace) {
      const podSpec = await readPodSpec(namespace, 'statefulsets/toolcap-redis');
      const [container] = podSpec.containers;
      const { args, env } = await prepareContainer(namespace, podSpec, container, {});
      const redis = await startRedis({ args, clientOptions: { password: env.REDISCLI_AUTH } });
      cleanups.push(redis.stop);
      const [probeProgram, ...probeArgs] = container.readinessProbe.exec.command;
      const runProbe = (probeEnv) =>
        execFileAsync(probeProgram, ['-p', redis.port, ...probeArgs], {
          env: { PATH: process.env.PATH, ...probeEnv },
        });
      await runProbe(env);
      await expect(runProbe({})).rejects.toThrow('NOAUTH');
      return redis;
    }

    /** Runs the hook Pod that Helm waits for, and reports its phase as a kubelet would. Returns its stderr. */
    async function runCheckPod(namespace) {
      const { spec } = await waitUntil(async () => {
        const pod = await namespace.callResource('pods/toolcap-check');
        return pod.status.phase === 'Pending' && pod;
      }, 50_000);
      const { output, closeEvent } = spawnToolcap(
        await prepareContainer(namespace, spec, spec.containers[0]),
      );
      const status = { phase: (await closeEvent)[0] === 0 ? 'Succeeded' : 'Failed' };
      await namespace.callResource('pods/toolcap-check/status', { method: 'PATCH', json: { status } });
      return output.stderr;
    }

    test.each([
      ['defaults', {}],
      ['all', ALL_VALUES],
      ['no-peers', { networkPolicy: { apiFrom: [], metricsFrom: [] }, replicaCount: 0 }],
      ['no-policies', { networkPolicy: { enabled: false }, podDisruptionBudget: { enabled: false } }],
    ])('the values "%s" are valid under the longest release name', async (name, values) => {
      const namespace = await controlPlane.createNamespace(name);
      const { stdout } = await namespace.runScript(
        `helm template 1${'a'.repeat(52)} ${CHART_PATH} -f ${writeValuesFile(values)} | ${STRICT_APPLY} -f -`,
      );
      expect(stdout).toMatch(/^deployment.* created$/m);
    });

    test("deploy.md's commands install it with Redis, update its rules in place, and reject invalid rules", async () => {
      const namespace = await controlPlane.createNamespace('docs');
      const directory = createTempDirectory();
      symlinkSync(getDeployPath(), join(directory, 'deploy'));
      const installScript = findDocScript('helm upgrade');
      const upgradeScript = installScript.slice(installScript.indexOf('helm upgrade'));
      async function deployRules(script, rules) {
        writeFileSync(join(directory, 'toolcap.yaml'), `rules:\n${rules}`);
        const helmResult = namespace.runScript(script, directory).catch((error) => error);
        return { checkErrors: await runCheckPod(namespace), exitCode: (await helmResult).code ?? 0 };
      }
      const rule = '  - { name: calls, limit: 5, window: 1h }\n';
      expect(await deployRules(installScript, rule)).toEqual({ checkErrors: '', exitCode: 0 });

      const redis = await startRedisContainer(namespace);
      expect(await redis.client.info()).toMatch(/maxmemory_policy:noeviction.*aof_enabled:1/s);
      const server = await startServer(namespace, 'toolcap', redis.url);
      const { metadata, spec } = await namespace.callResource('services/toolcap-redis');
      expect(server.env.TOOLCAP_REDIS).toBe(`redis://${metadata.name}:${spec.ports[0].port}`);
      const askServer = (env) =>
        runToolcap(['ask', 'ann', 'send', '--json', '--address', server.getAddress('grpc')], { env });
      expect(JSON.parse((await askServer({ TOOLCAP_TOKEN: server.env.TOOLCAP_TOKEN })).stdout)).toMatchObject(
        { remaining: 4, degraded: false },
      );
      expect((await fetch(`http://${server.getAddress('http')}/v1/forward-auth`)).status).toBe(401);

      const podSpec = await readPodSpec(namespace, 'deployments/toolcap');
      const twoRules = rule + rule.replace('calls', 'more');
      expect((await deployRules(upgradeScript, twoRules)).exitCode).toBe(0);
      expect(await readPodSpec(namespace, 'deployments/toolcap')).toEqual(podSpec);
      await server.syncVolumes();
      await waitForRuleCount(server, 2);

      expect(await deployRules(upgradeScript, rule.replace('1h', 'soon'))).toEqual({
        checkErrors: expect.stringMatching(/rules\.yaml:2.*soon/),
        exitCode: 1,
      });
      expect((await namespace.callResource('configmaps/toolcap-rules')).data['rules.yaml']).toBe(
        `rules:\n${twoRules}`,
      );
    }, 120_000);

    test('with every value set, the proxy serves over mutual TLS with the upstream key of its Secret', async () => {
      const namespace = await controlPlane.createNamespace('proxy');
      const upstream = await startLlmUpstream();
      cleanups.push(upstream.close);
      const { ca, server: serverFiles, client } = createCertificates();
      const readText = (path) => readFileSync(path, 'utf8');
      await namespace.createSecret('credentials', {
        token: 'gateway-token',
        'redis-password': 'redis-password',
      });
      await namespace.createSecret('upstreams', { OPENAI_API_KEY: 'upstream-key' });
      await namespace.createSecret('certificates', {
        'ca.crt': readText(ca),
        'tls.crt': readText(serverFiles.cert),
        'tls.key': readText(serverFiles.key),
      });
      const valuesPath = writeValuesFile({ ...ALL_VALUES, rules: buildProxyRules(upstream.url) });
      await namespace.runScript(`helm install toolcap ${CHART_PATH} -f ${valuesPath}`);
      const redis = await startRedisContainer(namespace);
      const server = await startServer(namespace, 'toolcap', redis.url);

      async function getProxyStatus(clientCertificate) {
        const dispatcher = new Agent({ connect: { ca: readText(ca), ...clientCertificate } });
        cleanups.push(() => dispatcher.destroy());
        const response = await fetchWithDispatcher(
          `https://${server.getAddress('proxy')}/v1/chat/completions`,
          {
            dispatcher,
            method: 'POST',
            headers: {
              authorization: 'Bearer gateway-token',
              'x-user': 'ann',
              'content-type': 'application/json',
            },
            body: JSON.stringify({ model: 'small', messages: [] }),
          },
        );
        return response.status;
      }
      await expect(getProxyStatus({})).rejects.toThrow('fetch failed');
      const clientCertificate = { cert: readText(client.cert), key: readText(client.key) };
      expect([await getProxyStatus(clientCertificate), await getProxyStatus(clientCertificate)]).toEqual([
        200, 429,
      ]);
      expect(upstream.requests).toMatchObject([{ headers: { authorization: 'Bearer upstream-key' } }]);
      expect(await redis.client.keys('staging*')).not.toEqual([]);
    });
  });
});
