// Receipts, call references and page tokens come back from clients, which can modify them.
import { codecs } from '../../../proto/typescript/codecs';
import { INVALID_ARGUMENT } from '../../../proto/typescript/messages';
import { ADMIN_METHODS } from '../../../server/admin/methods';
import { SpendTable } from '../../../server/store/tables/spend-table';
import { createAdminCaller } from '../../support/admin';
import { startLimiter } from '../../support/limiter-harness';
import { setUpBothStores } from '../../support/stores';
import { START_MS } from '../../support/virtual';
import {
  EDGE_VALUES,
  INTERNAL_ERROR_PATTERN,
  mutateText,
  mutateToken,
  mutateTree,
  runFuzzCases,
} from './mutation';

const RULES = [
  { name: 'log', algorithm: 'sliding_log', window: '1h', alert_at: '1%' },
  { name: 'bucket', algorithm: 'token_bucket', window: '1h' },
  { name: 'month', algorithm: 'fixed_window', window: '1mo', timezone: 'Asia/Tokyo' },
  { name: 'slots', algorithm: 'concurrency', window: '1h' },
].map((rule) => ({ ...rule, limit: 100 }));
const RULE_PARAMETERS = [...EDGE_VALUES, 2, 3, 4, 'clock', 'first_call', 'day', 'year', 'UTC', 'args.a/9'];

/** The content of a receipt is `[nonce, shard, [[rule parameters, subject], ...]]`. */
function mutateReceiptContent(random, content) {
  if (random.nextBoolean(0.4)) return mutateTree(random, content, [2, 15, 16]);
  const entry = random.pickItem(content[2]);
  const parameters = entry[0].split(' ');
  parameters[random.nextInteger(0, parameters.length)] = random.pickItem(RULE_PARAMETERS);
  entry[0] = parameters.join(' ');
  return content;
}

describe.each(setUpBothStores())('on %s', (_, getRedis) => {
  test('a modified receipt or call reference changes nothing, and degrades no call of its batch', async () => {
    const { limiter, decideCall, settleReceipt } = await startLimiter(getRedis(), RULES, {
      shard_by: 'caller',
    });
    const call = { caller: 'ann', tool: 'search', cost: 10, reserve: true };
    const [{ response: reservation }] = await limiter.decide([call], {
      source: { reference: 'c1.stream.0.', bytes: codecs.calls.encode([call]) },
    });
    const { rules: expectedRules } = await decideCall({ dryRun: true });
    await runFuzzCases(150, async (random) => {
      const content = mutateToken(random, reservation.receipt.slice(3), (value) =>
        mutateReceiptContent(random, value),
      );
      const receipt = random.nextBoolean(0.2)
        ? mutateText(random, 'c1.stream.0.0', [...'.019-e \n\0', '9999', '__proto__'])
        : random.pickItem(['r1.', 'r1.', 'l1.', 'r2.']) + content;
      if (receipt === reservation.receipt || /^c1\.stream\.0\.0+$/.test(receipt)) return;
      const [[settlement], renewal, decision] = await Promise.all([
        limiter.settle([{ receipt, cost: random.pickItem([0, 1e12]) }]),
        limiter.renew(receipt),
        decideCall({ dryRun: true }),
      ]);
      for (const { response, error } of [settlement, renewal]) {
        const expected = error ? { code: INVALID_ARGUMENT } : { applied: false };
        expect({ receipt, ...(error ?? response) }).toMatchObject({ receipt, ...expected });
      }
      expect(decision).toMatchObject({ degraded: false, rules: expectedRules });
    });
    expect(await settleReceipt({ receipt: 'c1.stream.0.0' }, { cost: 0 })).toBe(true);
  });

  test('a modified page token gets a page or a validation error, and degrades no call', async () => {
    const { limiter, store, decideCall } = await startLimiter(getRedis(), RULES);
    const callAdmin = createAdminCaller(limiter);
    for (const caller of ['a', 'b', 'c']) {
      await decideCall({ caller, cost: 5 });
      await callAdmin('SetOverride', { caller, rule: 'log', limit: 50 });
      await callAdmin('Grant', { caller, rule: 'log', amount: 5 });
      await callAdmin('Block', { caller });
      await callAdmin('CreateKey', { caller });
      const counts = { requestCount: 1, inputTokens: 1, outputTokens: 1, usdMicros: 1 };
      await new SpendTable(store).addRows(
        [{ day: START_MS / 86_400_000, caller, model: 'm', ...counts }],
        '12345678',
      );
    }
    const request = { rule: 'log', pageSize: 1 };
    const methodNames = Object.keys(ADMIN_METHODS).filter((name) => /^List(?!Rules)/.test(name));
    const tokens = [];
    for (const name of methodNames) tokens.push((await callAdmin(name, request)).nextPageToken);
    expect(tokens).not.toContain('');

    await runFuzzCases(150, async (random) => {
      const index = random.nextInteger(0, tokens.length - 1);
      const token = random.nextBoolean(0.8) ? tokens[index] : random.pickItem(tokens);
      const pageToken = mutateToken(random, token, (value) =>
        mutateTree(random, value, [2, 99_999, 100_001, 2 ** 31, 2 ** 48, 2 ** 53 - 1]),
      );
      const [{ error }, decision] = await Promise.all([
        ADMIN_METHODS[methodNames[index]].handle(limiter, { ...request, pageToken }),
        decideCall({ dryRun: true }),
      ]);
      const input = `${methodNames[index]} ${Buffer.from(pageToken, 'base64url')}`;
      expect([input, error?.code ?? INVALID_ARGUMENT, decision.degraded]).toEqual([
        input,
        INVALID_ARGUMENT,
        false,
      ]);
      expect(error?.message ?? '').not.toMatch(INTERNAL_ERROR_PATTERN);
    });
  });
});
