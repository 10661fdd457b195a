// Reads the values of one map in an Envoy ratelimit config, as the YAML 1.1 library of that service does.
import { formatList, quoteString } from '../common/format';
import { suggestClosestMatch } from '../common/suggest';
import type { Entry } from '../rules/parsing/document';
import type { ErrorCollector } from '../rules/parsing/errors';

const MAX_UINT32 = 2 ** 32 - 1;
const INTEGER_PATTERN = /^(0[0-7]*|[1-9]\d*|0x[\da-f]+|0o[0-7]+|0b[01]+)$/i;

/** An absent or null value reads as the zero value of its type. */
export class ConfigMap<Key extends string> {
  readonly line: number;
  private readonly entries: ReadonlyMap<string, Entry>;
  /** False if the map has an error that would make the errors of its missing keys misleading. */
  readonly hasValidKeys: boolean;

  constructor(
    { line, value }: Entry,
    keys: readonly Key[],
    private readonly errors: ErrorCollector,
  ) {
    this.line = line;
    this.entries = value instanceof Map ? value : new Map();
    this.hasValidKeys = value instanceof Map;
    if (!this.hasValidKeys) errors.addError(line, `expected a map with ${quoteString(keys[0]!)}`);
    for (const [key, entry] of this.entries) {
      if (keys.includes(key as Key)) continue;
      const hint = suggestClosestMatch(key, keys) ?? `the valid keys here are ${formatList(keys, 'and')}`;
      errors.addError(entry.line, `unknown key ${quoteString(key)}; ${hint}`);
      this.hasValidKeys = false;
    }
  }

  getEntry(key: Key): Entry | undefined {
    const entry = this.entries.get(key);
    return entry?.value === '' ? undefined : entry;
  }

  getLine(key: Key): number {
    return this.entries.get(key)?.line ?? this.line;
  }

  reportError(key: Key, message: string): void {
    this.errors.addError(this.getLine(key), `${key} ${message}`);
  }

  readString(key: Key): string {
    const value = this.getEntry(key)?.value ?? '';
    if (typeof value === 'string') return value;
    this.reportError(key, 'must be a single value');
    return '';
  }

  readRequiredString(key: Key): string {
    if (this.hasValidKeys && !this.getEntry(key)) this.reportError(key, 'is required');
    return this.readString(key);
  }

  readBoolean(key: Key): boolean {
    const text = this.readString(key);
    if (/^(y|yes|true|on)$/i.test(text)) return true;
    if (!/^(n|no|false|off|)$/i.test(text))
      this.reportError(key, `${quoteString(text)} must be true or false`);
    return false;
  }

  /** A leading zero makes the number octal. */
  readUint32(key: Key): number {
    const text = this.readString(key) || '0';
    const digits = text.replace(/^\+|(?<!^)_/g, '');
    const number = INTEGER_PATTERN.test(digits) ? Number(digits.replace(/^0(?=\d)/, '0o')) : NaN;
    if (number <= MAX_UINT32) return number;
    this.reportError(key, `${quoteString(text)} must be an integer from 0 to ${MAX_UINT32}`);
    return 0;
  }

  readList(key: Key): readonly Entry[] {
    const value = this.getEntry(key)?.value ?? [];
    if (Array.isArray(value)) return value;
    this.reportError(key, 'must be a list: start each item with "- "');
    return [];
  }
}
