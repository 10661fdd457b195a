// Transfers a parsed rules file to another thread or process, in chunks that each deserialize in about 1 ms.
import { deserialize, serialize } from 'node:v8';
import { runStepsInSlices, type Steps } from '../common/steps';
import type { DescriptorPattern } from './descriptors/descriptor-pattern';
import { buildRuleSet } from './rule-set';
import type { OverrideData, RuleData, RuleSet, RuleSetData, ToolCost } from './types';

const ITEMS_PER_CHUNK = 100;

export interface SerializedRules {
  readonly settings: Omit<RuleSetData, 'rules' | 'costs' | 'descriptorPatterns'>;
  readonly ruleChunks: readonly Uint8Array[];
  /** The overrides of all rules, each with the index of its rule, because one rule can have thousands. */
  readonly overrideChunks: readonly Uint8Array[];
  readonly costChunks: readonly Uint8Array[];
  readonly patternChunks: readonly Uint8Array[];
}

const serializeList = (items: readonly unknown[]): Uint8Array[] =>
  Array.from({ length: Math.ceil(items.length / ITEMS_PER_CHUNK) }, (_, i) =>
    serialize(items.slice(i * ITEMS_PER_CHUNK, (i + 1) * ITEMS_PER_CHUNK)),
  );

function* deserializeList<Item>(chunks: readonly Uint8Array[]): Steps<Item[]> {
  const items: Item[] = [];
  for (const chunk of chunks) {
    items.push(...(deserialize(chunk) as Item[]));
    yield;
  }
  return items;
}

export const serializeRules = ({
  rules,
  costs,
  descriptorPatterns,
  ...settings
}: RuleSetData): SerializedRules => ({
  settings,
  ruleChunks: serializeList(rules.map((rule) => ({ ...rule, overrides: [] }))),
  overrideChunks: serializeList(rules.flatMap(({ overrides }, i) => overrides.map((item) => [i, item]))),
  costChunks: serializeList(costs),
  patternChunks: serializeList(descriptorPatterns),
});

function* buildFromChunks(serialized: SerializedRules): Steps<RuleSet> {
  const rules = yield* deserializeList<RuleData & { overrides: OverrideData[] }>(serialized.ruleChunks);
  const overrides = yield* deserializeList<[number, OverrideData]>(serialized.overrideChunks);
  for (const [ruleIndex, override] of overrides) rules[ruleIndex]!.overrides.push(override);
  const costs = yield* deserializeList<ToolCost>(serialized.costChunks);
  const descriptorPatterns = yield* deserializeList<DescriptorPattern>(serialized.patternChunks);
  return yield* buildRuleSet({ ...serialized.settings, rules, costs, descriptorPatterns });
}

/** Builds the rule set without blocking the event loop. */
export const deserializeRules = (serialized: SerializedRules): Promise<RuleSet> =>
  runStepsInSlices(buildFromChunks(serialized));
