import fc from 'fast-check';
import { formatWindow, parseDuration } from '../../../server/rules/window';

const MAX_DURATION_MS = 366 * 86_400_000;

test.each([
  ['500ms', 500],
  ['500MS', 500],
  ['30 secs', 30_000],
  ['5m', 300_000],
  ['5 MIN', 300_000],
  ['1.1s', 1100],
  ['1.5h', 5_400_000],
  ['1h 30m', 5_400_000],
  [' 1 Hour ', 3_600_000],
  ['daily', 86_400_000],
  ['2w', 1_209_600_000],
  ['366d', MAX_DURATION_MS],
])('%s is %d ms', (text, ms) => {
  expect(parseDuration(text)).toBe(ms);
});

test.each([
  ['60', 'has no unit'],
  ['5M', 'minutes or months'],
  ['2mo', 'write it in days'],
  ['2 years', 'write it in days'],
  ['1.500s', 'a fraction or thousands'],
  ['0.5ms', 'integer number of milliseconds'],
  ['0s', 'from 1ms'],
  ['366d 1ms', 'to 366 days'],
  ...['', '-1s', '1h30', '1,5h', 'soon', 'h', '1s!'].map((text) => [text, 'is not a duration']),
])('rejects %j: %s', (text, expectedMessage) => {
  expect(() => parseDuration(text)).toThrow(expectedMessage);
});

test('a formatted window parses back to its length', () => {
  const lengthArbitrary = fc.tuple(
    fc.integer({ min: 1, max: 366 }),
    fc.constantFrom(1, 1000, 60_000, 3_600_000, 86_400_000),
  );
  fc.assert(
    fc.property(lengthArbitrary, ([count, unitMs]) => {
      expect(parseDuration(formatWindow({ align: 'clock', ms: count * unitMs }))).toBe(count * unitMs);
    }),
    { seed: 1, numRuns: 500 },
  );
  expect(formatWindow({ align: 'clock', ms: 3_600_000 })).toBe('1h');
  expect(formatWindow({ align: 'calendar', ms: 2_678_400_000, unit: 'month', timezone: 'UTC' })).toBe('1mo');
});

test('any string parses to integer milliseconds in range, or throws an error that quotes it', () => {
  const fragmentArbitrary = fc.constantFrom(...'0179.,- eMmshdw٣', 'ms', 'mo', 'hour', '9'.repeat(20));
  fc.assert(
    fc.property(fc.string({ unit: fragmentArbitrary, maxLength: 6 }), (text) => {
      let ms;
      try {
        ms = parseDuration(text);
      } catch (error) {
        expect(error.message).toContain(`"${text}" `);
        return;
      }
      expect(Number.isInteger(ms) && ms >= 1 && ms <= MAX_DURATION_MS).toBe(true);
    }),
    { seed: 1, numRuns: 5000 },
  );
});
