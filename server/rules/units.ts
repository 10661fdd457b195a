// The store counts a rule with `decimals` in minor units, such as cents. Users read and write whole units.
import { formatDecimal, parseDecimal } from '../../proto/typescript/arguments/decimal';
import type { RuleSet } from './types';

export interface UnitScale {
  readonly decimals?: number;
}

export const MAX_DECIMALS = 6;

/** True if a rule's `counts` names an amount or an argument. */
export const isNamedAmount = (counts: string): boolean => counts !== 'cost' && counts !== 'calls';

export const toMinorUnits = ({ decimals = 0 }: UnitScale, wholeUnits: number): number =>
  wholeUnits * 10 ** decimals;

/** The result may have a fraction, which prints exactly: it has at most 15 digits. */
export const toWholeUnits = ({ decimals = 0 }: UnitScale, minorUnits: number): number =>
  minorUnits / 10 ** decimals;

export const roundDownUnits = (scale: UnitScale, minorUnits: number): number =>
  Math.floor(toWholeUnits(scale, minorUnits));

export const roundUpUnits = (scale: UnitScale, minorUnits: number): number =>
  Math.ceil(toWholeUnits(scale, minorUnits));

/** For example `480.5`. Undefined without `decimals`. */
export const formatExactUnits = ({ decimals }: UnitScale, minorUnits: number): string | undefined =>
  decimals ? formatDecimal(parseDecimal(`${minorUnits}e-${decimals}`)!) : undefined;

/** Identifies what a rule counts in stored data, as `args.amount/2`: other `decimals` are another unit. */
export const formatUnitName = ({ counts, decimals }: UnitScale & { counts: string }): string =>
  decimals ? `${counts}/${decimals}` : counts;

export function parseUnitName(unitName: string): { counts: string; decimals: number } {
  const [, counts = unitName, decimals = 0] = /^(.*)\/(\d)$/.exec(unitName) ?? [];
  return { counts, decimals: Number(decimals) };
}

/** For a stored event, which has only its rule's name. */
export const findUnitScale = ({ rules, argumentFields }: RuleSet, ruleName: string): UnitScale =>
  (argumentFields.size > 0 ? rules.find(({ name }) => name === ruleName) : undefined) ?? {};

export function convertAlertUnits<Data extends { rule: string; used: number; limit: number }>(
  rules: RuleSet,
  data: Data,
): Data {
  const scale = findUnitScale(rules, data.rule);
  return { ...data, used: roundUpUnits(scale, data.used), limit: roundDownUnits(scale, data.limit) };
}
