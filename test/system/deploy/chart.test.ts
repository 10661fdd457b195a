// What the Helm chart renders. kubernetes.test.ts installs it.
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { parse, parseAllDocuments } from 'yaml';
import { version } from '../../../package.json';
import { execFileAsync } from '../../support/child-process';
import { createTempDirectory, writeTempFile } from '../../support/temp-resources';
import { describeWithPrograms, getProgramPath } from '../programs';
import { ALL_VALUES, CHART_PATH, MONITORING_VALUES, writeValuesFile } from './chart-values';
import { getDeployPath, readDeployYaml } from './files';

const runHelm = (...args) =>
  execFileAsync(getProgramPath('helm'), args, { env: { HOME: createTempDirectory() } });

async function renderChart(values, { release = 'toolcap', chartPath = CHART_PATH } = {}) {
  const { stdout } = await runHelm(
    'template',
    release,
    chartPath,
    '-n',
    'tools',
    '-f',
    writeValuesFile(values),
  );
  const objects = parseAllDocuments(stdout).map((document) => document.toJS());
  return Object.fromEntries(objects.map((object) => [`${object.kind}/${object.metadata.name}`, object]));
}

test("the chart and the kustomizations have the package's version", () => {
  expect(readDeployYaml('helm/toolcap/Chart.yaml')).toMatchObject({ version, appVersion: version });
  for (const name of ['shared', 'sidecar-example']) {
    expect(readDeployYaml(`kubernetes/${name}/kustomization.yaml`).images).toMatchObject([
      { newTag: version },
    ]);
  }
});

describeWithPrograms('helm')('the chart', () => {
  test('passes helm lint, and its package has the files that it links to', async () => {
    await runHelm('lint', '--strict', CHART_PATH, '-f', writeValuesFile(ALL_VALUES));
    const outputDirectory = createTempDirectory();
    await runHelm('package', CHART_PATH, '--destination', outputDirectory);
    const chartPath = join(outputDirectory, `toolcap-${version}.tgz`);
    const objects = await renderChart(MONITORING_VALUES, { chartPath });
    expect(objects['ConfigMap/toolcap-rules'].data['rules.yaml']).toBe(
      readFileSync(getDeployPath('rules/rules.yaml'), 'utf8'),
    );
    expect(objects).toEqual(await renderChart(MONITORING_VALUES));
  });

  test('by default has no Secret, proxy or Redis, and accepts API calls only from its namespace', async () => {
    const objects = await renderChart({});
    expect(Object.keys(objects).sort()).toEqual([
      'ConfigMap/toolcap-check',
      'ConfigMap/toolcap-rules',
      'Deployment/toolcap',
      'NetworkPolicy/toolcap',
      'Pod/toolcap-check',
      'PodDisruptionBudget/toolcap',
      'Service/toolcap',
    ]);
    expect(objects['NetworkPolicy/toolcap'].spec.ingress).toEqual([
      { from: [{ podSelector: {} }], ports: [{ port: 'grpc' }, { port: 'http' }] },
      { from: [{ namespaceSelector: {} }], ports: [{ port: 'toolcap-metrics' }] },
    ]);
  });

  test('selects the right Pods and ports, exposes only the proxy, and closes a port without peers', async () => {
    const objects = await renderChart(ALL_VALUES);
    const pods = { server: objects['Deployment/toolcap'], redis: objects['StatefulSet/toolcap-redis'] };
    const hasLabels = ({ metadata }, labels) =>
      Object.entries(labels).every(([key, value]) => metadata.labels[key] === value);
    const listSelectedPods = (labels) =>
      Object.keys(pods).filter((name) => hasLabels(pods[name].spec.template, labels));

    for (const [name, podName] of [
      ['toolcap', 'server'],
      ['toolcap-proxy', 'server'],
      ['toolcap-redis', 'redis'],
    ]) {
      const { selector, ports, type } = objects[`Service/${name}`].spec;
      expect(listSelectedPods(selector)).toEqual([podName]);
      expect(pods[podName].spec.template.spec.containers[0].ports).toEqual(
        expect.arrayContaining(
          ports.map(({ targetPort, port }) => ({ name: targetPort, containerPort: port })),
        ),
      );
      expect(type).toBe(name === 'toolcap-proxy' ? 'LoadBalancer' : undefined);
    }
    expect(listSelectedPods(objects['PodDisruptionBudget/toolcap'].spec.selector.matchLabels)).toEqual([
      'server',
    ]);

    const [serverPolicy, redisPolicy] = ['toolcap', 'toolcap-redis'].map(
      (name) => objects[`NetworkPolicy/${name}`].spec,
    );
    expect(listSelectedPods(serverPolicy.podSelector.matchLabels)).toEqual(['server']);
    expect(serverPolicy.ingress.flatMap(({ ports }) => ports.map(({ port }) => port))).toEqual([
      'grpc',
      'http',
      'proxy',
    ]);
    expect(listSelectedPods(redisPolicy.podSelector.matchLabels)).toEqual(['redis']);
    expect(listSelectedPods(redisPolicy.ingress[0].from[0].podSelector.matchLabels)).toEqual(['server']);

    const { selector, jobLabel, endpoints } = objects['ServiceMonitor/toolcap'].spec;
    const services = Object.values(objects).filter(
      (object) => object.kind === 'Service' && hasLabels(object, selector.matchLabels),
    );
    expect(services).toMatchObject([{ metadata: { name: 'toolcap', labels: { [jobLabel]: 'toolcap' } } }]);
    expect(services[0].spec.ports).toContainEqual(
      expect.objectContaining({ name: endpoints[0].port, port: 9464 }),
    );
  });

  test("has alerts that pass alerts.test.yml on the release's series, and ignore another release's", async () => {
    const { spec } = (await renderChart(MONITORING_VALUES))['PrometheusRule/toolcap'];
    const { tests } = parse(readFileSync(join(__dirname, 'alerts.test.yml'), 'utf8'));
    const addLabels = (series, service) =>
      (series.includes('{') ? series : `${series}{}`).replace(
        '{',
        `{namespace="tools",service="${service}",`,
      );
    const listInputSeries = (alertTest, service) =>
      alertTest.input_series.map((input) => ({ ...input, series: addLabels(input.series, service) }));

    const ownReleaseTests = tests.map((alertTest) => ({
      interval: alertTest.interval,
      input_series: listInputSeries(alertTest, 'toolcap'),
      promql_expr_test: alertTest.promql_expr_test.map((check) => ({
        ...check,
        exp_samples: check.exp_samples.map((sample) => ({
          ...sample,
          labels: addLabels(sample.labels, 'toolcap'),
        })),
      })),
    }));
    const otherReleaseTests = tests.map((alertTest) => ({
      interval: alertTest.interval,
      input_series: listInputSeries(alertTest, 'other'),
      promql_expr_test: alertTest.promql_expr_test.map(({ eval_time }) => ({
        eval_time,
        expr: 'ALERTS{alertname!="ToolcapMissing"}',
        exp_samples: [],
      })),
    }));
    const file = {
      rule_files: [writeTempFile('rules.yml', JSON.stringify(spec))],
      tests: [...ownReleaseTests, ...otherReleaseTests],
    };
    await execFileAsync('promtool', ['test', 'rules', writeTempFile('tests.yml', JSON.stringify(file))]);
  });

  test('omits a disabled alert', async () => {
    const prometheusRule = { enabled: true, disabledAlerts: ['ToolcapDown'] };
    const { spec } = (await renderChart({ ...MONITORING_VALUES, prometheusRule }))['PrometheusRule/toolcap'];
    const listNames = ({ groups }) => groups[0].rules.map(({ alert }) => alert);
    expect(['ToolcapDown', ...listNames(spec)]).toEqual(listNames(readDeployYaml('prometheus/alerts.yml')));
  });

  test('keeps the rules byte for byte, and restarts the Pods only for shard_by or a new upstream key', async () => {
    const renderPod = async (rules) => {
      const objects = await renderChart({ rules });
      expect(objects['ConfigMap/toolcap-rules'].data['rules.yaml']).toBe(rules);
      return objects['Deployment/toolcap'].spec.template;
    };
    const pod = await renderPod('rules: []');
    expect(
      await renderPod('\uFEFF---\r\n  # {{ größe }} "\\n" 😀\r\nrules: [{ name: a }]  \r\n\r\n'),
    ).toEqual(pod);
    expect(await renderPod('shard_by: caller\nrules: []')).not.toEqual(pod);
    expect(await renderPod(ALL_VALUES.rules)).not.toEqual(pod);
  });

  test('gives long release names distinct object names', async () => {
    const listNames = async (suffix) =>
      Object.keys(await renderChart({}, { release: 'a'.repeat(52) + suffix }));
    expect(new Set([...(await listNames('1')), ...(await listNames('2'))]).size).toBe(14);
  });

  test.each([
    [{ image: {} }, /image\.repository is required/],
    [{ replicas: 3 }, /'replicas' not allowed/],
    [{ workers: 0 }, /workers.*minimum/],
    [{ redis: { enabled: 'no' } }, /redis\/enabled.*boolean/],
    [{ redis: { maxmemory: '1Gi' } }, /redis\/maxmemory.*pattern/],
    [{ networkPolicy: { apiFrom: [{ namespace: 'gateway' }] } }, /apiFrom.*'namespace' not allowed/],
    [{ rules: '' }, /rules.*minLength/],
    [{ rules: { rules: [] } }, /rules.*want string/],
    [{ rules: 'toolcap.yaml' }, /rules must be the text of a rules file/],
    [{ rules: 'rules:\n  - { name: a' }, /rules must be the text of a rules file.*line 2/],
    [{ rules: 'proxy: true' }, /rules must be the text of a rules file.*proxy/],
    [{ rules: 'proxy: { routes: [/mcp] }' }, /rules must be the text of a rules file.*proxy\.routes/],
    [{ tls: { requireClientCertificate: true } }, /requires tls\.existingSecret/],
    [{ prometheusRule: { enabled: true } }, /requires serviceMonitor\.enabled/],
    [
      { ...MONITORING_VALUES, prometheusRule: { enabled: true, disabledAlerts: ['Down'] } },
      /disabledAlerts has "Down"/,
    ],
    [
      { podLabels: { 'app.kubernetes.io/name': 'other' } },
      /podLabels must not have app\.kubernetes\.io\/name/,
    ],
  ])('rejects the values %j', async (values, expectedError) => {
    await expect(renderChart(values)).rejects.toThrow(expectedError);
  });
});
