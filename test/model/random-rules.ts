import { DAY_MS, isCalendarWindow } from './calendar';
import { toFraction } from './fraction';
import { parseDurationMs } from './rule-set';

export const MAX_AMOUNT = 10 ** 12;
export const FIELD_VALUES = {
  caller: ['ann', 'ann:x', 'bø{b}'],
  tool: ['get_a', 'get_b', 'send'],
  tenant: ['ann', 'x'],
  plan: ['free', 'pro'],
};
export const AMOUNT_NAMES = ['tokens', 'cents'];

export const ALGORITHMS = ['token_bucket', 'sliding_log', 'sliding_window', 'fixed_window', 'concurrency'];
const PER_VALUES = [
  [],
  ['caller'],
  ['caller'],
  ['caller'],
  ['tool', 'caller'],
  ['caller', 'tool'],
  ['tenant'],
];
const CONDITIONS = [
  { tool: 'get_*' },
  { tool: ['send', '*_b'] },
  { caller: 'a*' },
  { plan: 'pro' },
  { plan: '*', tool: '*e*' },
  [{ caller: 'ann' }, { tenant: 'x' }],
];
// These cover a half-hour DST shift, skipped and repeated midnights, and both sides of the date line.
const TIME_ZONES = [
  'UTC',
  'Europe/Berlin',
  'America/New_York',
  'America/Santiago',
  'America/Havana',
  'Australia/Lord_Howe',
  'Asia/Kathmandu',
  'Pacific/Kiritimati',
  'Pacific/Pago_Pago',
];

function generateWindow(random, algorithm) {
  if (algorithm === 'fixed_window' && random.nextBoolean(0.35)) return random.pickItem(['1d', '1w', '1mo']);
  return random.pickItem([
    `${random.nextLogUniform(50)}ms`,
    `${random.nextLogUniform(100_000)}ms`,
    `${random.nextLogUniform(120)}s`,
    `${random.nextLogUniform(120)}m`,
    `${random.nextLogUniform(366 * DAY_MS)}ms`,
    random.pickItem(['1h', '1d', '366d']),
  ]);
}

function generateQuota(random, { algorithm, window }) {
  if (random.nextBoolean(0.03)) return { limit: 0 };
  const maxLimit = algorithm === 'concurrency' ? 10_000 : MAX_AMOUNT;
  const generateLimit = () =>
    random.pickItem([
      random.nextLogUniform(8),
      random.nextInteger(3, 30),
      random.nextLogUniform(300),
      random.nextLogUniform(maxLimit),
      maxLimit - random.nextInteger(0, 1),
    ]);
  const limit = generateLimit();
  if (algorithm !== 'token_bucket' || random.nextBoolean(0.3)) return { limit };
  // A valid bucket refills within 366 days.
  const maxBurst = toFraction(limit)
    .multiply(366 * DAY_MS)
    .divide(parseDurationMs(window))
    .floor();
  return { limit, burst: Math.min(generateLimit(), maxBurst) };
}

function generateAlignment(random, { algorithm, window }) {
  if (algorithm !== 'fixed_window') return {};
  if (window !== '1mo' && random.nextBoolean(0.3)) return { align: 'first_call' };
  if (!isCalendarWindow(window)) return {};
  return random.generateOptionalFields(0.8, () => ({ timezone: random.pickItem(TIME_ZONES) }));
}

/** Generates the keys that identify a rule's counters. A change to any of them resets the counters. */
function generateIdentity(random, name) {
  const algorithm = random.pickItem(ALGORITHMS);
  return {
    name,
    algorithm,
    window: generateWindow(random, algorithm),
    per: random.pickItem(PER_VALUES),
    ...random.generateOptionalFields(0.3, () => ({
      counts: random.pickItem(['cost', 'calls', ...AMOUNT_NAMES]),
    })),
  };
}

function generateRule(random, identity, nowMs) {
  const generateOverride = () => ({
    match: random.pickItem(CONDITIONS),
    ...generateQuota(random, identity),
    ...random.generateOptionalFields(0.3, () => ({
      until: new Date(nowMs + random.nextLogUniform(DAY_MS)).toISOString(),
    })),
  });
  const postpaidProbability = identity.algorithm === 'concurrency' ? 0 : 0.3;
  return {
    ...identity,
    ...generateQuota(random, identity),
    ...generateAlignment(random, identity),
    ...random.generateOptionalFields(0.25, () => ({ match: random.pickItem(CONDITIONS) })),
    ...random.generateOptionalFields(0.1, () => ({ unless: random.pickItem(CONDITIONS) })),
    ...random.generateOptionalFields(0.3, () => ({ overrides: random.generateList(1, 2, generateOverride) })),
    ...random.generateOptionalFields(0.2, () => ({ shadow: true })),
    ...random.generateOptionalFields(postpaidProbability, () => ({ postpaid: true })),
    ...random.generateOptionalFields(AMOUNT_NAMES.includes(identity.counts) ? 0.7 : 0, () => ({
      default_amount: random.nextInteger(0, 2),
    })),
  };
}

const generateNewRule = (random, name, nowMs) => generateRule(random, generateIdentity(random, name), nowMs);

const generateFileOptions = (random) => ({
  attributes: ['tenant', 'plan'],
  amounts: AMOUNT_NAMES,
  ...random.generateOptionalFields(0.2, () => ({ unmatched: 'refuse' })),
  ...random.generateOptionalFields(0.3, () => ({
    costs: { get_a: random.nextInteger(0, 3), 'get_*': random.nextLogUniform(9) },
  })),
});

export function generateRulesFile(random, nowMs) {
  const rules = random.generateList(1, 4, (index) => generateNewRule(random, `rule-${index}`, nowMs));
  return { ...generateFileOptions(random), rules };
}

/** Returns a copy with one rule mutated. Most mutations keep the rule's identity, and therefore its usage. */
export function mutateRulesFile(random, { rules }, nowMs) {
  const targetRule = random.pickItem(rules);
  const { name, algorithm, window, per, counts } = targetRule;
  const identity = { name, algorithm, window, per, ...(counts && { counts }) };
  const otherRules = rules.filter((rule) => rule !== targetRule);
  // Each mutation returns the rules that replace `targetRule`.
  const mutations = {
    changeOptions: () => [generateRule(random, identity, nowMs)],
    toggleShadow: () => [{ ...targetRule, shadow: !targetRule.shadow }],
    changeWindow: () => [
      generateRule(random, { ...identity, window: generateWindow(random, algorithm) }, nowMs),
    ],
    changePer: () => [{ ...targetRule, per: random.pickItem(PER_VALUES) }],
    replaceRule: () => [generateNewRule(random, name, nowMs)],
    addRule: () => [targetRule, generateNewRule(random, `rule-at-${random.drawCount}`, nowMs)],
    removeRule: () => (otherRules.length > 0 ? [] : [targetRule]),
  };
  const mutationName = random.pickWeightedKey({
    changeOptions: 6,
    toggleShadow: 2,
    changeWindow: 1,
    changePer: 1,
    replaceRule: 1,
    addRule: 1,
    removeRule: 1,
  });
  const insertionIndex = random.nextInteger(0, otherRules.length);
  const mutatedRules = otherRules.toSpliced(insertionIndex, 0, ...mutations[mutationName]());
  return { ...generateFileOptions(random), rules: mutatedRules };
}
