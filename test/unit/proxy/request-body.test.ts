import fc from 'fast-check';
import { BodyMemoryLimit } from '../../../server/proxy/http/request-body';
import { parseStrictJson } from '../../../server/proxy/http/strict-json';

const MIB = 2 ** 20;

test('one caller can use half of the memory for bodies, and released bytes are available again', () => {
  const limit = new BodyMemoryLimit();
  expect([limit.acquireBytes('a', 128 * MIB), limit.acquireBytes('a', 1)]).toEqual([true, false]);
  expect([limit.acquireBytes('b', 128 * MIB), limit.acquireBytes('c', 1)]).toEqual([true, false]);
  limit.releaseBytes('a', MIB);
  expect([limit.acquireBytes('c', MIB), limit.acquireBytes('c', 1)]).toEqual([true, false]);
});

test('any JSON value is accepted, and any duplicate key is rejected', () => {
  const property = fc.property(fc.json(), fc.string(), (json, name) => {
    const member = `${JSON.stringify(name)}:${json}`;
    expect(parseStrictJson(Buffer.from(`[{${member}}]`))).toEqual(JSON.parse(`[{${member}}]`));
    expect(() => parseStrictJson(Buffer.from(`[{${member},${member}}]`))).toThrow('duplicate JSON key');
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});

test.each([
  ['over 200000 keys', `{${'"a":0,'.repeat(200_000)}"b":0}`],
  ['over 1000000 values', `[${'0,'.repeat(1_000_000)}0]`],
  ['over 256 levels', '['.repeat(257)],
])('a body with %s is rejected before it is parsed', (message, text) => {
  expect(() => parseStrictJson(Buffer.from(text))).toThrow(message);
});
