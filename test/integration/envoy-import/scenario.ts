// Generates Envoy ratelimit configs and requests. A change to the output requires a new recording.
import { stringify } from 'yaml';
import { Random } from '../../model/random';

const REQUEST_COUNT = 40;
const UNITS = ['second', 'minute', 'hour', 'day', 'week', 'month', 'year', 'HOUR'];
/** Only `shadow_mode` limits have this number, which identifies their statuses. */
export const SHADOW_LIMIT = 1;
const ENFORCED_LIMITS = [0, 2, 3, 4, 5, 7, 9, 12, 2 ** 32 - 1];
const LIMIT_NAMES = ['gold', 'silver'];

const KEYS = [
  'user',
  'User',
  'path',
  ':path',
  'remote_address',
  'caller',
  'tool',
  'domain',
  'constructor',
  'x id',
];
/** Each list has values that a normalization or a pattern syntax could confuse. */
const VALUE_LISTS = [
  ['a', 'ab', 'abc', 'b', 'A', 'id'],
  ['/login', '/login/', '/login?n=1', '/a/../login', '//login'],
  ['10.0.0.0/8', '10.0.0.1', '::ffff:10.0.0.1', '2001:db8::1', '2001:db8::2'],
  ['caf\u00e9', 'cafe\u0301', ' a', 'a\tb', '\u201ca\u201d', '\u{1f600}\u2028'],
  ['007', 'no', 'null', 'a=b', 'a, b', '#a: [b]', '%26&', '=?base64?YQ==?='],
  ['x'.repeat(1100), `${'x'.repeat(1100)}y`, 'sha256:a', 'a'],
];

function generateValue(random, values) {
  const value = random.pickItem(values);
  const characters = [...value];
  return random.pickItem([
    '',
    '',
    '',
    value,
    value,
    value,
    '*',
    `${characters[0]}*`,
    `*${characters.at(-1)}`,
    `${characters[0]}*${characters.at(-1)}*`,
  ]);
}

function generateLimit(random, hasShadow) {
  const name = random.generateOptionalFields(0.4, () => ({ name: random.pickItem(LIMIT_NAMES) }));
  const replacedName = LIMIT_NAMES.findLast((candidate) => candidate !== name.name);
  const commonKeys = {
    ...name,
    ...random.generateOptionalFields(0.25, () => ({ replaces: [{ name: replacedName }] })),
  };
  if (random.nextBoolean(0.12)) return { rate_limit: { unlimited: true, ...commonKeys } };
  const isShadow = hasShadow && random.nextBoolean(0.2);
  const limit = isShadow ? SHADOW_LIMIT : random.pickItem(ENFORCED_LIMITS);
  return {
    shadow_mode: isShadow,
    rate_limit: { unit: random.pickItem(UNITS), requests_per_unit: limit, ...commonKeys },
  };
}

function generateDescriptors(random, options, depth) {
  const descriptors = random.generateList(depth === 0 ? 3 : 1, depth === 0 ? 7 : 4, () => {
    const value = generateValue(random, options.values);
    return {
      key: random.pickItem(options.keys),
      ...(value && { value }),
      ...(value.includes('*') && options.hasSharing && { share_threshold: random.nextBoolean(0.5) }),
      ...random.generateOptionalFields(0.8, () => generateLimit(random, !options.hasOwnLimits)),
      ...random.generateOptionalFields(depth < 2 ? 0.4 : 0, () => ({
        descriptors: generateDescriptors(random, options, depth + 1),
      })),
    };
  });
  return [
    ...new Map(descriptors.map((item) => [[item.key, item.value ?? []].flat().join('_'), item])).values(),
  ];
}

/** Follows a path of the config, which it may leave, extend or cut short. */
function generateEntries(random, options, descriptors) {
  const { key, value, descriptors: children } = random.pickItem(descriptors);
  const isExact = value && random.nextBoolean(value.includes('*') ? 0.1 : 0.8);
  const entry = {
    key: random.nextBoolean(0.92) ? key : random.pickItem([...options.keys, 'unknown']),
    value: isExact ? value : random.pickItem(['', ...options.values]),
  };
  const isContinued = random.nextBoolean(children ? 0.7 : 0.05);
  return isContinued ? [entry, ...generateEntries(random, options, children ?? descriptors)] : [entry];
}

function generateRequest(random, options, { domain, entryLists }) {
  const limitsByEntries = new Map();
  const descriptors = random.generateList(1, 4, () => {
    const entries = random.pickItem(entryLists);
    // Envoy's service tests equal descriptors with different limits one by one, which an atomic charge cannot do.
    const limit =
      limitsByEntries.get(JSON.stringify(entries)) ??
      random.generateOptionalFields(options.hasOwnLimits ? 0.2 : 0, () => ({
        limit: { requestsPerUnit: random.pickItem([0, 3, 6]), unit: random.nextInteger(1, 3) },
      }));
    limitsByEntries.set(JSON.stringify(entries), limit);
    return {
      entries,
      ...limit,
      ...random.generateOptionalFields(0.15, () => ({ hitsAddend: random.nextInteger(1, 3) })),
    };
  });
  return {
    domain: random.nextBoolean(0.95) ? domain : 'unknown',
    descriptors,
    hitsAddend: random.pickItem([0, 0, 0, 0, 1, 2]),
  };
}

export function generateScenario(seed) {
  const random = new Random(seed);
  const hasSharing = random.nextBoolean(0.75);
  const options = {
    hasSharing,
    hasOwnLimits: random.nextBoolean(0.35),
    // Envoy's service joins a key and a value with an underscore.
    keys: hasSharing
      ? random.generateList(2, 2, () => random.pickItem(KEYS))
      : ['user', 'user_id', random.pickItem(KEYS)],
    values: random.pickItem(VALUE_LISTS),
  };
  const domains = [`api${seed}`, `API ${seed}*`].map((domain) => {
    const descriptors = generateDescriptors(random, options, 0);
    const entryLists = random.generateList(12, 12, () =>
      random.nextBoolean(0.03) ? [] : generateEntries(random, options, descriptors),
    );
    return { domain, descriptors, entryLists };
  });
  // The first domain is split across two files. Its wildcards stay in one, because their order matters.
  const [first, second] = domains;
  const hasWildcard = ({ value = '' }) => value.includes('*');
  const configs = [
    { domain: first.domain, descriptors: first.descriptors.filter(hasWildcard) },
    { domain: second.domain, descriptors: second.descriptors },
    { domain: first.domain, descriptors: first.descriptors.filter((item) => !hasWildcard(item)) },
  ];
  return {
    files: configs.map((config, i) => ({
      file: `${seed}-${i}.yaml`,
      text: stringify(config, {
        version: '1.1',
        defaultStringType: 'QUOTE_DOUBLE',
        defaultKeyType: 'PLAIN',
        doubleQuotedAsJSON: true,
      }).replaceAll('\u2028', '\\L'),
    })),
    requests: random.generateList(REQUEST_COUNT, REQUEST_COUNT, () =>
      generateRequest(random, options, random.pickItem(domains)),
    ),
  };
}
