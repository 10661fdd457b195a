import type { RuleSet } from '../../rules/types';
import { formatList, formatQuantity, quoteString } from '../../common/format';
import { planDecision } from '../../limiter/plan';
import type { AccessLogReader } from './access-log/access-log-reader';
import { ColumnMapping, type ColumnOption } from './column-mapping';
import { ColumnResolver } from './column-resolver';
import { ColumnValidator } from './column-validator';
import { EventParser } from './event-parser';
import { ReorderBuffer } from './reorder-buffer';
import { TimeParser, type TimeOptions } from './time-parser';
import { TraceReader } from './trace-reader';
import { TraceError, type Row, type TraceEvent } from './types';

/** A long request is logged far from its start time. More late lines mean files that were joined out of order. */
const MAX_LATE_LINE_SHARE = 0.01;

export interface TraceOptions extends TimeOptions {
  column?: readonly ColumnOption[];
}

/**
 * Reads JSON Lines, CSV or an access log. Iteration yields arrays of events in time order, or throws a TraceError.
 */
export class Trace {
  private readonly mapping: ColumnMapping;
  private readonly reader: TraceReader;
  private readonly timeParser: TimeParser;
  private readonly eventParser: EventParser;
  private readonly columnValidator: ColumnValidator;
  private readonly reorderBuffer = new ReorderBuffer();
  private firstRowLine: number | undefined;

  constructor(
    private readonly input: AsyncIterable<Buffer>,
    private readonly rules: RuleSet,
    options: TraceOptions = {},
  ) {
    const columnResolver = new ColumnResolver(rules);
    this.mapping = new ColumnMapping(options.column ?? [], columnResolver);
    this.reader = new TraceReader(rules, this.mapping);
    this.timeParser = new TimeParser(options);
    this.eventParser = new EventParser(rules, columnResolver, this.timeParser);
    this.columnValidator = new ColumnValidator(rules, {
      getHeader: () => this.reader.header,
      getIgnoredNames: () => this.eventParser.ignoredNames,
    });
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<TraceEvent[], void> {
    try {
      for await (const rows of this.reader.readRows(this.input)) yield* this.parseRows(rows);
    } catch (error) {
      throw error instanceof TraceError ? this.addColumnHint(error) : error;
    }
    if (this.firstRowLine !== undefined) {
      const message = this.mapping.formatUnseenColumn() ?? this.timeParser.getDateOnlyError();
      if (message) throw new TraceError(this.firstRowLine, message);
    }
    this.columnValidator.finishInput();
    yield this.reorderBuffer.flushEvents();
  }

  /** Returns the assumptions made and the columns ignored so far. */
  getWarnings(): string[] {
    const ignoredNames = [...this.eventParser.ignoredNames].map(quoteString);
    const { outOfOrderRowCount } = this.reorderBuffer;
    return [
      ...(this.reader.accessLog?.getWarnings() ?? []),
      ignoredNames.length > 0 &&
        `Ignored columns that the rules do not declare: ${formatList(ignoredNames, 'and')}.`,
      ...(this.firstRowLine ? this.columnValidator.getWarnings() : []),
      this.timeParser.hasAssumedUtc &&
        'Timestamps without an offset were parsed as UTC; set --timezone to change this.',
      outOfOrderRowCount > 0 &&
        `The trace was sorted by time: ${formatQuantity(outOfOrderRowCount, 'row')} out of order.`,
    ].filter((warning) => warning !== false);
  }

  private *parseRows(rows: Iterable<Row>): Generator<TraceEvent[], void> {
    for (const row of rows) {
      this.firstRowLine ??= row.line;
      const { accessLog } = this.reader;
      const event = accessLog ? this.parseRequest(row, accessLog) : this.parseEvent(row);
      const sortedEvents = event && this.reorderBuffer.addEvent(event, row.characterCount);
      if (sortedEvents) yield sortedEvents;
    }
  }

  private parseEvent(row: Row): TraceEvent {
    return this.columnValidator.validateEvent(this.eventParser.parseEvent(row));
  }

  /** Returns undefined for a request that is skipped. */
  private parseRequest(row: Row, accessLog: AccessLogReader): TraceEvent | undefined {
    this.timeParser.shouldInferEpochUnit = true;
    try {
      const event = this.parseEvent(row) as TraceEvent<'call'>;
      const { error } = planDecision(this.rules, event.call, event.timeMs, true);
      if (error) throw new TraceError(row.line, error.message);
      if (!this.reorderBuffer.isTooLate(event)) return event;
      return accessLog.recordSkippedLine('late', row.line) > row.line * MAX_LATE_LINE_SHARE
        ? event
        : undefined;
    } catch (error) {
      if (!(error instanceof TraceError)) throw error;
      accessLog.recordSkippedLine('invalid', row.line, error.message);
      return undefined;
    }
  }

  private addColumnHint({ line, message }: TraceError): TraceError {
    // Until a row is mapped, the error for a CSV header says which column is missing.
    const unseenColumn = this.firstRowLine === undefined ? undefined : this.mapping.formatUnseenColumn();
    if (unseenColumn) return new TraceError(line, `${unseenColumn}; ${message}`);
    if (message.startsWith('no header found'))
      return new TraceError(line, `${message}, or a combined access log`);
    return new TraceError(line, message.replace(/, rename it$/, '$& or set --column'));
  }
}
