import { writeFileSync } from 'node:fs';
import { dirname } from 'node:path';
import { parseToolcapArguments, readCodeBlocks, readConsoleExamples } from '../../support/docs';
import { startRedis } from '../../support/redis';
import { writeTempFile } from '../../support/temp-resources';
import { runToolcap, startToolcap } from '../../support/toolcap';
import { waitUntil } from '../../support/wait';
import { createRlsClient } from './rls-client';

const PAGE_PATH = 'docs/migrate-envoy.md';
const cwd = dirname(writeTempFile('api.yaml', readCodeBlocks(PAGE_PATH, 'yaml')[0]));
const [example] = readConsoleExamples(PAGE_PATH);

test('the import prints the documented rules', async () => {
  expect(await runToolcap(parseToolcapArguments(example.command), { cwd })).toEqual({
    code: 0,
    stdout: example.stdout,
    stderr: '',
  });
});

test('a config that cannot be imported prints no rules', async () => {
  const path = writeTempFile(
    'quota.yaml',
    'domain: a\ndescriptors:\n  - key: b\n    quota_mode: true\n    rate_limit: { unit: day }\n',
  );
  const { code, stdout, stderr } = await runToolcap(['import', 'envoy', 'api.yaml', path], { cwd });
  expect([code, stdout, stderr]).toEqual([1, '', expect.stringContaining(`${path}:4: quota_mode`)]);
});

test('the shadow run counts refusals, and enforcing the rules keeps the usage', async () => {
  const [importLine, serveLine] = readCodeBlocks(PAGE_PATH, 'sh')[0].split('\n');
  const [importCommand, outputFile] = importLine.split(' > ');
  const { stdout: rules } = await runToolcap(parseToolcapArguments(importCommand), { cwd });
  const rulesPath = `${cwd}/${outputFile}`;
  writeFileSync(rulesPath, rules);
  const redis = await startRedis();
  const args = parseToolcapArguments(serveLine.replace(/redis:\S+/, redis.url)).slice(1);
  const server = await startToolcap({ rules, args, cwd });
  const client = createRlsClient(server.grpc);
  const getCode = async (value) =>
    (await client.sendRequest({ domain: 'api', descriptors: [{ entries: [{ key: 'user', value }] }] }))
      .overallCode;
  try {
    expect([await getCode('ann'), await getCode('ann'), await getCode('ann')]).toEqual([1, 1, 1]);
    expect(await server.scrapeMetrics()).toMatch(
      /^toolcap_shadow_refusals_total\{rule="api\/user".*"over_limit"\} 1$/m,
    );
    writeFileSync(rulesPath, example.stdout);
    await waitUntil(() => server.getLogs().some(({ msg }) => /rules reloaded/.test(msg)));
    expect([await getCode('ann'), await getCode('bob')]).toEqual([2, 1]);
  } finally {
    client.close();
    await server.stop();
    await redis.stop();
  }
});
