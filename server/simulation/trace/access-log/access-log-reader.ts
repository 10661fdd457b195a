// Converts the lines of an access log to rows. Anyone can cause a malformed line, so it is counted and skipped.
import { escapeControlCharacters, formatQuantity } from '../../../common/format';
import type { RuleSet } from '../../../rules/types';
import { getColumnKey, type ColumnMapping } from '../column-mapping';
import { normalizeAlphanumeric, type Column } from '../column-resolver';
import type { Row } from '../types';
import {
  addRequestFields,
  findValue,
  isAccessEntry,
  isDiagnosticEntry,
  parseLogLine,
  TIME_NAMES,
} from './log-entry';

const DEFAULT_SOURCES = new Map([
  ['caller', { name: 'remote_address', description: 'the client address' }],
  ['tool', { name: 'path', description: 'the URL path' }],
]);

const SKIP_DESCRIPTIONS = {
  unrecognized: 'not in the access log format',
  malformed: 'without an HTTP request',
  invalid: 'not a valid call',
  late: 'logged too long after the request',
};
type SkipReason = keyof typeof SKIP_DESCRIPTIONS;

/** A log's `request_id` is not an idempotency key, so only these fields are read without `--column`. */
function listFieldSources({ attributes, amounts, aliases }: RuleSet): [key: string, names: string[]][] {
  const columns: Column[] = [
    ...(['caller', 'tool', 'cost'] as const).map((name) => ({ group: 'builtin' as const, name })),
    ...[...attributes].map((name) => ({ group: 'attributes' as const, name })),
    ...[...amounts].map((name) => ({ group: 'amounts' as const, name })),
  ];
  return columns.map((column) => {
    const aliasNames = [...aliases]
      .filter(([, field]) => field === column.name)
      .flatMap(([alias]) => [alias, `http_${alias}`, `request.headers.${alias}`]);
    const key = getColumnKey(column);
    const names = [column.name, key, ...aliasNames, DEFAULT_SOURCES.get(key)?.name ?? key];
    return [key, [...new Set(names.map(normalizeAlphanumeric))]];
  });
}

export class AccessLogReader {
  private readonly fieldSources: readonly (readonly [key: string, names: readonly string[]])[];
  private readonly skippedLines = new Map<SkipReason, { count: number; line: number; cause?: string }>();
  /** The keys of DEFAULT_SOURCES that a row has used. */
  private readonly defaultedKeys = new Set<string>();
  private lineCount = 0;

  constructor(
    rules: RuleSet,
    private readonly mapping: ColumnMapping,
  ) {
    this.fieldSources = [['time', TIME_NAMES] as const, ...listFieldSources(rules)].filter(
      ([key]) => !mapping.hasField(key),
    );
  }

  *readRows(lines: readonly string[]): Generator<Row, void> {
    for (const text of lines) {
      const line = ++this.lineCount;
      const values = text.trim() === '' ? undefined : this.parseValues(text, line);
      if (values) yield { line, characterCount: text.length, values };
    }
  }

  /** Returns the number of lines skipped for `reason`. */
  recordSkippedLine(reason: SkipReason, line: number, cause?: string): number {
    const record = this.skippedLines.get(reason) ?? { count: 0, line, cause };
    this.skippedLines.set(reason, record);
    return ++record.count;
  }

  getWarnings(): string[] {
    const defaults = [...DEFAULT_SOURCES]
      .filter(([key]) => this.defaultedKeys.has(key))
      .map(([key, { description }]) => `${key} is ${description}`);
    const skipWarnings = [...this.skippedLines].map(
      ([reason, { count, line, cause }]) =>
        `Skipped ${formatQuantity(count, 'line')} (${SKIP_DESCRIPTIONS[reason]}), first on line ${line}` +
        `${cause ? `: ${escapeControlCharacters(cause)}` : ''}.`,
    );
    if (defaults.length === 0) return skipWarnings;
    return [`In this access log, ${defaults.join(' and ')}; set --column to change this.`, ...skipWarnings];
  }

  private parseValues(text: string, line: number): Row['values'] | undefined {
    const entry = parseLogLine(text);
    const isAccessLine = entry !== undefined && isAccessEntry(entry) && !isDiagnosticEntry(entry);
    if (!isAccessLine || !addRequestFields(entry)) {
      this.recordSkippedLine(isAccessLine ? 'malformed' : 'unrecognized', line);
      return undefined;
    }
    const values = this.mapping.selectValues(entry);
    for (const [key, names] of this.fieldSources) {
      const value = (values[key] = findValue(entry, names));
      if (DEFAULT_SOURCES.has(key) && value && value === entry.get(names.at(-1)!))
        this.defaultedKeys.add(key);
    }
    return values;
  }
}
