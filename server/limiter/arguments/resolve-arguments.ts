// Reduces a call's arguments to what each rule needs. The result has no clear value, so it can be logged.
import { mergeObjects } from '../../../proto/typescript/merge-objects';
import { validateArgumentsDepth } from '../../../proto/typescript/arguments/encoding';
import { mayRoundNumbers, parseMarkedJson } from '../../../proto/typescript/arguments/exact-numbers';
import type { Call, Result } from '../../../proto/typescript/messages';
import { isObject } from '../../../proto/typescript/validation';
import { formatList } from '../../common/format';
import type { Fields, Rule, RuleSet } from '../../rules/types';
import { formatExactUnits } from '../../rules/units';
import { createInvalidResult } from '../result';
import { ConditionEvaluator } from './argument-conditions';
import { ArgumentReader, UnreadableValue } from './argument-reader';

const MAX_SUBJECT_COUNT = 100;

/** What one matching rule takes from the arguments. This is also its form in the decision log. */
export interface ResolvedRule {
  readonly rule: string;
  /** For each subject, the digests of the arguments in `per`. */
  readonly subjects?: readonly Fields[];
  /** The amount that the rule counts, in whole units. */
  readonly amount?: string;
  /** The index of the override that applies, or -1. Set if an override matches on an argument. */
  readonly override?: number;
  /** Why the rule cannot count the call. */
  readonly problem?: string;
}

/** `simulate` sets `resolvedRules` from a decision log, which has no arguments. No API accepts that field. */
export type ReplayableCall = Call & { resolvedRules?: readonly ResolvedRule[] };

/** The response is undefined if the call does not send its arguments. */
export function parseArguments(input: Call['arguments']): Result<object | undefined> {
  let root: unknown = input;
  try {
    if (typeof input === 'string') root = (mayRoundNumbers(input) ? parseMarkedJson : JSON.parse)(input);
  } catch {
    return createInvalidResult('arguments is not valid JSON');
  }
  if (root !== undefined && !isObject(root)) return createInvalidResult('arguments must be a JSON object');
  const error = validateArgumentsDepth(root);
  return error ? createInvalidResult(error) : { response: root };
}

const hasArgumentOverride = ({ overrides, argumentUse }: Rule): boolean =>
  overrides.some(({ match }) =>
    match.alternatives.some((alternative) => argumentUse!.fields.some((field) => field in alternative)),
  );

const overrideFlagsByRule = new WeakMap<Rule, boolean>();

export class ArgumentResolver {
  readonly reader: ArgumentReader;
  readonly conditions: ConditionEvaluator;

  constructor(
    { fieldTypes, argumentFields }: RuleSet,
    fields: Fields,
    private readonly root: object | undefined,
  ) {
    this.reader = new ArgumentReader(root, fieldTypes);
    this.conditions = new ConditionEvaluator(argumentFields, fields, this.reader);
  }

  /** Undefined if `rule`, which must use arguments, does not apply to the call. */
  resolveRule(rule: Rule, nowMs: number): ResolvedRule | undefined {
    const { per, isCounted, isOptional } = rule.argumentUse!;
    if ((isOptional && !this.root) || !this.conditions.matchesRule(rule)) return undefined;
    const { name, counts } = rule;
    let subjects: Fields[] = [{}];
    for (const field of per) {
      const digests = this.reader.readDigests(field);
      if (digests instanceof UnreadableValue) return { rule: name, problem: `${field} ${digests.problem}` };
      if (subjects.length * digests.length > MAX_SUBJECT_COUNT) {
        const problem = `${formatList(per, 'and')} must have at most ${MAX_SUBJECT_COUNT} distinct values`;
        return { rule: name, problem };
      }
      subjects = subjects.flatMap((subject) =>
        digests.map((digest) => mergeObjects(subject, { [field]: digest })),
      );
    }
    const amount = isCounted ? this.reader.readAmount(rule) : undefined;
    if (amount instanceof UnreadableValue) return { rule: name, problem: `${counts} ${amount.problem}` };
    if (!overrideFlagsByRule.has(rule)) overrideFlagsByRule.set(rule, hasArgumentOverride(rule));
    return {
      rule: name,
      subjects: per.length > 0 ? subjects : undefined,
      amount: amount === undefined ? undefined : (formatExactUnits(rule, amount) ?? String(amount)),
      override: overrideFlagsByRule.get(rule) ? this.conditions.findOverrideIndex(rule, nowMs) : undefined,
    };
  }
}
