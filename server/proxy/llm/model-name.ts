// Maps the spellings of a model to one `tool`, so that no spelling avoids a rule or gets its own quota.
import type { ModelPrice, ProxyConfig } from '../../rules/proxy-config';
import type { Rule, RuleSet } from '../../rules/types';
import type { ModelSource } from './model-quota';

/** A snapshot's date, or the suffix of an alias. */
const VERSION_SUFFIX_PATTERN =
  /(?=[-@])(?<=.)([-@]20\d\d-?\d\d-?\d\d|-latest|(?<=^gpt-.*)-[01]\d{3}|(?<=^claude-.*)-0)$/;
/** No model has this name, so it matches only the rules that select no model by name. */
const UNNAMED_MODEL = '(unnamed model)';

const getBaseName = (model: string): string => model.toLowerCase().replace(VERSION_SUFFIX_PATTERN, '');

type FilePrice = readonly [name: string, price: ModelPrice];
const priceIndexes = new WeakMap<ProxyConfig, Map<string, FilePrice>>();

/** Tries the exact name, then any letter case, then the name without its version suffix. */
export function findFilePrice(config: ProxyConfig, model: string): FilePrice | undefined {
  const exactPrice = config.pricesByModel.get(model);
  if (exactPrice) return [model, exactPrice];
  const index =
    priceIndexes.get(config) ??
    new Map([...config.pricesByModel].map((entry) => [entry[0].toLowerCase(), entry]));
  priceIndexes.set(config, index);
  return index.get(model.toLowerCase()) ?? index.get(getBaseName(model));
}

/** `bundledName` is the entry of the bundled price table that matched `tool`. */
export function getModelSource(
  tool: string,
  { namedTools, proxy }: RuleSet,
  bundledName: string | undefined,
): ModelSource {
  const isToolName = (name: string | undefined) =>
    name !== undefined && (tool === name || tool === getBaseName(name));
  if (namedTools.has(tool) || isToolName(proxy && findFilePrice(proxy, tool)?.[0])) return 'file';
  return isToolName(bundledName) ? 'bundled' : 'unlisted';
}

/** Returns the base name of `model`, unless more rules select another of its spellings by name. */
export function selectToolName(
  model: string,
  filePriceName: string | undefined,
  findRules: (tool: string) => readonly Rule[],
): string {
  const baseName = getBaseName(model);
  const generalRules = findRules(UNNAMED_MODEL);
  const aliases = [`${baseName}-latest`, ...(baseName.startsWith('claude-') ? [`${baseName}-0`] : [])];
  let [selectedName, maxRuleCount] = [baseName, 0];
  for (const name of new Set([baseName, filePriceName ?? model, model.toLowerCase(), model, ...aliases])) {
    const namingRules = findRules(name).filter((rule) => !generalRules.includes(rule));
    if (namingRules.length > maxRuleCount && !isPrefixMatch(name, aliases, namingRules, findRules)) {
      [selectedName, maxRuleCount] = [name, namingRules.length];
    }
  }
  return selectedName;
}

/** The pattern `gpt-4o-*` matches the alias `gpt-4o-latest`, but does not name the model `gpt-4o`. */
const isPrefixMatch = (
  name: string,
  aliases: readonly string[],
  namingRules: readonly Rule[],
  findRules: (tool: string) => readonly Rule[],
): boolean => {
  if (!aliases.includes(name)) return false;
  const prefixRules = findRules(name + UNNAMED_MODEL);
  return namingRules.every((rule) => prefixRules.includes(rule));
};
