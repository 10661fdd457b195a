// Builds one rule: applies its defaults and validates the constraints between its keys.
import { MAX_AMOUNT } from '../../../proto/typescript/messages';
import { quoteString } from '../../common/format';
import { PATTERN_ID_FIELD, type DescriptorPattern } from '../descriptors/descriptor-pattern';
import type { Alternative } from '../matching/condition-index';
import { addEnvoyPathAlternatives } from '../normalization/envoy-path';
import { USD_AMOUNT } from '../../../proto/typescript/dollars';
import { computeRuleId } from '../rule-id';
import type {
  Algorithm,
  ConditionData,
  FailurePolicy,
  OverrideData,
  Quota,
  RuleData,
  RuleKind,
  Window,
} from '../types';
import { formatUnitName, isNamedAmount, toMinorUnits, toWholeUnits, type UnitScale } from '../units';
import { CALENDAR_MS, getCalendarUnit, MAX_WINDOW_MS, type WindowLength } from '../window';
import type { Declarations } from './declarations';
import { hasDollarSign } from './dollars';
import { readRuleArguments } from './rule-arguments';
import { overrideSchema, type ruleSchema } from './schema';
import type { Section } from './section';

const MAX_SLOTS = 10_000;

const DEFAULTS_BY_KIND: Record<RuleKind, { algorithm: Algorithm; onStoreFailure: FailurePolicy }> = {
  read: { algorithm: 'token_bucket', onStoreFailure: 'local' },
  idempotent_write: { algorithm: 'token_bucket', onStoreFailure: 'local' },
  write: { algorithm: 'sliding_log', onStoreFailure: 'refuse' },
  cheap: { algorithm: 'fixed_window', onStoreFailure: 'local' },
};

const REQUIRED_ALGORITHM_BY_KEY = {
  burst: 'token_bucket',
  align: 'fixed_window',
  timezone: 'fixed_window',
} as const;

type RuleSection = Section<typeof ruleSchema>;
type LimitSection = RuleSection | Section<typeof overrideSchema>;

/** Returns undefined if an error that is already reported prevents building the rule. */
export function readRule(
  section: RuleSection,
  declarations: Declarations,
  pattern: DescriptorPattern | undefined,
): RuleData | undefined {
  const {
    name = '',
    kind,
    window: length,
    shadow: isShadow = false,
    postpaid: isPostpaid = false,
    default_amount: defaultAmount,
    decimals,
    message,
  } = section.values;
  const defaults = DEFAULTS_BY_KIND[kind ?? 'write'];
  const algorithm = section.values.algorithm ?? defaults.algorithm;
  const alternatives = pattern ? [{ [PATTERN_ID_FIELD]: [pattern.id] }] : section.values.match;
  const match = readCondition(section, 'match', alternatives, declarations);
  if (pattern?.entries.length === 0) section.reportError(['descriptor'], 'must have at least one entry');
  const unless = readCondition(section, 'unless', section.values.unless, declarations);
  const per = readPer(section, pattern?.fields ?? ['caller'], declarations);
  const counts = readCounts(section, algorithm, declarations);
  const overrideSections = [...section.readChildren('overrides', overrideSchema)];
  const overrideConditions = overrideSections.map((child) =>
    readCondition(child, 'match', child.values.match, declarations),
  );
  if (section.isInvalid(section.hasKey('algorithm') ? 'algorithm' : 'kind')) return undefined;

  for (const limitSection of [section, ...overrideSections]) {
    validateAlgorithmKeys(algorithm, limitSection);
    if (counts !== USD_AMOUNT && !section.isInvalid('counts')) rejectDollars(limitSection);
  }
  if (isPostpaid && algorithm === 'concurrency') {
    section.reportError(['postpaid'], 'does not apply to concurrency, which takes its slot before the work');
  }
  const countsAmount = isNamedAmount(counts);
  if (defaultAmount !== undefined && !countsAmount && !section.isInvalid('counts')) {
    section.reportError(
      ['default_amount'],
      `requires "counts" to name an amount, but the rule counts ${counts}`,
    );
  }
  const argumentUse = readRuleArguments(
    section,
    { per, counts },
    [match, unless, ...overrideConditions],
    declarations,
  );
  if (length === undefined) return undefined;

  const ruleId = computeRuleId({
    name,
    per,
    counts: formatUnitName({ counts, decimals }),
    algorithm,
    length,
  });
  const thresholds = readThresholds(section);
  const alertFields = thresholds.length > 0 && { alert: { ruleName: name, thresholds } };
  const quotaBase = { ruleId, algorithm, window: readWindow(section, algorithm, length), ...alertFields };
  const quota = readQuota(section, quotaBase, { decimals });
  const overrides = overrideSections.flatMap((child, i): OverrideData[] => {
    const settings = {
      untilMs: child.values.until ?? Infinity,
      quota: readQuota(child, quotaBase, { decimals }),
    };
    return overrideConditions[i] ? [{ line: child.line, match: overrideConditions[i], ...settings }] : [];
  });
  return {
    name,
    line: section.line,
    renamedFrom: section.values.renamed_from,
    kind,
    match,
    unless,
    entryFields: pattern?.fields,
    per,
    counts,
    decimals,
    argumentUse,
    message,
    defaultAmount: defaultAmount && readUnits(section, 'default_amount', defaultAmount, { decimals }),
    requiresAmount: countsAmount && defaultAmount === undefined && !isShadow,
    quota,
    overrides,
    isShadow,
    isPostpaid,
    onStoreFailure: section.values.on_store_failure ?? defaults.onStoreFailure,
    hasDefaultFailurePolicy: !section.hasKey('on_store_failure'),
  };
}

function readCondition(
  section: LimitSection,
  key: 'match' | 'unless',
  rawAlternatives: Alternative[] | undefined,
  declarations: Declarations,
): ConditionData | undefined {
  const alternatives = rawAlternatives?.map((alternative, i) => {
    const fields = Object.entries(alternative).map(([rawField, rawPatterns]) => {
      const field = rawField.normalize();
      declarations.validateField(field, section, [key, i, rawField]);
      const patterns = rawPatterns.flatMap((pattern, j) =>
        declarations.normalization.readPattern(field, pattern, (message) =>
          section.reportError([key, i, rawField, j], message),
        ),
      );
      return [field, [...new Set(patterns)]] as const;
    });
    return Object.fromEntries(fields);
  });
  const { untypedPathAttribute } = declarations.normalization;
  return (
    alternatives && {
      alternatives,
      indexedAlternatives: addEnvoyPathAlternatives(alternatives, untypedPathAttribute),
    }
  );
}

function readPer(
  section: RuleSection,
  defaultFields: readonly string[],
  declarations: Declarations,
): readonly string[] {
  const { per = defaultFields } = section.values;
  for (const [i, field] of per.entries()) {
    declarations.validateField(field, section, ['per', i]);
    if (per.indexOf(field) < i) section.reportError(['per', i], `lists ${quoteString(field)} twice`);
  }
  const { shardBy } = declarations;
  if (shardBy && !per.includes(shardBy) && !section.isInvalid('per')) {
    const hint = `write per: [${[shardBy, ...per].join(', ')}]`;
    section.reportError(['per'], `must include ${quoteString(shardBy)}, the shard_by field; ${hint}`);
  }
  return per.toSorted();
}

function readThresholds(section: RuleSection): number[] {
  const { alert_at: thresholds = [] } = section.values;
  for (const [i, percent] of thresholds.entries()) {
    if (thresholds.indexOf(percent) < i) section.reportError(['alert_at', i], `lists ${percent}% twice`);
  }
  return thresholds.toSorted((a, b) => a - b);
}

function readCounts(section: RuleSection, algorithm: Algorithm, declarations: Declarations): string {
  const { counts = algorithm === 'concurrency' ? 'calls' : 'cost' } = section.values;
  if (/^(cost|calls)$/i.test(counts)) return counts.toLowerCase();
  declarations.validateAmount(counts, section);
  return counts;
}

function validateAlgorithmKeys(algorithm: Algorithm, section: LimitSection): void {
  for (const [key, requiredAlgorithm] of Object.entries(REQUIRED_ALGORITHM_BY_KEY)) {
    if (key in section.values && algorithm !== requiredAlgorithm) {
      section.reportError(
        [key],
        `is not used by ${algorithm}; remove it, or set "algorithm: ${requiredAlgorithm}"`,
      );
    }
  }
}

function rejectDollars(section: LimitSection): void {
  for (const key of ['limit', 'burst']) {
    if (!hasDollarSign(section.getText(key))) continue;
    section.reportError([key], `is in dollars, which requires "counts: ${USD_AMOUNT}"`);
  }
}

function readWindow(section: RuleSection, algorithm: Algorithm, length: WindowLength): Window {
  const { align = 'clock', timezone = 'UTC' } = section.values;
  const isFixed = algorithm === 'fixed_window';
  const unit = getCalendarUnit(length);
  if (isFixed && align === 'clock' && unit)
    return { align: 'calendar', ms: CALENDAR_MS[unit], unit, timezone };

  if (isFixed && section.hasKey('timezone')) {
    section.reportError(['timezone'], 'is only for a clock-aligned window of 1d, 1w, 1mo or 1y; remove it');
  }
  if (typeof length === 'number') return { align: align === 'epoch' ? 'clock' : align, ms: length };
  section.reportError(
    ['window'],
    `${length} requires "algorithm: fixed_window" aligned to the clock; otherwise use ${unit === 'year' ? '365d' : '30d'}`,
  );
  return { align: 'clock', ms: CALENDAR_MS[unit!] };
}

/** Converts the value of `key` to minor units. */
function readUnits(section: LimitSection, key: string, wholeUnits: number, scale: UnitScale): number {
  const maxUnits = toWholeUnits(scale, MAX_AMOUNT);
  if (wholeUnits > maxUnits && section.hasKey(key)) {
    section.reportError([key], `must be at most ${maxUnits} with "decimals: ${scale.decimals!}"`);
  }
  return toMinorUnits(scale, wholeUnits);
}

function readQuota(
  section: LimitSection,
  quotaBase: Omit<Quota, 'limit' | 'capacity'>,
  scale: UnitScale,
): Quota {
  const { limit = 0, burst = limit } = section.values;
  if (quotaBase.algorithm === 'concurrency' && limit > MAX_SLOTS) {
    section.reportError(['limit'], `must be at most ${MAX_SLOTS} for concurrency`);
  }
  if (quotaBase.algorithm === 'token_bucket' && limit > 0) {
    const maxBurst = (BigInt(limit) * BigInt(MAX_WINDOW_MS)) / BigInt(quotaBase.window.ms);
    if (burst > maxBurst) {
      section.reportError(
        ['burst'],
        `would take more than 366 days to refill; it must be at most ${maxBurst.toString()}`,
      );
    }
  }
  return {
    ...quotaBase,
    limit: readUnits(section, 'limit', limit, scale),
    capacity: limit === 0 ? 0 : readUnits(section, 'burst', burst, scale),
  };
}
