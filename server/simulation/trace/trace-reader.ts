// Detects whether a trace is an access log or a table (CSV or JSON Lines), and converts it to rows.
import type { RuleSet } from '../../rules/types';
import { AccessLogReader } from './access-log/access-log-reader';
import { isAccessEntry, parseLogLine } from './access-log/log-entry';
import type { ColumnMapping } from './column-mapping';
import { HeaderDetector, type Header } from './csv-header';
import { decompressInput } from './decompress';
import type { FlatValues } from './flatten-values';
import { createEncodingError, MAX_LINE_BYTES, readLines } from './read-lines';
import { RowReader } from './row-reader';
import type { Row } from './types';

/** A server's start-up messages may precede its first access line. */
const MAX_INSPECTED_LINES = 10_000;
const CALL_KEYS = ['reserve', 'dryrun', 'arguments', 'attributes', 'amounts'];

export class TraceReader {
  /** Set once the trace is known to be an access log. */
  accessLog: AccessLogReader | undefined;
  private readonly tableReader: RowReader;
  private readonly headerDetector: HeaderDetector;
  private inspectedLineCount = 0;
  private bufferedCharacterCount = 0;
  private firstInvalidLine: number | undefined;

  constructor(
    private readonly rules: RuleSet,
    private readonly mapping: ColumnMapping,
  ) {
    this.tableReader = new RowReader(mapping);
    this.headerDetector = new HeaderDetector(mapping, 'time');
  }

  /** Defined for CSV. */
  get header(): Header | undefined {
    return this.tableReader.header;
  }

  /** Yields the rows of one chunk at a time. Each must be consumed before the next. */
  async *readRows(input: AsyncIterable<Buffer>): AsyncGenerator<Iterable<Row>, void> {
    // nginx copies a client's bytes into a JSON log, so only a table must be valid UTF-8.
    const onInvalidLine = (line: number) => void (this.firstInvalidLine ??= line);
    // The lines read so far, until the format is known.
    let bufferedChunks: string[][] | undefined = [];
    for await (const lines of readLines(decompressInput(input), onInvalidLine)) {
      if (!bufferedChunks) {
        yield this.parseLines(lines);
        continue;
      }
      bufferedChunks.push(lines);
      if (!lines.some((text) => this.inspectLine(text))) continue;
      yield this.parseLines(bufferedChunks.flat());
      bufferedChunks = undefined;
    }
    if (bufferedChunks) yield this.parseLines(bufferedChunks.flat());
    if (!this.accessLog) yield this.mapRows(this.tableReader.finishInput());
  }

  private parseLines(lines: readonly string[]): Iterable<Row> {
    if (this.accessLog) return this.accessLog.readRows(lines);
    if (this.firstInvalidLine !== undefined) throw createEncodingError(this.firstInvalidLine);
    return this.mapRows(this.tableReader.readRows(lines));
  }

  private *mapRows(rows: Iterable<Row>): Generator<Row, void> {
    for (const row of rows) yield this.mapping.mapRow(row, this.header?.columnNames);
  }

  /** True for a row of a table, even if it also has an HTTP path and status. */
  private isCallRow(entry: FlatValues): boolean {
    const hasCallKeys =
      (entry.has('caller') && entry.has('tool')) || CALL_KEYS.some((name) => entry.has(name));
    return hasCallKeys && [...entry.keys()].some((name) => this.mapping.resolveColumn(name).name === 'time');
  }

  /** Returns true if the format is known after `text`. */
  private inspectLine(text: string): boolean {
    const entry = parseLogLine(text);
    if (entry) {
      const isCall = this.isCallRow(entry);
      if (!isCall && isAccessEntry(entry)) this.accessLog = new AccessLogReader(this.rules, this.mapping);
      // Any other object with a `level` may be a start-up message.
      if (isCall || this.accessLog || !entry.has('level')) return true;
    } else this.headerDetector.inspectLine(text, this.inspectedLineCount);
    this.bufferedCharacterCount += text.length;
    return (
      this.headerDetector.hasColumns('time') ||
      ++this.inspectedLineCount === MAX_INSPECTED_LINES ||
      this.bufferedCharacterCount > MAX_LINE_BYTES
    );
  }
}
