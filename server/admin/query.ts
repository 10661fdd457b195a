// The fields with which an admin request identifies a subject.
import { encodeArguments, isArgumentDigest } from '../../proto/typescript/arguments/encoding';
import { ALL_ARGUMENTS, type Attributes, type UsageQuery } from '../../proto/typescript/messages';
import { validateAttributes } from '../../proto/typescript/validation';
import { parseArguments } from '../limiter/arguments/resolve-arguments';
import { extractFields, formatMissingFieldError, getShard } from '../limiter/check';
import { normalizeValue } from '../rules/normalization/field-types';
import type { Fields, Rule, RuleSet } from '../rules/types';
import { encodeSubject } from '../store/keys';
import type { TableEntry } from '../store/tables/store-table';
import type { Check } from '../store/types';
import { findRule, InvalidRequestError, parseString } from './request';

/** An undeclared attribute is an error, because ignoring a misspelt one would select another subject. */
export function parseQueryFields(rules: RuleSet, { caller, tool, attributes }: UsageQuery): Fields {
  parseString('caller', caller);
  parseString('tool', tool);
  const error = validateAttributes(attributes);
  if (error) throw new InvalidRequestError(error);
  const unknownName = Object.keys(attributes ?? {}).find(
    (name) => !rules.attributes.has(name) && !rules.argumentFields.has(name),
  );
  if (unknownName !== undefined) {
    throw new InvalidRequestError(`attributes[${JSON.stringify(unknownName)}] is not declared in the rules`);
  }
  const fields: Record<string, string | undefined> = { ...extractFields(rules, caller, tool, attributes) };
  for (const name of rules.argumentFields) {
    if (attributes?.[name]) fields[name] = parseArgumentField(rules, name, attributes[name]);
  }
  return fields;
}

/** `text` is the clear value, or the digest that a listing shows. `getSubjectFields` hashes a clear one. */
function parseArgumentField({ fieldTypes }: RuleSet, name: string, text: string): string | undefined {
  if (isArgumentDigest(text)) return text;
  const type = fieldTypes.get(name);
  if (name !== ALL_ARGUMENTS) return (type ? normalizeValue(type, text) : text) || undefined;
  const { response: root, error } = parseArguments(text);
  if (error) throw new InvalidRequestError(`attributes["${name}"]: ${error.message}`);
  return encodeArguments(root);
}

export const listPresentFields = (fields: Fields): string[] =>
  Object.keys(fields).filter((name) => fields[name] !== undefined);

export const includesFields = (fields: Fields, subset: Fields): boolean =>
  Object.keys(subset).every((name) => fields[name] === subset[name]);

export function requireFields(fields: Fields): Fields {
  if (listPresentFields(fields).length > 0) return fields;
  throw new InvalidRequestError('caller, tool or attributes is required');
}

/** An empty value counts as absent, which would make a block or a reset apply to more than the request names. */
export function assertNoEmptyField(query: UsageQuery, fields: Fields): void {
  const emptyField = (['caller', 'tool'] as const).find((name) => query[name] !== undefined && !fields[name]);
  if (emptyField)
    throw new InvalidRequestError(`${emptyField} is empty; omit it to select every ${emptyField}`);
  const emptyName = Object.keys(query.attributes ?? {}).find((name) => fields[name] === undefined);
  if (emptyName !== undefined)
    throw new InvalidRequestError(`attributes[${JSON.stringify(emptyName)}] is empty`);
}

export const pickFields = (fields: Fields, names = listPresentFields(fields)): Attributes =>
  Object.fromEntries(names.map((name) => [name, fields[name]!]));

export const getSubjectFields = (rule: Rule, fields: Fields): Attributes =>
  pickFields(rule.getSubjectFields(fields), [...rule.per]);

/** One subject under one rule. */
export interface Allowance {
  readonly rule: Rule;
  readonly subject: Attributes;
  readonly shard: number | undefined;
  /** For a command, which needs the subject's key and the rule's record but no amount. */
  readonly check: Check;
}

/** An entry whose subject has another key under the current rules. */
export interface SubjectMove<Value> {
  readonly entry: TableEntry<Value>;
  readonly source: Allowance;
  readonly target: Allowance;
}

export const MOVE_NOTE = 'moved after a change of normalize or shard_by';

export function buildAllowance(rules: RuleSet, rule: Rule, fields: Fields): Allowance {
  const subject = encodeSubject(rule.per, rule.getSubjectFields(fields));
  if (subject === undefined) throw new InvalidRequestError(formatMissingFieldError(rule, fields));
  const check = { quota: rule.quota, subject, amount: 0, isShadow: false, chargeMode: 'prepaid' } as const;
  return { rule, subject: getSubjectFields(rule, fields), shard: getShard(rules, fields), check };
}

export const parseAllowance = (rules: RuleSet, request: UsageQuery & { rule?: string }): Allowance =>
  buildAllowance(rules, findRule(rules, request.rule), parseQueryFields(rules, request));
