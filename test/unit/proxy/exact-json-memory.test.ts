import { once } from 'node:events';
import { join } from 'node:path';
import { Worker } from 'node:worker_threads';
import { REPO_ROOT } from '../../support/toolcap';

test('a 12 MB message with millions of escapes and digits parses in a 96 MB heap', async () => {
  const worker = new Worker(
    `const { parentPort, workerData } = require('node:worker_threads');
    const { parseExactJson, stringifyExactJson } = require(workerData);
    const text = '{"text":' + JSON.stringify('"12",\\n'.repeat(1_300_000)) + ',"price":1.0}';
    parentPort.postMessage(stringifyExactJson(parseExactJson(text)) === text);`,
    {
      eval: true,
      workerData: join(REPO_ROOT, 'dist/server/proxy/mcp/exact-json.js'),
      resourceLimits: { maxOldGenerationSizeMb: 96 },
    },
  );
  expect(await once(worker, 'message')).toEqual([true]);
});
