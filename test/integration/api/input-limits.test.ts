// Sends input far above each documented limit to the real command.
// A memory cap kills the process if it buffers the input without a bound.
import { join } from 'node:path';
import { promisify } from 'node:util';
import { Client, credentials, status } from '@grpc/grpc-js';
import { envoyService } from '../../../server/api/envoy/service';
import { sendRequest } from '../../support/http-api';
import { createArray } from '../../support/arrays';
import { createGrpcClient } from '../../support/grpc';
import { createTempDirectory, writeTempFile } from '../../support/temp-resources';
import { REPO_ROOT, writeRulesFile, runToolcap, startToolcap } from '../../support/toolcap';

const MIB = 2 ** 20;
const LONG_STRING_LENGTH = 100_000;
const env = {
  NODE_OPTIONS: `--max-old-space-size=96 --require ${join(REPO_ROOT, 'test/support/memory-cap.js')}`,
};

const rule = { name: 'r', limit: 1, window: '1h' };
const buildMap = (count, value) => Object.fromEntries(createArray(count, (n) => [`n${n}`, value]));
const repeatToSize = (mebibytes, pattern) => pattern.repeat((mebibytes * MIB) / pattern.length);

describe('a rules file', () => {
  const aliasBomb = [
    'a0: &a0 lol',
    ...createArray(12, (n) => `a${n + 1}: &a${n + 1} [${`*a${n}, `.repeat(9)}]`),
  ];
  const mergeBomb = [
    'a0: &a0 { a: b }',
    ...createArray(7, (n) => `a${n + 1}: &a${n + 1} { <<: [${`*a${n}, `.repeat(30)}] }`),
  ];
  const oversizedValues = {
    attributes: createArray(257, (n) => `a${n}`),
    amounts: ['a'.repeat(LONG_STRING_LENGTH)],
    rules: [
      { ...rule, name: 'n'.repeat(LONG_STRING_LENGTH), match: { tool: '*a'.repeat(LONG_STRING_LENGTH) } },
      { ...rule, limit: '9'.repeat(LONG_STRING_LENGTH), window: '1h'.repeat(LONG_STRING_LENGTH) },
      { ...rule, name: 'slots', algorithm: 'concurrency', limit: 10_001 },
      { ...rule, name: 'long', window: '367d' },
    ],
  };

  test.concurrent.each([
    ['of infinite size', '/dev/zero', ['exceeds the size limit of 8 MiB']],
    ['with an alias bomb', writeRulesFile(aliasBomb.join('\n')), ['aliases expanded']],
    ['with a merge key bomb', writeRulesFile(mergeBomb.join('\n')), ['aliases expanded']],
    ['with deeply nested arrays', writeRulesFile(repeatToSize(8, '[')), ['exceeds 16 levels']],
    ['that is a trace', writeRulesFile(repeatToSize(8, '{"time":0,"caller":"a"}\n')), ['not valid YAML']],
    [
      'with 20,000 errors',
      writeRulesFile(`rules:\n${'- oops\n'.repeat(20_000)}`),
      ['stopped after 100 problems'],
    ],
    [
      'with oversized values',
      writeRulesFile(oversizedValues),
      [
        '256',
        'at most 64',
        '128 characters',
        '1024 bytes',
        '10^12',
        'is not a duration',
        'at most 10000',
        '366 days',
      ],
    ],
  ])('%s', async (_, path, expectedMessages) => {
    const { code, stderr } = await runToolcap(['check', path], { env });
    for (const expectedMessage of expectedMessages) expect(stderr).toContain(expectedMessage);
    expect([code, stderr.length < 20_000]).toEqual([1, true]);
  });
});

describe('a trace', () => {
  const rules = writeRulesFile({ rules: [rule] });
  const writeCsvTrace = (rows) => writeTempFile('calls.csv', `time,caller,tool\n${rows}`);
  const nestedLine = `{"time":0,"caller":${repeatToSize(0.25, '[')}${repeatToSize(0.25, ']')}}`;

  test.concurrent.each([
    ['of infinite size', '/dev/zero', ':1: the line exceeds 4 MiB'],
    [
      'with an unclosed quote',
      writeCsvTrace(`0,"${repeatToSize(8, `${'a'.repeat(60)},t\n`)}`),
      ':2: unterminated quoted cell',
    ],
    [
      'with an oversized caller',
      writeCsvTrace(`0,${repeatToSize(3, 'a')},t`),
      ':2: caller is over 1024 bytes',
    ],
    ['with an oversized timestamp', writeCsvTrace(`${repeatToSize(3, '1:')},a,t`), 'is not a date'],
    ['with too many columns', writeCsvTrace(repeatToSize(3, 'a,')), ':2: the row has 1572864 cells'],
    ['with deeply nested arrays', writeTempFile('calls.jsonl', nestedLine), ':1: caller must be a string'],
  ])('%s', async (_, path, expectedMessage) => {
    const outcome = await runToolcap(['simulate', rules, path], { env });
    expect(outcome).toEqual({ code: 2, stdout: '', stderr: expect.stringContaining(expectedMessage) });
  });
});

describe('an MCP server', () => {
  const infinitePaginationScript = `require('readline').createInterface(process.stdin).on('line', (line) => {
    const result = { tools: Array(500).fill({ name: 't' }), nextCursor: 'more' };
    console.log(JSON.stringify({ jsonrpc: '2.0', id: JSON.parse(line).id, result }));
  })`;

  test.concurrent.each([
    [
      'that writes an infinite line',
      ['mcp', '--caller', 'a', '--address', 'unix:none', '--', 'cat', '/dev/zero'],
      'over 64 MiB',
    ],
    [
      'that paginates tools/list indefinitely',
      ['init', '--from-mcp', '--', process.execPath, '-e', infinitePaginationScript],
      'over 10000 tools',
    ],
  ])('%s', async (_, args, expectedMessage) => {
    const outcome = await runToolcap(args, { env, cwd: createTempDirectory() });
    expect(outcome).toEqual({ code: 2, stdout: '', stderr: expect.stringContaining(expectedMessage) });
  });
});

describe('a server', () => {
  const call = { caller: 'a', tool: 't' };
  const rules = [
    rule,
    ...createArray(128, (n) => ({ ...rule, name: `r${n}`, match: { tool: 'many-rules' } })),
  ];
  let server, client;
  beforeAll(async () => {
    server = await startToolcap({ rules: { attributes: Object.keys(buildMap(256, '')), rules }, env });
    client = createGrpcClient(server.grpc);
  });
  afterEach(async () => {
    const decision = await client.callMethod('ShouldAllow', { ...call, dryRun: true });
    expect(decision).toMatchObject({ allowed: true, degraded: false });
  });
  afterAll(async () => {
    client.close();
    await server.stop();
  });

  const identity = (bytes) => bytes;
  const sendBytes = (stub, path, bytes) =>
    promisify(stub.makeUnaryRequest).call(stub, path, identity, identity, bytes);
  const sendHttpRequest = (path, init) => sendRequest(Number(server.http.split(':')[1]), `/v1/${path}`, init);

  test.each([
    ['caller is over 1024 bytes', 'ShouldAllow', { ...call, caller: repeatToSize(1.9, 'a') }],
    ['request_id is over 1024 bytes', 'ShouldAllow', { ...call, requestId: repeatToSize(1.9, 'a') }],
    ['cost must be an integer', 'ShouldAllow', { ...call, cost: 2 ** 53 - 1 }],
    ['attributes has over 32', 'ShouldAllow', { ...call, attributes: buildMap(20_000, '') }],
    ['amounts has over 32', 'ShouldAllow', { ...call, amounts: buildMap(20_000, 1) }],
    ['at most 128 rules', 'ShouldAllow', { ...call, tool: 'many-rules', reserve: true }],
    ['requests has over 1000', 'ShouldAllowBatch', { requests: createArray(20_000, () => call) }],
    ['receipt is over 1 MiB', 'Settle', { receipt: repeatToSize(1.9, 'a') }],
  ])('returns "%s" over gRPC and HTTP', async (expectedMessage, method, message) => {
    const details = expect.stringContaining(expectedMessage);
    await expect(client.callMethod(method, message)).rejects.toMatchObject({
      code: status.INVALID_ARGUMENT,
      details,
    });
    const path = method.replace(/\B[A-Z]/g, '-$&').toLowerCase();
    expect(await sendHttpRequest(path, { json: message })).toMatchObject({
      status: 400,
      body: { error: { message: details } },
    });
  });

  test.each(['ShouldAllowBatch', 'ShouldAllowStream', 'SettleStream'])(
    'rejects a million entries in %s',
    async (method) => {
      const emptyEntries = Buffer.alloc(2 * MIB, '\x0a\x00');
      await expect(sendBytes(client.stub, client.stub[method].path, emptyEntries)).rejects.toThrow(
        'over 1000 entries',
      );
    },
  );

  test.each([
    ['uncompressed', 0],
    ['after decompression', 2],
  ])('rejects a gRPC message that is over 2 MiB %s', async (_, compression) => {
    const options = { 'grpc.default_compression_algorithm': compression };
    const sender = new Client(server.grpc, credentials.createInsecure(), options);
    const pendingResponse = sendBytes(sender, client.stub.ShouldAllow.path, Buffer.alloc(192 * MIB));
    await expect(pendingResponse).rejects.toMatchObject({ code: status.RESOURCE_EXHAUSTED });
    sender.close();
  });

  test.each([
    ['an oversized body', 413, 'should-allow', { body: Buffer.alloc(192 * MIB) }],
    ['deeply nested arrays', 400, 'should-allow', { body: repeatToSize(2, '[') }],
    ['oversized headers', 431, 'forward-auth', { headers: { cookie: 'c'.repeat(129 * 1024) } }],
    [
      'too many headers',
      429,
      'forward-auth',
      {
        headers: {
          host: 'localhost',
          'x-toolcap-caller': 'a',
          'x-toolcap-tool': 't',
          ...buildMap(5000, 'x'),
        },
      },
    ],
  ])('rejects %s with %i', async (_, code, path, init) => {
    expect((await sendHttpRequest(path, init)).status).toBe(code);
  });

  const rlsMethod = envoyService.ShouldRateLimit;
  const encodeEnvoyRequest = (fields) =>
    rlsMethod.requestSerialize({
      descriptors: [{ entries: Object.entries(fields).map(([key, value]) => ({ key, value })) }],
    });

  test.each([
    ['more than 100 descriptors', Buffer.alloc(2 * MIB, '\x12\x00')],
    ['more than 32 attributes', encodeEnvoyRequest(buildMap(20_000, 'a'))],
    ['over 1024 bytes', encodeEnvoyRequest({ ...call, caller: repeatToSize(1.9, 'a') })],
  ])('refuses an Envoy request with %s', async (expectedMessage, bytes) => {
    const { rawBody } = rlsMethod.responseDeserialize(await sendBytes(client.stub, rlsMethod.path, bytes));
    expect(String(rawBody)).toContain(expectedMessage);
  });

  test('ignores forged receipts with thousands of case variants of one time zone', async () => {
    const buildCaseVariant = (n) =>
      'america/argentina/buenos_aires'.replace(/./g, (letter, i) =>
        (n >> i) & 1 ? letter.toUpperCase() : letter,
      );
    for (let receiptIndex = 0; receiptIndex < 60; receiptIndex++) {
      const receiptRules = createArray(128, (n) => [
        `${n} 3 1 1 86400000 0 cost day ${buildCaseVariant((receiptIndex * 128 + n) << 8)}`,
        '',
      ]);
      const receipt = `r1.${Buffer.from(JSON.stringify(['x', null, receiptRules])).toString('base64url')}`;
      expect(await client.callMethod('Settle', { receipt })).toMatchObject({ applied: false });
    }
  });
});
