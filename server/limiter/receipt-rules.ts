// The rule parameters that a receipt contains. See docs/format.md.
import { LRUCache } from 'lru-cache';
import { MAX_AMOUNT } from '../../proto/typescript/messages';
import { ALGORITHMS, CALENDAR_UNITS, RULE_ID_BITS, type Quota, type Rule } from '../rules/types';
import { formatUnitName, parseUnitName } from '../rules/units';
import { isValidTimeZone } from '../store/protocol/calendar';

export interface ReceiptCheck {
  readonly quota: Quota;
  readonly subject: string;
  readonly rule: Pick<Rule, 'counts' | 'decimals' | 'isShadow'>;
}

export interface ReceiptRule {
  quota: Quota;
  counts: string;
  decimals: number;
  shadow: boolean;
}

const jsonByQuota = new WeakMap<Quota, string>();

/** The serialized rule, as a JSON string. */
export function getReceiptRuleJson({ quota, rule }: ReceiptCheck): string {
  let json = jsonByQuota.get(quota);
  if (json === undefined) {
    const { ruleId, algorithm, limit, capacity, window } = quota;
    const alignment = window.align === 'calendar' ? [window.unit, window.timezone] : [window.align];
    const numbers = [
      ruleId,
      ALGORITHMS.indexOf(algorithm),
      limit,
      capacity,
      window.ms,
      Number(rule.isShadow),
    ];
    jsonByQuota.set(
      quota,
      (json = JSON.stringify([...numbers, formatUnitName(rule), ...alignment].join(' '))),
    );
  }
  return json;
}

const validZones = new Set<string>();

function parseInteger(token: string | undefined, min: number, max: number): number {
  const value = Number(token);
  if (Number.isInteger(value) && value >= min && value <= max) return value;
  throw new RangeError(`a rule parameter must be an integer from ${min} to ${max}`);
}

function parseWindow(ms: number, tokens: readonly string[]): Quota['window'] {
  const [unit, zoneName = ''] = tokens;
  if (tokens.length === 1 && (unit === 'clock' || unit === 'first_call')) return { align: unit, ms };
  // Lower case bounds memory: luxon caches a large object for each distinct spelling of a zone.
  const timezone = zoneName.toLowerCase();
  const calendarUnit = CALENDAR_UNITS.find((candidate) => candidate === unit);
  if (tokens.length === 2 && calendarUnit) {
    if (!validZones.has(timezone) && isValidTimeZone(timezone)) validZones.add(timezone);
    if (validZones.has(timezone)) return { align: 'calendar', ms, unit: calendarUnit, timezone };
  }
  throw new RangeError('a window must have an alignment, or a calendar unit and a time zone');
}

// Equal strings share one Quota object, so that a batch sends their limit config once.
const parsedRules = new LRUCache<string, ReceiptRule>({
  max: 10_000,
  maxSize: 2 ** 20,
  sizeCalculation: (_, serializedRule) => serializedRule.length,
  memoMethod(serializedRule) {
    const [ruleId, algorithmIndex, limit, capacity, ms, shadow, unitName, ...windowTokens] =
      serializedRule.split(' ');
    const quota = {
      ruleId: parseInteger(ruleId, 0, 2 ** RULE_ID_BITS - 1),
      algorithm: ALGORITHMS[parseInteger(algorithmIndex, 0, ALGORITHMS.length - 1)]!,
      limit: parseInteger(limit, 0, MAX_AMOUNT),
      capacity: parseInteger(capacity, 0, MAX_AMOUNT),
      window: parseWindow(parseInteger(ms, 1, MAX_AMOUNT), windowTokens),
    };
    return { quota, ...parseUnitName(unitName!), shadow: parseInteger(shadow, 0, 1) === 1 };
  },
});

/** Throws if `serializedRule` is malformed. */
export const parseReceiptRule = (serializedRule: string): ReceiptRule =>
  parsedRules.get(serializedRule) ?? parsedRules.memo(serializedRule);
