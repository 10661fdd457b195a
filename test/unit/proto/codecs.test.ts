import fc from 'fast-check';
import { codecs } from '../../../proto/typescript/codecs';
import { validateCall, validateSettlement } from '../../../proto/typescript/validation';

const FAST_CHECK_OPTIONS = { seed: 1, numRuns: 300 };
const CALL = { caller: 'a', tool: 'b' };

const roundTripCall = (call) => codecs.call.decode(codecs.call.encode(call));

test('a map entry without a value decodes as an amount of 0', () => {
  const entry = Buffer.concat([Buffer.from([0x08, 0x0a, 0x06]), Buffer.from('tokens')]);
  const encodeField = (tag) => Buffer.concat([Buffer.from([tag]), entry]);
  expect(codecs.call.decode(encodeField(0x2a)).amounts).toEqual({ tokens: 0 });
  expect(codecs.settlement.decode(encodeField(0x1a)).amounts).toEqual({ tokens: 0 });
});

test('safe integers of every varint length round-trip', () => {
  const nearPowerOfTwo = fc
    .tuple(fc.integer({ min: 0, max: 52 }), fc.integer({ min: -1, max: 1 }), fc.constantFrom(1, -1))
    .map(([power, offset, sign]) => sign * (2 ** power + offset) || 0);
  fc.assert(
    fc.property(nearPowerOfTwo, fc.boolean(), (cost, dryRun) => {
      expect(roundTripCall({ ...CALL, cost, dryRun }).cost).toBe(cost);
    }),
    FAST_CHECK_OPTIONS,
  );
});

test.each([
  ['2^63 - 1', 'ffffffffffffffff7f'],
  ['-2^63', '80808080808080808001'],
])('a cost of %s decodes, and fails validation', (_, varint) => {
  const bytes = Buffer.concat([codecs.call.encode(CALL), Buffer.from(`18${varint}`, 'hex')]);
  expect(validateCall(codecs.call.decode(bytes))).toBe('cost must be an integer from 0 to 10^12');
});

test('strings round-trip, including those whose code units equal the UTF-8 bytes of another', () => {
  const letters = ['a', 'b', 'é', 'Ã', '©', '\u0083', 'Â', '\0', '\uFEFF'];
  const appendLetters = (names) => names.flatMap((name) => letters.map((letter) => name + letter));
  const pairs = appendLetters(letters);
  const triples = appendLetters(pairs);
  const names = [letters, pairs, triples, appendLetters(triples)].flat();
  const decodeAsLatin1 = (name) => Buffer.from(name).toString('latin1');
  const callers = names.flatMap((name) => [name, decodeAsLatin1(name), name]);
  expect(callers.map((caller) => roundTripCall({ caller, tool: '' }).caller)).toEqual(callers);
});

test('invalid UTF-8 in one call does not fail its batch', () => {
  const bytes = codecs.calls.encode(['a?', 'b'].map((caller) => ({ caller, tool: 't' })));
  bytes[bytes.indexOf('?')] = 0xff;
  expect(codecs.calls.decode(bytes).map(({ caller }) => caller)).toEqual(['a\uFFFD', 'b']);
});

test('__proto__ is an ordinary attribute key', () => {
  const { attributes } = roundTripCall({ ...CALL, attributes: JSON.parse('{"__proto__": "x"}') });
  expect([...attributes]).toEqual([['__proto__', 'x']]);
});

test.each([
  [{ plan: 'é'.repeat(513) }, 'attributes["plan"] is over 1024 bytes'],
  [{ ['k'.repeat(1025)]: 'x' }, 'attributes has a key that is over 1024 bytes'],
  [{ tool: 'x' }, 'attributes must not be named "caller" or "tool"'],
  [{ ...Array(33).fill('x') }, 'attributes has over 32 entries'],
  [{ ...Array(32).fill('é'.repeat(512)) }, undefined],
])('decoded attributes are validated as they are in JSON: case %#', (attributes, expectedError) => {
  expect(validateCall({ ...CALL, attributes })).toBe(expectedError);
  expect(validateCall(roundTripCall({ ...CALL, attributes }))).toBe(expectedError);
});

test('an amount named __proto__ is validated, as it is in JSON', () => {
  const amounts = JSON.parse('{"__proto__": -1}');
  const settlement = codecs.settlement.decode(codecs.settlement.encode({ receipt: 'r', amounts }));
  const expectedError = 'amounts["__proto__"] must be an integer from 0 to 10^12';
  expect(validateCall({ ...CALL, amounts })).toBe(expectedError);
  expect(validateCall(roundTripCall({ ...CALL, amounts }))).toBe(expectedError);
  expect(validateSettlement(settlement)).toBe(expectedError);
});

test('an unknown reason decodes as REASON_UNSPECIFIED', () => {
  expect(codecs.decision.decode(Buffer.from([0x10, 99])).reason).toBe('REASON_UNSPECIFIED');
});

test.each([
  ['ends before its length', '0a03000a00'],
  ['continues past its length', '0a010a0161'],
])('a batch with a call that %s does not decode', (_, hex) => {
  expect(() => codecs.calls.decode(Buffer.from(hex, 'hex'))).toThrow('does not match its length');
});

test('a result with neither a response nor an error does not decode', () => {
  expect(() => codecs.decisions.decode(Buffer.from([0x0a, 0x00]))).toThrow('neither a response nor an error');
});

test('more distinct short strings than the string cache has slots round-trip twice', () => {
  const callers = Array.from({ length: 5000 }, (_, index) => `agent-${index}`);
  const sequence = [...callers, ...callers];
  expect(sequence.map((caller) => roundTripCall({ ...CALL, caller }).caller)).toEqual(sequence);
});

test('strings that differ in one character or in length are not confused in the string cache', () => {
  const callers = Array.from({ length: 36 }, (_, index) => 'a'.repeat(index + 1)).flatMap((text) => [
    text,
    ...['b', 'é'].flatMap((character) =>
      Array.from(text, (_, index) => [...text].with(index, character).join('')),
    ),
  ]);
  const sequence = [...callers, ...callers];
  expect(sequence.map((caller) => roundTripCall({ ...CALL, caller }).caller)).toEqual(sequence);
});

test('a string that extends past the end of the message fails decoding', () => {
  expect(() => codecs.call.decode(codecs.call.encode(CALL).subarray(0, -1))).toThrow('premature EOF');
});

test('an encoded message is unaffected by earlier, failed and later encodings', () => {
  const calls = Array.from({ length: 100 }, () => ({ ...CALL, caller: 'a'.repeat(100) }));
  const batchBytes = codecs.calls.encode(calls);
  expect(() => codecs.calls.encode([CALL, { ...CALL, cost: NaN }])).toThrow();
  expect(codecs.call.encode(CALL).toString('hex')).toBe('0a0161120162');
  expect(codecs.calls.decode(batchBytes)).toMatchObject(calls);
});
