import { setUpBothStores } from '../support/stores';
import { getSeeds } from './random';
import { RandomRun } from './random-run';

describe.each(setUpBothStores())('on %s, every response matches the model', (_, getRedis) => {
  test.each(getSeeds(15))('random rules, calls, clock steps and reloads: seed %i', async (seed) => {
    const run = await RandomRun.create(seed, getRedis());
    try {
      await run.runSteps(200);
    } finally {
      await run.tester.close();
    }
  });
});
