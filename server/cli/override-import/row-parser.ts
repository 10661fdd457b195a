// Converts a row of an import file to an override. The server validates it against the rules.
import { LRUCache } from 'lru-cache';
import type { SetOverrideRequest } from '../../../proto/typescript/admin-messages';
import { isObject } from '../../../proto/typescript/validation';
import { formatList, quoteString } from '../../common/format';
import { normalizeAlphanumeric, normalizeCase } from '../../simulation/trace/column-resolver';
import { TimeParser, type TimeOptions } from '../../simulation/trace/time-parser';
import { TraceError, type Row } from '../../simulation/trace/types';
import { isBlank, parseAmount, parseString } from '../../simulation/trace/value-parsers';

export interface RowOptions extends TimeOptions {
  ignoreColumn?: string[];
}

interface Column {
  group: 'builtin' | 'attributes' | 'ignored';
  name: string;
}

const BUILTIN_COLUMNS = ['rule', 'caller', 'tool', 'limit', 'burst', 'expires_at', 'note'];
/** These hold an object of fields. `override list --json` prints `subject`. */
const OBJECT_COLUMNS = ['attributes', 'subject'];

export class OverrideRowParser {
  private readonly timeParser: TimeParser;
  private readonly columns: LRUCache<string, Column>;
  private readonly ignoredNames: ReadonlySet<string>;

  /** `attributeNames` are the attributes in the `per` of any rule. */
  constructor(
    private readonly attributeNames: readonly string[],
    private readonly options: RowOptions,
  ) {
    this.timeParser = new TimeParser(options);
    this.ignoredNames = new Set(['', ...(options.ignoreColumn ?? [])].map(normalizeCase));
    const entries: [string, Column][] = [
      ...[...BUILTIN_COLUMNS, ...OBJECT_COLUMNS].map((name): [string, Column] => [
        name,
        { group: 'builtin', name },
      ]),
      ...attributeNames.flatMap((name) =>
        [name, `attributes.${name}`].map((key): [string, Column] => [key, { group: 'attributes', name }]),
      ),
    ];
    const findColumn = (name: string, normalize: (text: string) => string) =>
      entries.find(([key]) => normalize(key) === normalize(name))?.[1];
    this.columns = new LRUCache<string, Column>({
      max: 1000,
      memoMethod: (name) =>
        (this.ignoredNames.has(normalizeCase(name))
          ? undefined
          : (findColumn(name, normalizeCase) ?? findColumn(name, normalizeAlphanumeric))) ?? {
          group: 'ignored',
          name,
        },
    });
  }

  resolveColumn(name: string): Column {
    return this.columns.memo(name);
  }

  parseRow({ line, values }: Row): SetOverrideRequest {
    const fields: Record<string, string | number> = {};
    const attributes = new Map<string, string>();
    const setValue = (key: string, value: unknown): void => {
      if (isBlank(value)) return;
      const { group, name } = this.resolveColumn(key);
      if (group === 'ignored') {
        this.assertIgnored(key, line);
        return;
      }
      if (group === 'builtin' && OBJECT_COLUMNS.includes(name)) {
        if (!isObject(value) || Object.values(value).some(isObject))
          throw new TraceError(line, `${name} must be a JSON object of strings`);
        for (const [fieldName, fieldValue] of Object.entries(value)) {
          if (fieldName === 'caller' || fieldName === 'tool') setValue(fieldName, fieldValue);
          else setValue(`attributes.${fieldName}`, fieldValue);
        }
        return;
      }
      try {
        const fieldName = name === 'expires_at' ? 'expiresAt' : name;
        if (group === 'attributes' ? attributes.has(name) : fieldName in fields)
          throw new Error(`is a second value for ${name}`);
        if (group === 'attributes') attributes.set(name, parseString(value));
        else fields[fieldName] = this.parseValue(name, value);
      } catch (error) {
        const text = quoteString(typeof value === 'string' ? value : JSON.stringify(value));
        throw new TraceError(line, `${name} ${text} ${(error as Error).message}`);
      }
    };
    for (const key of Object.keys(values)) setValue(key, values[key]);
    return Object.assign(fields, { attributes: Object.fromEntries(attributes) });
  }

  /** An unknown column is an error, because ignoring `valid_until` would make every override permanent. */
  private assertIgnored(key: string, line: number): void {
    if (this.ignoredNames.has(normalizeCase(key))) return;
    const knownNames = formatList([...BUILTIN_COLUMNS, ...this.attributeNames], 'or');
    throw new TraceError(
      line,
      `unknown column ${quoteString(key)}; rename it to ${knownNames}, or pass --ignore-column ${quoteString(key)}`,
    );
  }

  private parseValue(name: string, value: unknown): string | number {
    if (name === 'limit' || name === 'burst') return parseAmount(value);
    if (name !== 'expires_at') return parseString(value);
    const timeMs = this.timeParser.parseTime(parseString(value));
    if (this.timeParser.hasAssumedUtc) throw new Error('has no UTC offset; add one, or set --timezone');
    return new Date(timeMs).toISOString();
  }
}
