import { KeyBuilder } from '../../../server/store/keys';
import { Batch } from '../../../server/store/protocol/batch';

const buildCheck = (ruleId) => ({
  quota: { ruleId, algorithm: 'fixed_window', limit: 1, capacity: 1, window: { align: 'clock', ms: 1000 } },
  subject: 'caller=ann',
  amount: 1,
  isShadow: false,
  chargeMode: 'prepaid',
});

test.each([
  [3, 128],
  [20, 64],
  [95, 16],
  [600, 1],
])('calls with %i rules fill a batch after %i', (ruleCount, expectedCount) => {
  const checks = Array.from({ length: ruleCount }, (_, ruleId) => buildCheck(ruleId));
  const batch = new Batch(new KeyBuilder('test'), 0);
  while (!batch.isFull) batch.addOperation({ kind: 'decide', checks });
  expect(batch.operationCount).toBe(expectedCount);
});
