// The shadow run of the migration guide. The old service is RATELIMIT_BIN if that is set, and otherwise a toolcap.
import { startService } from '../../integration/envoy-import/record-service';
import { readCodeBlocks } from '../../support/docs';
import { sendRequest, startHttpServer } from '../../support/http-api';
import { startRedis } from '../../support/redis';
import { writeTempFile } from '../../support/temp-resources';
import { runToolcap, startToolcap } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';
import { describeWithPrograms } from '../programs';
import { createEnvoyExample, startGateway } from './examples';

const [config] = readCodeBlocks('docs/migrate-envoy.md', 'yaml');

describeWithPrograms('envoy')('Envoy with a shadow filter', () => {
  let redis, toolcap, oldService, upstream, gateway;

  async function startImportedRules(...flags) {
    const args = ['import', 'envoy', '--postpaid', ...flags, writeTempFile('api.yaml', config)];
    return startToolcap({
      rules: (await runToolcap(args)).stdout,
      redis: redis.url,
      args: ['--namespace', `n${flags.length}`],
    });
  }

  async function startOldService(binaryPath) {
    if (!binaryPath) return startImportedRules();
    const service = await startService(binaryPath, [{ file: 'api.yaml', text: config }], redis.port);
    await service.waitUntilReady();
    return service;
  }

  beforeAll(async () => {
    redis = await startRedis();
    [toolcap, oldService, upstream] = await Promise.all([
      startImportedRules('--shadow'),
      startOldService(process.env.RATELIMIT_BIN),
      startHttpServer((_, response) => response.end()),
    ]);
    const example = createEnvoyExample('test/system/gateways/envoy-shadow.yaml');
    gateway = await startGateway(example, toolcap, upstream.port, {
      'port_value: 8081 ': `port_value: ${oldService.grpc.split(':')[1]} `,
    });
  });

  afterAll(async () => {
    upstream?.close();
    await Promise.all([gateway, toolcap, oldService].map((server) => server?.stop()));
    await redis?.stop();
  });

  const getStatus = async (path, user) =>
    (await sendRequest(gateway.port, path, { headers: user ? { 'x-user': user } : {} })).status;
  const getShadowRefusalCount = async () =>
    Number(
      /^toolcap_shadow_refusals_total\{rule="api\/user".*"over_limit"\} (\d+)$/m.exec(
        await toolcap.scrapeMetrics(),
      )[1],
    );

  test('toolcap counts the requests that the old service refuses', async () => {
    const statuses = [];
    for (const user of ['ann', 'ann', 'ann', 'ann', 'bob', undefined, 'admin-1', 'admin-1', 'admin-1'])
      statuses.push(await getStatus('/search', user));
    expect(statuses).toEqual([200, 200, 429, 429, 200, 200, 200, 200, 200]);
    expect(await getShadowRefusalCount()).toBe(2);
  });

  test('a reported cost above the limit makes both services refuse later requests', async () => {
    expect(await getStatus('/generate', 'cy')).toBe(200);
    // Envoy sends the report after the response.
    await waitUntil(async () => (await getStatus('/generate', 'cy')) === 429);
    await waitUntil(async () => (await getShadowRefusalCount()) > 2);
  });

  test('the old service still decides while toolcap is down', async () => {
    await toolcap.stop();
    expect([await getStatus('/search', 'dan'), await getStatus('/search', 'ann')]).toEqual([200, 429]);
  });
});
