import { writeFileSync } from 'node:fs';
import { createAdminClient } from '../../../clients/typescript';
import { importOverrides } from '../../../server/cli/override-import/import-overrides';
import { writeTempFile } from '../../support/temp-resources';
import { startToolcap } from '../../support/toolcap';
import { formatText, INTERNAL_ERROR_PATTERN, mutateText, mutateTree, runFuzzCases } from './mutation';

const RULES = {
  attributes: ['tenant'],
  rules: [{ name: 'plan', per: ['caller', 'tenant'], algorithm: 'token_bucket', limit: 5, window: '1h' }],
};
const TEXT_PARTS = [...'a,;\t"\'#{=\n é😀', '007', '1e3', 'null', 'total', '__proto__', 'sep='];
const CELL_VALUES = [
  ...[
    '1,000',
    '1 000',
    '$5',
    '2099-02-30',
    '2099-01-31',
    '1/2/2099',
    '+275760-09-14T00:00:00Z',
    '0000-01-01T00:00Z',
  ],
  ...[
    '99999999999999999',
    '9999-12-31T23:59:59-23:59',
    'total',
    'subject',
    'attributes',
    'attributes.',
    'Limit',
  ],
];

let server, admin, path;
beforeAll(async () => {
  process.env.TOOLCAP_ADMIN_TOKEN = 'admin';
  server = await startToolcap({ rules: RULES });
  admin = createAdminClient({ address: server.grpc, token: 'admin' });
  path = writeTempFile('overrides', '');
});
afterAll(async () => {
  delete process.env.TOOLCAP_ADMIN_TOKEN;
  admin?.close();
  await server?.stop();
});

function generateRows(random) {
  const generateText = () => `x${random.generateList(0, 4, () => random.pickItem(TEXT_PARTS)).join('')}x`;
  return random.generateList(1, 4, (index) => ({
    rule: 'plan',
    caller: `${generateText()}${index}`,
    tenant: generateText(),
    limit: random.nextLogUniform(1e12),
    expires_at: random.pickItem(['', '2099-01-31T00:00:00.000Z']),
    note: generateText(),
  }));
}

function formatFile(random, rows) {
  const newline = random.pickItem(['\n', '\r\n']);
  const joinLines = (lines) =>
    random.pickItem(['', '\ufeff']) + lines.join(newline) + random.pickItem(['', newline]);
  if (random.nextBoolean(0.4)) return joinLines(rows.map((row) => JSON.stringify(row)));
  const delimiter = random.pickItem([...',;\t']);
  const formatCell = (value) => (/[",;\t\n]/.test(value) ? `"${value.replaceAll('"', '""')}"` : value);
  const table = [Object.keys(rows[0] ?? {}), ...rows.map((row) => Object.values(row ?? {}))];
  return joinLines(table.map((cells) => cells.map(formatText).map(formatCell).join(delimiter)));
}

function importText(text) {
  writeFileSync(path, text);
  return importOverrides(path, { address: server.grpc, timeout: '20s' });
}

const listNewestEvents = async (pageSize) => (await admin.listAuditEvents({ pageSize })).events;

test('a valid file sets exactly its rows, in every format', () =>
  runFuzzCases(25, async (random) => {
    const rows = generateRows(random).map((row) => ({ ...row, tenant: `${random.seed}${row.tenant}` }));
    const text = formatFile(random, rows);
    expect({ text, ...(await importText(text)) }).toMatchObject({ text, rowCount: rows.length });
    const events = (await listNewestEvents(rows.length)).reverse();
    expect(events).toMatchObject(
      rows.map(({ caller, tenant, limit, expires_at: expiresAt, note }) => ({
        subject: { caller, tenant },
        newValue: { limit, expiresAt, note },
      })),
    );
  }));

test('a mutated file is imported, or gets a clear error and changes nothing', () =>
  runFuzzCases(50, async (random) => {
    const rows = generateRows(random);
    const text = random.nextBoolean(0.6)
      ? formatFile(random, [mutateTree(random, rows, CELL_VALUES)].flat())
      : mutateText(random, formatFile(random, rows), [...'",;\t\n\r{}[:\\\0\ufeff#']);
    const previousEvents = await listNewestEvents(1);
    const error = await importText(text).then(
      () => undefined,
      (cause) => cause,
    );
    if (!error) return;
    const message = `${error.message} ${JSON.stringify(text)}`;
    expect(message).toMatch(/^(\S+, line \d+: .*|cannot import \S+ the file is empty)\nNothing was changed/s);
    expect(message).not.toMatch(INTERNAL_ERROR_PATTERN);
    expect(await listNewestEvents(1)).toEqual(previousEvents);
  }));
