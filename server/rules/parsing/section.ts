import type { z } from 'zod';
import { formatList, quoteString } from '../../common/format';
import { suggestClosestMatch } from '../../common/suggest';
import { findClosestEntry, toPlainValue, type Entry } from './document';
import type { ErrorCollector } from './errors';
import { NO_VALUE_MESSAGE } from './values';

/** Keys whose values are sections or lists of them, which `readChild` or `readChildren` validates. */
const NESTED_KEYS = [
  'rules',
  'overrides',
  'storage_limits',
  'proxy',
  'identity',
  'jwt',
  'routes',
  'prices',
] as const;
type NestedKey = (typeof NESTED_KEYS)[number];

const TYPE_DESCRIPTIONS: Record<string, string> = {
  string: 'a single value',
  array: 'a list',
  record: 'a map of keys to values',
  object: 'a map of keys to values',
};

type Issue = z.core.$ZodIssue;
type Path = readonly PropertyKey[];

const isTypeMismatch = ([issue]: Issue[]) => issue?.code === 'invalid_type' && issue.path.length === 0;

/**
 * A map in the rules file: the top level, a rule or an override. Each key is validated separately, so that an
 * error in one key does not hide errors in the others. `values` contains only the valid keys.
 */
export class Section<Schema extends z.ZodObject> {
  readonly values: Partial<Omit<z.output<Schema>, NestedKey>> = {};
  readonly line: number;
  private readonly entries: ReadonlyMap<string, Entry>;

  constructor(
    private readonly entry: Entry,
    schema: Schema,
    private readonly errors: ErrorCollector,
  ) {
    const shape = schema.shape as Record<string, z.ZodType>;
    const keys = Object.keys(shape);
    const requiredKeys = keys.filter((key) => shape[key]!.type !== 'optional');
    this.line = entry.line;
    this.entries = entry.value instanceof Map ? entry.value : new Map();
    if (!(entry.value instanceof Map)) {
      const keyList =
        requiredKeys.length > 0
          ? formatList(requiredKeys.map(quoteString), 'and')
          : formatList(keys.map(quoteString), 'or');
      errors.addError(this.line, `expected a map with ${keyList}`);
      return;
    }

    for (const [key, child] of this.entries) {
      if (!keys.includes(key)) {
        const hint = suggestClosestMatch(key, keys) ?? `the valid keys are ${formatList(keys, 'and')}`;
        errors.addError(child.line, `unknown key ${quoteString(key)}; ${hint}`);
      } else if (!NESTED_KEYS.some((nestedKey) => nestedKey === key)) {
        const { data, error } = shape[key]!.safeParse(toPlainValue(child));
        if (error) this.reportIssues([key], error.issues);
        else Object.assign(this.values, { [key]: data });
      }
    }
    for (const key of requiredKeys) {
      // A misspelled key is already reported as unknown.
      const isPresent =
        this.hasKey(key) ||
        [...this.entries.keys()].some((actualKey) => suggestClosestMatch(actualKey, [key]));
      if (isPresent) continue;
      errors.addError(this.line, `${quoteString(key)} is missing`);
    }
  }

  hasKey(key: string): boolean {
    return this.entries.has(key);
  }

  /** Whether `key` is present but invalid. Callers skip dependent checks, whose errors would mislead. */
  isInvalid(key: string): boolean {
    return this.hasKey(key) && !(key in this.values);
  }

  /** Returns the entries of the map at `key` in file order, which an object loses for integer-like keys. */
  getMapEntries(key: string): Iterable<[string, Entry]> {
    const value = this.entries.get(key)?.value;
    return value instanceof Map ? value : [];
  }

  /** Reports `message`, prefixed with the first key of `path`, on the line of the entry at `path`. */
  reportError(path: Path, message: string): void {
    this.errors.addError(findClosestEntry(this.entry, path).line, `${String(path[0])} ${message}`);
  }

  readChild<Child extends z.ZodObject>(key: NestedKey, schema: Child): Section<Child> | undefined {
    const entry = this.entries.get(key);
    return entry && new Section(entry, schema, this.errors);
  }

  /** Creates the child sections lazily, so that errors are reported in file order. */
  *readChildren<Child extends z.ZodObject>(key: NestedKey, schema: Child): Generator<Section<Child>> {
    for (const entry of this.getListEntries(key)) yield new Section(entry, schema, this.errors);
  }

  getListEntries(key: NestedKey): Entry[] {
    const list = this.entries.get(key)?.value ?? [];
    if (Array.isArray(list)) return list;
    this.reportError([key], 'must be a list: start each item with "- "');
    return [];
  }

  /** Creates a child section for each entry of the map at `key`. */
  *readNamedChildren<Child extends z.ZodObject>(
    key: NestedKey,
    schema: Child,
  ): Generator<[string, Section<Child>]> {
    if (this.hasKey(key) && !(this.entries.get(key)?.value instanceof Map)) {
      this.reportError([key], `must be ${TYPE_DESCRIPTIONS.record!}`);
    }
    for (const [name, entry] of this.getMapEntries(key))
      yield [name, new Section(entry, schema, this.errors)];
  }

  /** Returns the scalar at `key` as written, or an empty string. */
  getText(key: string): string {
    const value = this.entries.get(key)?.value;
    return typeof value === 'string' ? value : '';
  }

  isEmpty(key: NestedKey): boolean {
    const list = this.entries.get(key)?.value;
    return Array.isArray(list) && list.length === 0;
  }

  private isMissing(path: Path): boolean {
    return findClosestEntry(this.entry, path) === findClosestEntry(this.entry, path.slice(0, -1));
  }

  private reportIssues(parentPath: Path, issues: Issue[]): void {
    for (const issue of issues) {
      const path = [...parentPath, ...issue.path];
      if (issue.code === 'invalid_union') {
        this.reportIssues(
          path,
          issue.errors.find((optionIssues) => !isTypeMismatch(optionIssues)) ?? issue.errors.at(-1)!,
        );
      } else if (issue.code === 'invalid_key') {
        this.reportIssues(path, issue.issues);
      } else if (issue.code === 'unrecognized_keys') {
        this.reportError([...path, issue.keys[0]!], `has the unknown key ${quoteString(issue.keys[0]!)}`);
      } else if (issue.code === 'invalid_type' && typeof path.at(-1) === 'string' && this.isMissing(path)) {
        this.reportError(path, `requires ${quoteString(String(path.at(-1)))}`);
      } else if (issue.code === 'invalid_type') {
        const prefix = path.length > 1 ? 'has an entry that ' : '';
        this.reportError(path, `${prefix}must be ${TYPE_DESCRIPTIONS[issue.expected] ?? issue.expected}`);
      } else if (issue.message === NO_VALUE_MESSAGE && path.length > 1 && typeof path.at(-1) === 'string') {
        // YAML parses { tool: a, b } as two keys.
        const quotedKey = quoteString(String(path.at(-1)));
        this.reportError(
          path,
          `${NO_VALUE_MESSAGE} for ${quotedKey}; if it is a list item, enclose the list in [ ]`,
        );
      } else {
        this.reportError(path, issue.message);
      }
    }
  }
}
