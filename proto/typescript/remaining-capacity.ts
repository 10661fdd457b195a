import { formatDollars } from './dollars';
import type { Decision, RuleStatus } from './messages';

const MAX_LISTED_RULES = 3;

const formatUnits = (status: RuleStatus | undefined, units: number): string =>
  status?.countsUsdMicros ? formatDollars(units) : String(units);

/** Returns, for example, `40 of 100 remaining` or `$0.25 of $50.00 remaining`. */
export function formatRemaining(status: RuleStatus): string {
  const { limit, remaining, exactRemaining } = status;
  const remainingText = exactRemaining ?? (remaining === undefined ? '?' : formatUnits(status, remaining));
  return `${remainingText} of ${formatUnits(status, limit)} remaining`;
}

export const findDecidingStatus = ({ rule, rules }: Decision): RuleStatus | undefined =>
  rules.find(({ name }) => name === rule);

export const formatLimit = (decision: Decision): string =>
  formatUnits(findDecidingStatus(decision), decision.limit);

const hasCapacity = ({ remaining, exactRemaining }: RuleStatus): boolean =>
  Number(exactRemaining ?? remaining) > 0;

/**
 * Describes the remaining capacity of the rules that refused a call, for example
 * `"budget" has 40 of 100 remaining, so a smaller call would pass now`. Undefined if they have none.
 */
export function formatRemainingCapacity({ rules }: Decision): string | undefined {
  const refusingRules = rules.filter(({ allowed, shadow }) => !allowed && !shadow);
  if (!refusingRules.some(hasCapacity)) return undefined;
  const clauses = refusingRules
    .sort((a, b) => (a.remaining ?? 0) - (b.remaining ?? 0))
    .slice(0, MAX_LISTED_RULES)
    .map((status) => `${JSON.stringify(status.name)} has ${formatRemaining(status)}`);
  // One exhausted rule refuses a call of any size.
  const wouldSmallerCallPass = refusingRules.every(hasCapacity);
  return clauses.join(' and ') + (wouldSmallerCallPass ? ', so a smaller call would pass now' : '');
}
