// Seeded mutations of valid input, which reach deeper into a parser than random input does.
import fc from 'fast-check';
import { Random } from '../../model/random';
import { assertProperty, NUMBER_TEXTS } from '../../support/fuzz';

/** Calls `checkCase` with `runCount` generators. A failure reports the seed of its generator. */
export const runFuzzCases = (runCount, checkCase) =>
  assertProperty(
    fc.asyncProperty(fc.noShrink(fc.noBias(fc.nat())), (seed) => checkCase(new Random(seed))),
    runCount,
  );

/** Matches the message of an unhandled JavaScript error, or one with an unformatted value. */
export const INTERNAL_ERROR_PATTERN =
  /undefined(?! anchor)|NaN|\[object |Cannot (read|convert)|is not (a function|iterable)|Invalid (time|array|string)|call stack/;

export const EDGE_VALUES = [
  ...[null, true, 0, 1, -1, 0.5, 2 ** 31, 2 ** 32, 1e12, 1e12 + 1, 2 ** 53 - 1, 1e308, [], {}, [[]], [{}]],
  ...[
    '',
    ' ',
    '*',
    '.',
    '\0',
    '\ud800',
    'é😀',
    'a\nb',
    'x'.repeat(1025),
    '__proto__',
    'constructor',
    'toString',
  ],
  ...NUMBER_TEXTS,
];

const isCollection = (value) => typeof value === 'object' && value !== null;

export const formatText = (value) => (typeof value === 'string' ? value : JSON.stringify(value));

/** Returns each `[collection, key]` in `value`. */
const listPositions = (value) =>
  isCollection(value)
    ? Object.keys(value).flatMap((key) => [[value, key], ...listPositions(value[key])])
    : [];

/** Returns a copy of `root` in which one value is replaced, moved, added or deleted. */
export function mutateTree(random, root, extraValues = []) {
  const copy = [JSON.parse(JSON.stringify(root))];
  const [parent, key] = random.pickItem(listPositions(copy));
  const [source, sourceKey] = random.pickItem(listPositions([root]));
  const pickValue = () =>
    random.pickItem(extraValues.length > 0 && random.nextBoolean(0.6) ? extraValues : EDGE_VALUES);
  const setValue = (name, value) =>
    Object.defineProperty(parent, name, { value, enumerable: true, writable: true, configurable: true });
  const isList = Array.isArray(parent);
  const mutations = [
    () => setValue(key, pickValue()),
    () => setValue(key, pickValue()),
    () => setValue(key, [parent[key], pickValue()]),
    () => setValue(key, source[sourceKey]),
    () => setValue(isList ? parent.length : sourceKey, source[sourceKey]),
    () => setValue(isList ? parent.length : formatText(pickValue()), parent[key]),
    () => (isList ? parent.splice(Number(key), 1) : delete parent[key]),
  ];
  random.pickItem(mutations)();
  return copy[0] ?? null;
}

/** Replaces up to three short ranges of `text` with one of `fragments`. */
export function mutateText(random, text, fragments) {
  for (let count = random.nextInteger(1, 3); count > 0; count--) {
    const offset = random.nextInteger(0, text.length);
    text =
      text.slice(0, offset) +
      random.pickItem(['', ...fragments]) +
      text.slice(offset + random.nextInteger(0, 3));
  }
  return text;
}

/** Mutates a token that is base64url JSON. */
export function mutateToken(random, token, mutateJson = (value) => mutateTree(random, value)) {
  if (random.nextBoolean(0.2)) return mutateText(random, token, [...'A_-.= é']);
  const value = JSON.parse(Buffer.from(token, 'base64url').toString());
  return Buffer.from(JSON.stringify(mutateJson(value))).toString('base64url');
}
