import { ALL_ARGUMENTS, MAX_MAP_ENTRIES, type Call, type Settlement } from './messages';

export type Costs = Pick<Settlement, 'cost' | 'amounts'>;

/** Returns the costs that refund the whole charge of a call. */
export function buildZeroCosts(call: Pick<Call, 'amounts' | 'arguments'>): Costs {
  const names = Object.keys(call.amounts ?? {});
  if (call.arguments !== undefined && names.length < MAX_MAP_ENTRIES) names.push(ALL_ARGUMENTS);
  return { cost: 0, amounts: Object.fromEntries(names.map((name) => [name, 0])) };
}
