import { hash } from 'node:crypto';
import { quoteString } from '../../common/format';
import { runSteps } from '../../common/steps';
import { buildRuleSet } from '../rule-set';
import type { RuleData, RuleSet, RuleSetData, ToolCost } from '../types';
import { Declarations } from './declarations';
import { DescriptorReader } from './descriptors';
import { readDocument } from './document';
import { ErrorCollector } from './errors';
import { readProxy } from './proxy';
import { readRule } from './rule';
import {
  DEFAULT_STORAGE_LIMITS,
  fileSchema,
  ruleSchema,
  storageLimitsSchema,
  unlimitedRuleSchema,
} from './schema';
import { Section } from './section';

type FileSection = Section<typeof fileSchema>;

/** Throws a RulesError that lists every problem in `text`. `fileName` is used only in its messages. */
export const parseRules = (text: string, fileName: string): RuleSet =>
  runSteps(buildRuleSet(parseRuleSetData(text, fileName)));

export function parseRuleSetData(text: string, fileName: string): RuleSetData {
  const errors = new ErrorCollector(fileName);
  const file = new Section(readDocument(text, errors), fileSchema, errors);
  const declarations = new Declarations(file);
  const { normalization } = declarations;
  const storageLimits = file.readChild('storage_limits', storageLimitsSchema)?.values;
  const proxy = readProxy(file, declarations);
  const readPatternKeys = () =>
    [readRules(file, declarations, errors), readCosts(file, declarations)] as const;
  let [{ rules, descriptorPatterns }, costs] = readPatternKeys();
  // A CIDR pattern also sets the type of the patterns that precede it.
  if (normalization.hasInferredType) [{ rules, descriptorPatterns }, costs] = readPatternKeys();
  validateRenames(rules, errors);
  errors.throwCollectedErrors();

  return {
    digest: hash('sha256', text),
    rules,
    attributes: declarations.attributes,
    amounts: declarations.amounts,
    argumentFields: declarations.argumentFields,
    unmatched: file.values.unmatched ?? 'allow',
    aliases: declarations.aliases,
    gatewayKeys: normalization.buildGatewayKeys(declarations.usedFields),
    untypedPathAttribute: normalization.untypedPathAttribute,
    fieldTypes: normalization.fieldTypes,
    descriptorPatterns,
    hasOnlyDescriptorRules: rules.every(({ entryFields }) => entryFields),
    shardBy: declarations.shardBy,
    proxy,
    storageLimits: { ...DEFAULT_STORAGE_LIMITS, ...storageLimits },
    costs,
  };
}

function readRules(
  file: FileSection,
  declarations: Declarations,
  errors: ErrorCollector,
): Pick<RuleSetData, 'rules' | 'descriptorPatterns'> {
  if (file.isEmpty('rules')) file.reportError(['rules'], 'is an empty list; add at least one rule');
  const lineByName = new Map<string, number>();
  const rulesById = new Map<number, RuleData>();
  const descriptorReader = new DescriptorReader(declarations);
  for (const entry of file.getListEntries('rules')) {
    const isUnlimited = entry.value instanceof Map && entry.value.has('unlimited');
    const ruleSection = isUnlimited ? undefined : new Section(entry, ruleSchema, errors);
    const section = ruleSection ?? new Section(entry, unlimitedRuleSchema, errors);
    const pattern = descriptorReader.readPattern(section);
    const rule = ruleSection && readRule(ruleSection, declarations, pattern);
    const { name } = section.values;
    if (name === undefined) continue;
    const earlierLine = lineByName.get(name);
    const collidingRule = rule && rulesById.get(rule.quota.ruleId);
    if (earlierLine) {
      section.reportError(
        ['name'],
        `${quoteString(name)} is already used on line ${earlierLine}; rename one of them`,
      );
    } else if (collidingRule) {
      section.reportError(
        ['name'],
        `${quoteString(name)} hashes to the same rule id as ${quoteString(collidingRule.name)} ` +
          `on line ${collidingRule.line}; rename the newer rule`,
      );
    }
    lineByName.set(name, earlierLine ?? section.line);
    if (rule) rulesById.set(rule.quota.ruleId, rule);
  }
  return { rules: [...rulesById.values()], descriptorPatterns: descriptorReader.resolvePatterns() };
}

function validateRenames(rules: readonly RuleData[], errors: ErrorCollector): void {
  const lineByName = new Map(rules.map(({ name, line }) => [name, line]));
  for (const { renamedFrom, line } of rules) {
    if (!renamedFrom) continue;
    const otherLine = lineByName.get(renamedFrom);
    if (otherLine) {
      const cause = `the rule on line ${otherLine} already has the usage of ${quoteString(renamedFrom)}`;
      errors.addError(line, `renamed_from must name a removed rule, but ${cause}`);
    }
    lineByName.set(renamedFrom, otherLine ?? line);
  }
}

function readCosts(file: FileSection, { normalization }: Declarations): ToolCost[] {
  const { costs } = file.values;
  if (!costs) return [];
  return [...file.getMapEntries('costs')].flatMap(([key, { line }]) => {
    const patterns = normalization.readPattern('tool', key, (message) =>
      file.reportError(['costs', key], message),
    );
    return Array.from(new Set(patterns), (pattern) => ({ line, key, pattern, cost: costs[key]! }));
  });
}
