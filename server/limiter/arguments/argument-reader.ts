// Reads the values at an `args.PATH`. No error message contains a value.
import { countMinorUnits, parseDecimal } from '../../../proto/typescript/arguments/decimal';
import { computeArgumentDigest, encodeArguments } from '../../../proto/typescript/arguments/encoding';
import { getNumberText, isOmittedValue } from '../../../proto/typescript/arguments/encoding';
import { ALL_ARGUMENTS, MAX_AMOUNT } from '../../../proto/typescript/messages';
import { isObject } from '../../../proto/typescript/validation';
import { getSubjectValue, normalizeValue } from '../../rules/normalization/field-types';
import type { FieldTypes, Rule } from '../../rules/types';
import { toMinorUnits, toWholeUnits } from '../../rules/units';

/** Bounds the pattern matching for one field of one call. */
const MAX_ELEMENT_COUNT = 1000;

/** A value whose content is unknown. `problem` completes a sentence that starts with the field. */
export class UnreadableValue {
  constructor(
    readonly problem: string,
    /** Set if the value can still identify a subject. */
    readonly digest?: string,
  ) {}
}

const ABSENT = new UnreadableValue('is required');
const TOO_LARGE = new UnreadableValue('is too large');
const TOO_MANY_ELEMENTS = new UnreadableValue(`has over ${MAX_ELEMENT_COUNT} elements`);
const AMBIGUOUS = new UnreadableValue('is spelled in another letter case');
const ENCODED = new UnreadableValue('is inside a string, which must be an object instead');

/** Undefined is an absent, null or empty value. */
export type ArgumentValue = string | undefined | UnreadableValue;

const foldCase = (key: string): string => key.toUpperCase().toLowerCase();

/** Visits the leaves of nested arrays. `flatMap` is several times slower, and copies them at each level. */
function visitElements(value: unknown, visitElement: (element: unknown) => void): void {
  if (!Array.isArray(value)) visitElement(value);
  else for (const element of value) visitElements(element, visitElement);
}

function getMember(value: unknown, key: string, foldedKey: string): unknown {
  if (value instanceof UnreadableValue) return value;
  if (isOmittedValue(value)) return TOO_LARGE;
  if (typeof value === 'string' && /^\s*[[{]/.test(value)) return ENCODED;
  if (!isObject(value)) return undefined;
  // Go's JSON decoder, among others, reads `Amount` as `amount`.
  if (Object.keys(value).some((name) => name !== key && foldCase(name) === foldedKey)) return AMBIGUOUS;
  return Object.hasOwn(value, key) ? value[key] : undefined;
}

/** Returns the member `key` of each element of `nodes`. */
function listMembers(nodes: unknown[], key: string): unknown[] {
  const members: unknown[] = [];
  const foldedKey = foldCase(key);
  visitElements(nodes, (element) => members.push(getMember(element, key, foldedKey)));
  return members;
}

/** The Python SDK parses JSON text that it receives in place of a list, so either form may reach the tool. */
function listEncodedElements(value: unknown): unknown[] {
  if (typeof value !== 'string' || !/^\s*\[\s*"/.test(value)) return [];
  try {
    return (JSON.parse(value) as unknown[]).filter((element) => typeof element === 'string');
  } catch {
    return [];
  }
}

function countValue(value: unknown, rule: Rule): number | UnreadableValue {
  if (value instanceof UnreadableValue) return value;
  if (value === undefined || value === null) return rule.defaultAmount ?? ABSENT;
  if (Array.isArray(value)) return toMinorUnits(rule, value.length);
  if (isOmittedValue(value)) return value.length ? toMinorUnits(rule, value.length) : TOO_LARGE;
  const decimal = parseDecimal(getNumberText(value) ?? (typeof value === 'string' ? value : ''));
  if (!decimal) return new UnreadableValue('must be a number, such as 12 or "12.50", or an array');
  if (decimal.isNegative) return new UnreadableValue('must not be negative');
  return countMinorUnits(decimal, rule.decimals ?? 0);
}

export class ArgumentReader {
  private readonly valuesByField = new Map<string, readonly ArgumentValue[]>();
  private cachedDigest: string | undefined;

  /** `root` is undefined if the call does not send its arguments. */
  constructor(
    private readonly root: object | undefined,
    private readonly fieldTypes: FieldTypes,
  ) {}

  /** The digest of all arguments. */
  get digest(): string | undefined {
    return (this.cachedDigest ??= this.root && computeArgumentDigest(encodeArguments(this.root)));
  }

  /** The distinct normalized values of `field`. There is at least one. */
  readValues(field: string): readonly ArgumentValue[] {
    let values = this.valuesByField.get(field);
    if (!values) {
      const elements: unknown[] = [];
      for (const node of this.findNodes(field)) {
        visitElements([node, listEncodedElements(node)], (element) => elements.push(element));
      }
      values =
        elements.length > MAX_ELEMENT_COUNT
          ? [TOO_MANY_ELEMENTS]
          : [...new Set(elements.map((element) => this.formatValue(field, element)))];
      this.valuesByField.set(field, values.length > 0 ? values : (values = [undefined]));
    }
    return values;
  }

  /** The digest of each subject that `field` identifies. */
  readDigests(field: string): string[] | UnreadableValue {
    if (field === ALL_ARGUMENTS) return this.digest ? [this.digest] : ABSENT;
    const type = this.fieldTypes.get(field);
    const digests = new Set<string>();
    for (const value of this.readValues(field)) {
      if (value === undefined) return ABSENT;
      if (typeof value === 'string') {
        digests.add(computeArgumentDigest(type ? getSubjectValue(type, value) : value));
      } else if (value.digest) digests.add(value.digest);
      else return value;
    }
    return [...digests];
  }

  /** In minor units. A path through an array counts the sum over its elements. */
  readAmount(rule: Rule): number | UnreadableValue {
    const nodes = this.findNodes(rule.counts);
    let total = 0;
    for (const node of nodes.length > 0 ? nodes : [undefined]) {
      const amount = countValue(node, rule);
      if (typeof amount !== 'number') return amount;
      total += amount;
    }
    return total <= MAX_AMOUNT ? total : new UnreadableValue(`is over ${toWholeUnits(rule, MAX_AMOUNT)}`);
  }

  private findNodes(field: string): unknown[] {
    let nodes: unknown[] = [this.root];
    for (const key of field.split('.').slice(1)) nodes = listMembers(nodes, key);
    return nodes;
  }

  private formatValue(field: string, value: unknown): ArgumentValue {
    if (value instanceof UnreadableValue) return value;
    if (value === undefined || value === null) return undefined;
    const type = this.fieldTypes.get(field);
    if (isOmittedValue(value)) {
      // A digest cannot be normalized, or split into elements.
      const isComparable = !value.length && (type?.name ?? 'none') === 'none';
      return isComparable ? new UnreadableValue(TOO_LARGE.problem, value.$omitted) : TOO_LARGE;
    }
    const text = getNumberText(value) ?? (typeof value === 'string' ? value : encodeArguments(value));
    return (type ? normalizeValue(type, text) : text) || undefined;
  }
}
