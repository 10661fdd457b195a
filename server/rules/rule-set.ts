// Adds the indexes and methods to the data of a parsed rules file. Every other property is copied as it is.
import type { Steps } from '../common/steps';
import { addArgumentDigests } from './argument-fields';
import { DescriptorTree } from './descriptors/descriptor-tree';
import { ConditionIndex } from './matching/condition-index';
import {
  createCondition,
  getCandidateAlternatives,
  getCostAlternatives,
  getRuleAlternatives,
  getToolPatterns,
} from './matching/conditions';
import { getUnicodeForms } from './matching/pattern-index';
import { createFieldNormalizer, createSubjectMapper } from './normalization/field-types';
import { createQuotaResolver } from './quota-resolver';
import type {
  Condition,
  ConditionData,
  Fields,
  Override,
  Rule,
  RuleData,
  RuleSet,
  RuleSetData,
} from './types';

/** The index of an `unless` with more patterns is built in advance, because it would delay the first call. */
const MAX_LAZILY_INDEXED_PATTERNS = 100;

/** V8 copies a larger object 50 times slower. */
const MAX_FAST_PROPERTY_COUNT = 120;

export function* buildRuleSet({ descriptorPatterns, ...data }: RuleSetData): Steps<RuleSet> {
  const getSubjectFields = addArgumentDigests(createSubjectMapper(data.fieldTypes), data.argumentFields);
  const perLists = new Map<string, readonly string[]>();
  const rules: Rule[] = [];
  for (const ruleData of data.rules) {
    // Rules with equal lists share one array, so that a call encodes each subject only once.
    const perKey = JSON.stringify(ruleData.per);
    if (!perLists.has(perKey)) perLists.set(perKey, ruleData.per);
    rules.push(yield* buildRule(ruleData, perLists.get(perKey)!, getSubjectFields));
    yield;
  }
  const costIndex = yield* ConditionIndex.buildInSteps(data.costs, getCostAlternatives);
  const findMatchingRules = createRuleMatcher(yield* ConditionIndex.buildInSteps(rules, getRuleAlternatives));
  const findCandidateRules =
    data.argumentFields.size === 0
      ? findMatchingRules
      : createRuleMatcher(yield* ConditionIndex.buildInSteps(rules, getCandidateAlternatives));
  return {
    getSubjectFields,
    ...data,
    rules,
    emptyFields: buildEmptyFields(data.attributes),
    needsArguments: rules.some(({ argumentUse }) => argumentUse?.isOptional === false),
    descriptorTree:
      descriptorPatterns.length > 0 ? yield* DescriptorTree.buildInSteps(descriptorPatterns) : undefined,
    normalizeFields: createFieldNormalizer(data.fieldTypes),
    namedTools: yield* collectNamedTools(data),
    findMatchingRules,
    findCandidateRules,
    getToolCost: data.costs.length === 0 ? () => 1 : (tool) => costIndex.findMatches({ tool })[0]?.cost ?? 1,
  };
}

const buildEmptyFields = (attributes: ReadonlySet<string>): Fields =>
  Object.fromEntries(
    ['caller', 'tool', ...attributes].slice(0, MAX_FAST_PROPERTY_COUNT).map((name) => [name, undefined]),
  );

function* buildRule(
  data: RuleData,
  per: Rule['per'],
  getSubjectFields: Rule['getSubjectFields'],
): Steps<Rule> {
  const overrides: Override[] = [];
  for (const override of data.overrides) {
    overrides.push({ ...override, match: buildCondition(override.match) });
    yield;
  }
  const overrideIndex =
    overrides.length === 0
      ? undefined
      : yield* ConditionIndex.buildInSteps(overrides, ({ match }) => match.indexedAlternatives);
  // With the spread first, V8 would give each rule its own hidden class.
  return {
    getSubjectFields,
    ...data,
    match: data.match && buildCondition(data.match),
    unless: data.unless && (yield* buildUnlessCondition(data.unless)),
    per,
    overrides,
    ...createQuotaResolver(data.quota, overrides, overrideIndex),
  };
}

const buildCondition = (data: ConditionData, index?: ConditionIndex<boolean>): Condition =>
  createCondition(data.alternatives, data.indexedAlternatives, index);

function* buildUnlessCondition(data: ConditionData): Steps<Condition> {
  const patternCount = data.alternatives.flatMap((alternative) => Object.values(alternative).flat()).length;
  if (patternCount <= MAX_LAZILY_INDEXED_PATTERNS) return buildCondition(data);
  return buildCondition(data, yield* ConditionIndex.buildInSteps([true], () => data.indexedAlternatives));
}

function createRuleMatcher(index: ConditionIndex<Rule>): RuleSet['findMatchingRules'] {
  return (fields) => {
    const candidates = index.findMatches(fields);
    // Copy on write: an array is allocated only if an `unless` excludes a candidate.
    let filteredRules: Rule[] | undefined;
    for (let i = 0; i < candidates.length; i++) {
      const rule = candidates[i]!;
      if (rule.unless?.matches(fields)) filteredRules ??= candidates.slice(0, i);
      else filteredRules?.push(rule);
    }
    return filteredRules ?? candidates;
  };
}

function* listToolPatterns({ rules, costs }: Pick<RuleSetData, 'rules' | 'costs'>): Generator<string> {
  for (const { match, unless, overrides } of rules) {
    yield* getToolPatterns(match);
    yield* getToolPatterns(unless);
    for (const override of overrides) yield* getToolPatterns(override.match);
  }
  for (const { pattern } of costs) yield pattern;
}

function* collectNamedTools(data: Pick<RuleSetData, 'rules' | 'costs'>): Steps<Set<string>> {
  const namedTools = new Set<string>();
  for (const pattern of listToolPatterns(data)) {
    if (!pattern.includes('*')) for (const form of getUnicodeForms(pattern)) namedTools.add(form);
    yield;
  }
  return namedTools;
}
