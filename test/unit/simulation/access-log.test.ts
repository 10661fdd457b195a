// The nginx, Caddy and Envoy lines are shortened from what those servers wrote.
import { Readable } from 'node:stream';
import { gzipSync } from 'node:zlib';
import fc from 'fast-check';
import { MAX_BUFFERED_ROWS } from '../../../server/simulation/trace/reorder-buffer';
import { Trace } from '../../../server/simulation/trace/trace';
import { TraceError } from '../../../server/simulation/trace/types';
import { parseTestRules } from '../../support/virtual';

const rule = { name: 'r', limit: 1, window: '1h' };
const plainRules = parseTestRules({ rules: [rule] });
const declaringRules = parseTestRules({
  attributes: ['method', 'user', 'user_agent', 'host'],
  amounts: ['bytes'],
  rules: [rule],
});
const TIME_MS = Date.UTC(2027, 0, 7, 14, 1, 9);

const COMBINED_LOG = String.raw`2027/01/07 14:01:00 [notice] 1#1: start worker processes
10.0.0.1 - - [07/Jan/2027:15:01:10 +0100] "GET /search?q=a%20b HTTP/1.1" 200 2 "-" "curl/8"
10.0.0.2 - zo\xC3\xAB [x] b [07/Jan/2027:14:01:09 +0000] "POST /tickets HTTP/1.1" 200 2 "-" "say \x22hi\x22 \x5C \xC3\xA9"
10.0.0.3 - - [07/Jan/2027:14:01:09 +0000] "\x16\x03\x01\x02\x00\x01\xFC\x03" 400 157 "-" "-"
10.0.0.3 - - [07/Jan/2027:14:01:09 +0000] "-" 408 - "-" "-"
api.test:443 2001:db8::1 - "" [07/Jan/2027:14:01:11 +0000] "GET http://api.test/a/../abs HTTP/1.1" 304 - "-" "a \"b\" \\"
10.0.0.4 - - [07/Jan/2027:14:01:12 +0000] "GET / HTTP/1.0" 200 7
Jan  7 14:01:12 web nginx: 10.0.0.4 - - [07/Jan/2027:14:01:12 +0000] "GET / HTTP/1.0" 200 7
10.0.0.4 - - [07/Jan/2027:14:01:12 +0000] "GET /trunc`;

const NGINX_LOG = Buffer.from(
  `{"time_iso8601":"2027-01-07T14:01:09+00:00","msec":"1799330469.446","remote_addr":"10.0.0.1","remote_user":"","request":"GET /search?q=1 HTTP/1.1","status":200,"http_user_agent":"\xff\xfe","request_id":"34534e13","http_x_api_key":"k1"}
{"time_iso8601":"2027-01-07T14:01:09+00:00","msec":"1799330469.448","remote_addr":"10.0.0.1","remote_user":"","request":"hello there","status":400,"http_user_agent":"","request_id":"2c7f81d1","http_x_api_key":""}
`,
  'latin1',
);
const CADDY_LOG = `{"level":"info","ts":1799330464.3607402,"msg":"using provided configuration"}
{"level":"error","ts":1799330469.4460067,"logger":"http.log.error","msg":"dial tcp","request":{"remote_ip":"10.0.0.1","uri":"/search?q=1"},"status":502}
{"level":"error","ts":1799330469.4469767,"logger":"http.log.access.log0","msg":"handled request","request":{"remote_ip":"10.0.0.1","method":"GET","uri":"/search?q=1","headers":{"Caller":["x"],"X-Api-Key":["k1"]}},"user_id":"","status":502}
`;
const ENVOY_LOG = `${'[2027-01-07 14:01:04.085][31911][info][main] [source/server/server.cc:1] starting\n'.repeat(40)}\
{"auth":{"key":null},"downstream_remote_address":"10.0.0.1:44402","method":null,"path":null,"request_id":null,"response_code":400,"start_time":"2027-01-07T14:01:09.463Z"}
{"auth":{"key":"k1"},"downstream_remote_address":"10.0.0.1:44388","method":"GET","path":"/search?q=1","request_id":"9a286a8a","response_code":200,"start_time":"2027-01-07T14:01:09.446Z"}
`;

/** `columns` are written as for `--column`. */
async function readTrace(input, { rules = plainRules, columns = [] } = {}) {
  const chunks = Array.isArray(input) ? input : [Buffer.from(input)];
  const trace = new Trace(Readable.from(chunks), rules, { column: columns.map((text) => text.split('=')) });
  let events = [];
  for await (const chunk of trace) events = events.concat(chunk);
  return { calls: events.map(({ timeMs, call }) => ({ timeMs, ...call })), warnings: trace.getWarnings() };
}

test('reads the combined and common formats, and counts the lines that it skips', async () => {
  const options = { rules: declaringRules, columns: ['bytes=body_bytes_sent'] };
  const { calls, warnings } = await readTrace(COMBINED_LOG, options);
  const buildCall = (seconds, caller, tool, bytes, attributes) => ({
    timeMs: TIME_MS + seconds * 1000,
    ...{ caller, tool, amounts: { bytes }, attributes },
  });
  expect(calls).toEqual([
    buildCall(0, '10.0.0.2', '/tickets', 2, {
      method: 'POST',
      user: 'zoë [x] b',
      user_agent: 'say "hi" \\ é',
    }),
    buildCall(1, '10.0.0.1', '/search', 2, { method: 'GET', user_agent: 'curl/8' }),
    buildCall(2, '2001:db8::1', '/abs', 0, { method: 'GET', host: 'api.test', user_agent: 'a "b" \\' }),
    buildCall(3, '10.0.0.4', '/', 7, { method: 'GET' }),
  ]);
  expect(warnings).toEqual([
    'In this access log, caller is the client address and tool is the URL path; set --column to change this.',
    'Skipped 3 lines (not in the access log format), first on line 1.',
    'Skipped 2 lines (without an HTTP request), first on line 4.',
    'The trace was sorted by time: 1 row out of order.',
  ]);
});

describe.each([
  ['nginx', NGINX_LOG, 'http_x_api_key'],
  ['Caddy', CADDY_LOG, 'request.headers.x-api-key'],
  ['Envoy', ENVOY_LOG, 'auth.key'],
])("%s's JSON log", (_, log, keyColumn) => {
  const expectedCall = { timeMs: TIME_MS + 446, caller: '10.0.0.1', tool: '/search' };

  test('needs no option', async () => {
    expect((await readTrace(log)).calls).toEqual([expectedCall]);
  });

  test('takes a field from --column', async () => {
    const { calls } = await readTrace(log, { columns: [`caller=${keyColumn}`, 'tool=method'] });
    expect(calls).toEqual([{ ...expectedCall, caller: 'k1', tool: 'GET' }]);
  });
});

test.each([NGINX_LOG, CADDY_LOG])('an alias names a logged request header', async (log) => {
  const rules = parseTestRules({ aliases: { caller: ['x-api-key'] }, rules: [rule] });
  expect((await readTrace(log, { rules })).calls).toMatchObject([{ caller: 'k1' }]);
});

test.each([
  1799330469,
  1799330469000.2,
  1799330469000100000,
  '2027/01/07 14:01:09',
  '2027-01-07T15:01:09.000+0100',
])("reads Caddy's time format %p", async (ts) => {
  const log = JSON.stringify({ ts, request: { remote_ip: '::1', uri: '/' } });
  expect((await readTrace(log)).calls).toMatchObject([{ timeMs: TIME_MS }]);
});

test('skips a request that lacks a field, and names the cause', async () => {
  const { calls, warnings } = await readTrace(COMBINED_LOG, { columns: ['caller=remote_user'] });
  expect(calls).toMatchObject([{ caller: 'zoë [x] b' }]);
  expect(warnings.join()).toMatch(/Skipped 3 lines \(not a valid call\), first on line 2: .*caller/);
});

test('skips a rare request that is logged very late, but rejects files joined out of order', async () => {
  const formatLines = (count, time) =>
    `{"time":${time},"path":"/","remote_ip":"a","padding":"${'x'.repeat(20_000)}"}\n`.repeat(count);
  const prefix = Buffer.from(formatLines(MAX_BUFFERED_ROWS / 50, TIME_MS));
  const { warnings } = await readTrace([prefix, Buffer.from(formatLines(2, TIME_MS - 1))]);
  expect(warnings).toContain('Skipped 2 lines (logged too long after the request), first on line 2001.');
  await expect(readTrace([prefix, Buffer.from(formatLines(50, TIME_MS - 1))])).rejects.toThrow(
    'sort the trace',
  );
});

test('a trace of calls stays one if it also has a path and a status', async () => {
  const row = { time: 5, caller: 'a', tool: 't', path: '/', status: 200, request_id: 'q' };
  expect((await readTrace(JSON.stringify(row))).calls).toMatchObject([{ caller: 'a', requestId: 'q' }]);
});

describe('--column in a table', () => {
  const csv = 'Export\ntime,Created At,caller,who,tool,size\nnever,5,x,a,t,\n';

  test('replaces the columns of those names', async () => {
    const columns = ['time=created_at', 'caller=who', 'user=who', 'bytes=size'];
    expect(await readTrace(csv, { rules: declaringRules, columns })).toEqual({
      calls: [{ timeMs: 5, caller: 'a', tool: 't', attributes: { user: 'a' } }],
      warnings: [],
    });
  });

  test('reads nested keys', async () => {
    const line = JSON.stringify({ meta: { at: 5, who: ['a'] }, tool: 't', usage: { total: 9 } });
    expect(
      await readTrace(line, { columns: ['time=meta.at', 'caller=meta.who', 'cost=usage.total'] }),
    ).toEqual({
      calls: [{ timeMs: 5, caller: 'a', tool: 't', cost: 9 }],
      warnings: [],
    });
  });

  test.each([
    [['plan=who'], '--column names the unknown field "plan"'],
    [['time=who', 'ts=size'], '--column sets time twice'],
    [['time=created_at', 'cost=sise'], 'found no column "sise" for --column cost'],
    [['time=created_at', 'caller=whom'], 'found no column "whom" for --column caller'],
  ])('rejects %p', async (columns, expectedMessage) => {
    await expect(readTrace(csv, { columns })).rejects.toThrow(expectedMessage);
  });
});

describe('gzip', () => {
  const bytes = Buffer.concat([gzipSync('time,caller,tool\n1,a,t\n'), gzipSync('2,b,t\n')]);

  test('reads concatenated members, one byte at a time', async () => {
    const { calls } = await readTrace([...bytes].map((byte) => Buffer.of(byte)));
    expect(calls.map(({ caller }) => caller)).toEqual(['a', 'b']);
  });

  test('rejects a truncated file', async () => {
    await expect(readTrace(bytes.subarray(0, -9))).rejects.toThrow('as gzip: unexpected end of file');
  });
});

test('a corrupted trace gives sorted calls or a TraceError, however it is chunked or compressed', async () => {
  const samples = [
    COMBINED_LOG,
    NGINX_LOG,
    CADDY_LOG,
    ENVOY_LOG.slice(-450),
    'time,caller,tool\n1,"a",t\n2,b,t\n',
  ];
  const fragments = [
    '',
    '"',
    '\\',
    '\n',
    '\r',
    '{',
    '}',
    '[',
    ' ',
    '-',
    ',',
    '\xff',
    '\0',
    '1e999',
    '"__proto__":{},',
  ];
  const editArbitrary = fc.tuple(fc.nat(), fc.nat(20), fc.constantFrom(...fragments));
  const readOutcome = (chunks) =>
    readTrace(chunks, { rules: declaringRules }).catch((error) => {
      expect(error).toBeInstanceOf(TraceError);
      return { calls: [] };
    });
  const property = fc.asyncProperty(
    fc.constantFrom(...samples.map((sample) => Buffer.from(sample).toString('latin1'))),
    fc.array(editArbitrary, { maxLength: 6 }),
    fc.nat(),
    async (sample, edits, splitSeed) => {
      const applyEdit = (text, [seed, deleteCount, fragment]) =>
        text.slice(0, seed % (text.length + 1)) +
        fragment +
        text.slice((seed % (text.length + 1)) + deleteCount);
      const bytes = Buffer.from(edits.reduce(applyEdit, sample), 'latin1');
      const splitIndex = splitSeed % (bytes.length + 1);
      const outcome = await readOutcome([bytes.subarray(0, splitIndex), bytes.subarray(splitIndex)]);
      expect(await readOutcome([gzipSync(bytes)])).toEqual(outcome);
      const times = outcome.calls.map(({ timeMs }) => timeMs);
      expect(times.every((timeMs, i) => Number.isInteger(timeMs) && timeMs >= (times[i - 1] ?? 0))).toBe(
        true,
      );
    },
  );
  await fc.assert(property, { seed: 17, numRuns: 300 });
});
