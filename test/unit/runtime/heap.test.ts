import { execFile } from 'node:child_process';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { REPO_ROOT } from '../../support/toolcap';

/** Prints the V8 flags that are set, and the size of the young generation after many objects survive in it. */
const PROGRAM = `
const v8 = require('node:v8');
const flags = [];
const { setFlagsFromString } = v8;
v8.setFlagsFromString = (flag) => (flags.push(flag), setFlagsFromString(flag));
require(${JSON.stringify(join(REPO_ROOT, 'dist/server/runtime/heap.js'))}).applyHeapSettings();
(async () => {
  const arrays = [];
  for (let index = 0; index < 3000; index++) {
    arrays[index % 500] = new Array(8000).fill(index);
    await new Promise(setImmediate);
  }
  const { space_size } = v8.getHeapSpaceStatistics().find(({ space_name }) => space_name === 'new_space');
  console.log(JSON.stringify({ flags, youngMebibytes: space_size / 2 ** 20 }));
})();`;

/** Prints the most that the young generation holds while a computation in slices retains 32 MB. */
const SLICED_PROGRAM = `
require(${JSON.stringify(join(REPO_ROOT, 'dist/server/runtime/heap.js'))}).applyHeapSettings();
const { mapInSteps, runStepsInSlices } = require(${JSON.stringify(join(REPO_ROOT, 'dist/server/common/steps.js'))});
let maxBytes = 0;
function buildItem() {
  const spaces = require('node:v8').getHeapSpaceStatistics();
  maxBytes = Math.max(maxBytes, spaces.find(({ space_name }) => space_name === 'new_space').space_used_size);
  return new Array(200).fill(0);
}
runStepsInSlices(mapInSteps(Array(20_000), buildItem)).then(() => console.log(maxBytes / 2 ** 20));`;

async function runProgram(nodeArgs, nodeOptions = '', program = PROGRAM) {
  const env = { ...process.env, NODE_OPTIONS: nodeOptions };
  const { stdout, stderr } = await promisify(execFile)(process.execPath, [...nodeArgs, '-e', program], {
    env,
  });
  // V8 reports an unrecognized flag on stderr.
  expect(stderr).toBe('');
  return JSON.parse(stdout);
}

test('limits the young generation to two semi-spaces of 7 to 14 MiB', async () => {
  // Permits 64 MiB on Node 20 and 22 too, as the default of Node 24 does.
  const { flags, youngMebibytes } = await runProgram(['--max-heap-size=8192']);
  expect(flags).toContain('--heap-growing-percent=25');
  expect(youngMebibytes).toBeGreaterThan(14);
  expect(youngMebibytes).toBeLessThan(29);
});

test('flags on the command line and in NODE_OPTIONS take precedence', async () => {
  const { flags, youngMebibytes } = await runProgram(
    ['--heap_growing_percent=50', '--parallel-scavenge'],
    '--max-semi-space-size=32',
  );
  expect(flags).toEqual(['--no-allocation-site-pretenuring', '--no-minor-gc-task']);
  expect(youngMebibytes).toBe(64);
});

test('collects the young generation before a reload fills it', async () => {
  expect(await runProgram([], '', SLICED_PROGRAM)).toBeLessThan(10);
});
