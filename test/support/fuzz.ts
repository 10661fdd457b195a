// Generators for the fuzz tests. JSON is generated as text, which can have duplicate keys and any number spelling.
import fc from 'fast-check';

/** MODEL_FIRST_SEED and MODEL_SEEDS select another seed and a longer run, as for the model tests. */
export function assertProperty(property, runCount) {
  const scale = Number(process.env.MODEL_SEEDS ?? 1);
  const seed = Number(process.env.MODEL_FIRST_SEED ?? 1);
  return fc.assert(property, { seed, numRuns: runCount * scale, interruptAfterTimeLimit: 3000 * scale });
}

export const NUMBER_TEXTS = [
  '0',
  '-0',
  '1',
  '-1',
  '1.0',
  '1.5',
  '1.50',
  '1e0',
  '1e21',
  '1e+21',
  '1e400',
  '1e-400',
  '9007199254740992',
  '9007199254740993',
];
const STRINGS = ['', 'a', '1', 'é😀', '\ud800', '\0', '\r\n', '\\', '"', '$1', '"usage":{', 'x'.repeat(1025)];

export const formatObjectText = (entries) =>
  `{${entries.map(([key, text]) => `${JSON.stringify(key)}:${text}`).join()}}`;

/** Generates JSON text. `words` are added to its keys and strings. */
export function generateJsonText(words = []) {
  const key = fc.constantFrom('__proto__', 'constructor', 'toString', ...words);
  const strings = [...STRINGS, ...words].map((text) => JSON.stringify(text));
  return fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 3 },
      fc.constantFrom('null', 'true', 'false', ...NUMBER_TEXTS, ...strings),
      fc.array(tie('value'), { maxLength: 3 }).map((items) => `[${items.join()}]`),
      fc.array(fc.tuple(key, tie('value')), { maxLength: 4 }).map(formatObjectText),
    ),
  })).value;
}

/**
 * Generates the text of an object like `template`, whose leaves are generators of JSON text. One value in 12 is
 * absent or comes from `anyText`.
 */
export function generateMutatedText(template, anyText) {
  const generateValue = (value) =>
    fc.oneof(
      { weight: 22, arbitrary: value instanceof fc.Arbitrary ? value : generateMutatedText(value, anyText) },
      anyText,
      fc.constant(undefined),
    );
  return fc
    .tuple(
      ...Object.entries(template).map(([key, value]) => fc.tuple(fc.constant(key), generateValue(value))),
    )
    .map((entries) => formatObjectText(entries.filter(([, text]) => text !== undefined)));
}

/** Generates the JSON text of one of `values`. */
export const generateOneOf = (...values) => fc.constantFrom(...values.map((value) => JSON.stringify(value)));

/** Generates a function that encodes a list of `data` values as the chunks of an event stream. */
export const generateStreamEncoder = () =>
  fc
    .record({
      newline: fc.constantFrom('\n', '\r\n', '\r'),
      prefix: fc.constantFrom('', '\ufeff'),
      extraLine: fc.constantFrom('', ': ping\n', 'event: message\n', 'id: 7\n', 'retry: 5\n'),
      dataField: fc.constantFrom('data:', 'data: '),
      isMultiline: fc.boolean(),
      chunkSizes: fc.array(fc.constantFrom(1, 2, 3, 17, 64, 100_000), { minLength: 1, maxLength: 4 }),
    })
    .map((options) => {
      const { newline, prefix, extraLine, dataField, isMultiline, chunkSizes } = options;
      const formatData = (data) => (isMultiline ? data.replace(/^\{/, `{\n${dataField}`) : data);
      function encodeStream(dataTexts) {
        const text = dataTexts.map((data) => `${extraLine}${dataField}${formatData(data)}\n\n`).join('');
        const bytes = Buffer.from(prefix + text.replaceAll('\n', newline));
        const chunks = [];
        for (let offset = 0; offset < bytes.length; offset += chunks.at(-1).length)
          chunks.push(bytes.subarray(offset, offset + chunkSizes[chunks.length % chunkSizes.length]));
        return chunks;
      }
      return Object.assign(encodeStream, { [fc.toStringMethod]: () => JSON.stringify(options) });
    });
