// Applies `--column FIELD=NAME`: the column or nested key NAME sets FIELD, in place of any column of that name.
import { quoteString } from '../../common/format';
import { normalizeAlphanumeric, type Column, type ColumnResolver } from './column-resolver';
import { flattenValues, type FlatValues } from './flatten-values';
import type { Row } from './types';

export type ColumnOption = readonly [field: string, columnName: string];

interface MappedColumn {
  readonly option: ColumnOption;
  readonly column: Column;
  /** The normalized NAME. */
  readonly sourceName: string;
}

/** Returns the key of a row that resolves to `column`. */
export const getColumnKey = ({ group, name }: Column): string =>
  group === 'attributes' || group === 'amounts' ? `${group}.${name}` : name;

export class ColumnMapping {
  private readonly columnsByKey = new Map<string, MappedColumn>();
  /** Those whose NAME no row has had so far. */
  private readonly unseenColumns = new Set<MappedColumn>();
  private readonly columnsBySourceName = new Map<string, Column>();
  /** The normalized top-level keys that contain a NAME. */
  private readonly parentNames = new Set<string>();

  constructor(
    options: readonly ColumnOption[],
    private readonly resolver: ColumnResolver,
  ) {
    for (const option of options) {
      const [field, columnName] = option;
      const column = resolver.resolveColumn(field);
      if (column.group === 'ignored') {
        throw new Error(
          `--column names the unknown field ${quoteString(field)}; expected time, caller, tool, cost, ` +
            'or an attribute or amount that the rules declare',
        );
      }
      const key = getColumnKey(column);
      if (this.columnsByKey.has(key)) throw new Error(`--column sets ${key} twice`);
      const mappedColumn = { option, column, sourceName: normalizeAlphanumeric(columnName) };
      this.columnsByKey.set(key, mappedColumn);
      this.unseenColumns.add(mappedColumn);
      this.columnsBySourceName.set(mappedColumn.sourceName, column);
      if (columnName.includes('.')) this.parentNames.add(normalizeAlphanumeric(columnName.split('.')[0]!));
    }
  }

  hasField(key: string): boolean {
    return this.columnsByKey.has(key);
  }

  /** Returns the column that a name in a CSV header sets. */
  resolveColumn(name: string): Column {
    const column = this.resolver.resolveColumn(name);
    return (
      this.columnsBySourceName.get(normalizeAlphanumeric(name)) ??
      (this.hasField(getColumnKey(column)) ? { group: 'ignored', name } : column)
    );
  }

  /** Returns the values of the mapped fields, by `getColumnKey`. */
  selectValues(flatValues: FlatValues): Record<string, unknown> {
    const values: Record<string, unknown> = {};
    for (const [key, mappedColumn] of this.columnsByKey) {
      values[key] = flatValues.get(mappedColumn.sourceName);
      if (flatValues.has(mappedColumn.sourceName)) this.unseenColumns.delete(mappedColumn);
    }
    return values;
  }

  /** `columnNames` are those of a CSV header: a row omits its trailing empty cells. */
  mapRow(row: Row, columnNames?: readonly string[]): Row {
    if (this.columnsByKey.size === 0) return row;
    const emptyCells = columnNames && Object.fromEntries(columnNames.map((name) => [name, '']));
    const values = this.selectValues(flattenValues(Object.assign({}, emptyCells, row.values)));
    for (const name in row.values) if (this.keepsColumn(name)) values[name] = row.values[name];
    return { ...row, values };
  }

  /** Describes the first option whose NAME no row has had so far. */
  formatUnseenColumn(): string | undefined {
    const [unseenColumn] = this.unseenColumns;
    const [field, columnName] = unseenColumn?.option ?? [];
    return columnName && `found no column ${quoteString(columnName)} for --column ${field!}`;
  }

  private keepsColumn(name: string): boolean {
    const column = this.resolver.resolveColumn(name);
    if (this.hasField(getColumnKey(column)) || name === '__proto__') return false;
    // A declared attribute or amount can also be the source of another field.
    if (column.group === 'attributes' || column.group === 'amounts') return true;
    const normalizedName = normalizeAlphanumeric(name);
    if (column.group === 'ignored' && this.parentNames.has(normalizedName)) return false;
    return !this.columnsBySourceName.has(normalizedName);
  }
}
