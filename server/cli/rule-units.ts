// Reads and prints the quantities of a rule that counts `usd_micros` in dollars. The API has only micro-dollars.
import { InvalidArgumentError } from 'commander';
import { adminService } from '../../proto/typescript/services';
import { formatDollars, USD_AMOUNT } from '../../proto/typescript/dollars';
import { quoteString } from '../common/format';
import { hasDollarSign, parseDollars } from '../rules/parsing/dollars';
import { callAdmin, type AdminFlags } from './admin-command';
import { parseUnits } from './options/call-options';

export type UnitFormatter = (ruleName: string, units: number) => string;

export interface Quantity {
  units: number;
  isDollars: boolean;
}

/** Parses a flag's value: an integer, or dollars such as `$50`. */
export function parseQuantity(text: string): Quantity {
  if (!hasDollarSign(text)) return { units: parseUnits(text), isDollars: false };
  try {
    return { units: parseDollars(text), isDollars: true };
  } catch (error) {
    throw new InvalidArgumentError(`${(error as Error).message}.`);
  }
}

/** Returns what each rule counts, by its name. */
async function loadCounts(flags: AdminFlags): Promise<Map<string, string>> {
  const { rules } = await callAdmin(flags, adminService.ListRules, {});
  return new Map(rules.map(({ name, counts }) => [name, counts]));
}

export async function loadUnitFormatter(flags: AdminFlags): Promise<UnitFormatter> {
  const countsByRule = flags.json ? undefined : await loadCounts(flags);
  return (ruleName, units) =>
    countsByRule?.get(ruleName) === USD_AMOUNT ? formatDollars(units) : `${units}`;
}

/** Under any other rule, `$50` would be 50 million units. The request itself reports an unknown rule. */
export async function assertDollarRule(
  flags: AdminFlags,
  ruleName: string,
  quantitiesByFlag: Record<string, Quantity | undefined>,
): Promise<void> {
  const flag = Object.keys(quantitiesByFlag).find((name) => quantitiesByFlag[name]?.isDollars);
  if (!flag) return;
  const counts = (await loadCounts(flags)).get(ruleName) ?? USD_AMOUNT;
  if (counts !== USD_AMOUNT)
    throw new Error(`${flag} is in dollars, but rule ${quoteString(ruleName)} counts ${counts}`);
}
