// The other tests use FCALL where Redis has it. Under EVALSHA, every batch initializes the modules that it uses.
import { setUpSharedRedis } from '../support/stores';
import { getSeeds } from './random';
import { RandomRun } from './random-run';

const getRedis = setUpSharedRedis();

test.each(getSeeds(4))('with EVALSHA, every response matches the model: seed %i', async (seed) => {
  const { client } = getRedis();
  const run = await RandomRun.create(seed, { client, usesFunctionLibrary: false });
  try {
    await run.runSteps(200);
  } finally {
    await run.tester.close();
  }
  expect(await client.info('commandstats')).not.toContain('cmdstat_fcall');
});
