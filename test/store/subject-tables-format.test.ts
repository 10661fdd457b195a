// subject-tables-1.json has the `layouts` and `subjects` tables, with the override and the long subject that they
// describe. Its bytes must never be edited.
import pino from 'pino';
import { SubjectMover } from '../../server/admin/subject-mover';
import { createAdminCaller } from '../support/admin';
import { setUpSharedRedis } from '../support/stores';
import { createVirtualLimiter } from '../support/virtual';
import { writeStoredKeys } from './stored-keys';
import storedKeys from './subject-tables-1.json';

const getRedis = setUpSharedRedis();
const LONG_TOOL = 't'.repeat(150);
const rules = [
  { name: 'quota', algorithm: 'fixed_window', limit: 2, window: '1h' },
  { name: 'per-tool', per: ['caller', 'tool'], algorithm: 'fixed_window', limit: 9, window: '1h' },
];

async function openLimiter(fileOptions = {}) {
  await writeStoredKeys(getRedis().client, storedKeys);
  const options = { rules: { ...fileOptions, rules }, redis: getRedis(), namespace: 'toolcap' };
  return (await createVirtualLimiter(options)).limiter;
}

test('a stored long subject is found by its caller', async () => {
  const callAdmin = createAdminCaller(await openLimiter());
  const { usages } = await callAdmin('GetUsage', { caller: 'bob' });
  expect(usages).toContainEqual(
    expect.objectContaining({ rule: 'per-tool', subject: { caller: 'bob', tool: LONG_TOOL }, used: 1 }),
  );
});

test('a stored layout moves an override after a change of normalize', async () => {
  const limiter = await openLimiter({ normalize: { caller: 'lowercase' } });
  await new SubjectMover(limiter, pino({ enabled: false })).moveEntries();
  const [{ response }] = await limiter.decide([{ caller: 'ANN', tool: 'a' }]);
  expect(response.rules[0]).toMatchObject({ name: 'quota', limit: 5 });
});
