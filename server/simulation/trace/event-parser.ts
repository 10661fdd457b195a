// Converts a CSV or JSON row into a TraceEvent.
import { z } from 'zod';
import type { Call } from '../../../proto/typescript/messages';
import { isObject } from '../../../proto/typescript/validation';
import { LIMIT_UNITS } from '../../limiter/descriptor-limit';
import { isCountedAmount } from '../../rules/argument-fields';
import type { RuleSet } from '../../rules/types';
import { quoteString } from '../../common/format';
import type { Column, ColumnResolver } from './column-resolver';
import { formatRenameHint } from './rename-hint';
import type { TimeParser } from './time-parser';
import { TraceError, type RecordedDecision, type Row, type TraceEvent } from './types';
import { parseBoolean, parseString, parseAmount, isBlank } from './value-parsers';

const MAX_IGNORED_NAMES = 20;
const LOG_EVENTS = new Set<unknown>(['joint', 'settle', 'renew', 'undo', 'reset', 'dropped', 'clock_back']);
/**
 * Keys that the decision log adds. On its lines they are never attributes, even if the rules declare them.
 */
const LOG_KEYS = new Set(
  'event parts rules lines allowed reason rule remaining retryAfterMs shadowRefusals degraded replayed applied argumentRules callId refunded traceId'.split(
    ' ',
  ),
);

const membersSchema = z.array(
  z.object({
    fields: z.record(z.string(), z.string()),
    action: z.enum(['charge', 'check', 'refund']),
    cost: z.number().optional(),
    extraValues: z.record(z.string(), z.array(z.string())).optional(),
    limit: z
      .object({ requestsPerUnit: z.number(), unit: z.enum(LIMIT_UNITS), digest: z.string() })
      .optional(),
  }),
);
const resolvedRulesSchema = z
  .array(
    z.object({
      rule: z.string(),
      subjects: z.array(z.record(z.string(), z.string())).min(1).optional(),
      amount: z
        .string()
        .regex(/^\d{1,13}(\.\d+)?$/)
        .optional(),
      override: z.int().optional(),
      problem: z.string().min(1).optional(),
    }),
  )
  .default([]);
const ruleNamesSchema = z.array(z.string());

interface ParsedCells extends Partial<Call> {
  time?: number;
  ref?: string;
  attributes?: Record<string, string>;
  amounts?: Record<string, number>;
}

const parseRecordedDecision = ({ allowed, reason, degraded }: Row['values']): RecordedDecision | undefined =>
  typeof allowed === 'boolean' && typeof reason === 'string' && reason.startsWith('REASON_')
    ? { allowed, degraded: degraded === true, isBlocked: reason === 'REASON_BLOCKED' }
    : undefined;

export class EventParser {
  /** The first MAX_IGNORED_NAMES column names that are neither built in nor declared in the rules. */
  readonly ignoredNames = new Set<string>();

  constructor(
    private readonly rules: RuleSet,
    private readonly columnResolver: ColumnResolver,
    private readonly timeParser: TimeParser,
  ) {}

  parseEvent(row: Row): TraceEvent {
    const { line, values } = row;
    const kind = LOG_EVENTS.has(values.event) ? values.event : 'call';
    const recordedDecision = parseRecordedDecision(values);
    const cells = this.parseCells(row, kind !== 'call' || recordedDecision !== undefined);
    const requireField = <Value>(name: string, value: Value | undefined): Value => {
      if (value === undefined) throw new TraceError(line, `${name} is missing or invalid`);
      return value;
    };
    const timeMs = cells.time;
    if (timeMs === undefined) throw this.createMissingTimeError(row);
    const { caller, tool, cost, attributes, amounts, dryRun, reserve, requestId, ref } = cells;
    const callId = typeof values.callId === 'string' ? values.callId : undefined;
    switch (kind) {
      case 'joint':
        return {
          kind,
          line,
          timeMs,
          members: requireField('parts', membersSchema.safeParse(values.parts).data),
          recordedDecision,
        };
      case 'settle':
        return { kind, line, timeMs, ref: requireField('ref', ref), costs: { cost, amounts } };
      case 'renew':
        return { kind, line, timeMs, ref: requireField('ref', ref) };
      case 'undo':
        return {
          kind,
          line,
          timeMs,
          callId: requireField('callId', callId),
          refunded: values.refunded !== false,
        };
      case 'reset': {
        const rules = requireField('rules', ruleNamesSchema.safeParse(values.rules).data);
        return { kind, line, timeMs, subject: { caller, tool, attributes }, rules };
      }
      case 'dropped':
        return { kind, line, timeMs, lineCount: requireField('lines', z.int().safeParse(values.lines).data) };
      case 'clock_back':
        return { kind, line, timeMs };
      default: {
        const call = {
          caller: caller ?? '',
          tool: tool ?? '',
          cost,
          attributes,
          amounts,
          dryRun,
          reserve,
          requestId,
          arguments: cells.arguments,
          resolvedRules:
            recordedDecision &&
            requireField('argumentRules', resolvedRulesSchema.safeParse(values.argumentRules).data),
        };
        return {
          kind: 'call',
          line,
          timeMs,
          call,
          ref,
          callId: recordedDecision && callId,
          recordedDecision,
        };
      }
    }
  }

  private createMissingTimeError({ line, values }: Row): TraceError {
    const columns = Object.keys(values).map((name) => this.columnResolver.resolveColumn(name));
    const isEmpty = columns.some(({ name }) => name === 'time');
    const ignoredNames = columns.filter(({ group }) => group === 'ignored').map(({ name }) => name);
    return new TraceError(line, `time is missing${isEmpty ? '' : formatRenameHint('time', ignoredNames)}`);
  }

  private parseCells({ line, values }: Row, isDecisionLogLine: boolean): ParsedCells {
    const cells: ParsedCells = {};
    let timeAlias: string | undefined;
    let name = '';
    try {
      for (name in values) {
        if (isBlank(values[name]) || (isDecisionLogLine && LOG_KEYS.has(name))) continue;
        const column = this.columnResolver.resolveColumn(name);
        // Among the aliases, `date` has the lowest priority.
        if (column.group === 'time-alias') timeAlias = timeAlias && /^date$/i.test(name) ? timeAlias : name;
        else this.parseCell(cells, column, values[name]);
      }
      if (timeAlias && cells.time === undefined) cells.time = this.parseTime(values[(name = timeAlias)]);
    } catch (error) {
      const value = values[name] as string | number | boolean | object;
      // Omit array and object values, which may be too deeply nested to stringify.
      const description = typeof value === 'object' ? name : `${name} ${quoteString(String(value))}`;
      throw new TraceError(line, `${description} ${(error as Error).message}`);
    }
    return cells;
  }

  private parseTime(value: unknown): number {
    return this.timeParser.parseTime(typeof value === 'number' ? String(value) : parseString(value).trim());
  }

  private parseCell(cells: ParsedCells, { group, name }: Column, value: unknown): void {
    if (group === 'attributes') setWithoutConflict((cells.attributes ??= {}), name, parseString(value));
    else if (group === 'amounts') setWithoutConflict((cells.amounts ??= {}), name, parseAmount(value));
    else if (group !== 'builtin') this.recordIgnoredName(name);
    else if (name === 'attributes' || name === 'amounts') this.parseMapCell(cells, name, value);
    // The limiter validates the arguments, and its errors quote no value.
    else if (name === 'arguments') cells.arguments = value as Call['arguments'];
    else if (name === 'time') setWithoutConflict(cells, name, this.parseTime(value));
    else if (name === 'cost') setWithoutConflict(cells, name, parseAmount(value));
    else if (name === 'dryRun' || name === 'reserve') setWithoutConflict(cells, name, parseBoolean(value));
    else setWithoutConflict(cells, name, parseString(value));
  }

  /** Unlike column names, the keys of an `attributes` or `amounts` map must match exactly, as in a call. */
  private parseMapCell(cells: ParsedCells, group: 'attributes' | 'amounts', value: unknown): void {
    const map: unknown = typeof value === 'string' ? JSON.parse(value) : value;
    if (!isObject(map)) throw new Error('must be a JSON object');
    for (const name in map) {
      const isUsed =
        group === 'amounts'
          ? isCountedAmount(this.rules, name)
          : this.rules.attributes.has(name) || this.rules.argumentFields.has(name);
      if (!isUsed) this.recordIgnoredName(`${group}.${name}`);
      else if (!isBlank(map[name])) this.parseCell(cells, { group, name }, map[name]);
    }
  }

  private recordIgnoredName(name: string): void {
    if (this.ignoredNames.size < MAX_IGNORED_NAMES) this.ignoredNames.add(name);
  }
}

function setWithoutConflict<Target, Key extends keyof Target>(
  target: Target,
  key: Key,
  value: Target[Key],
): void {
  if (target[key] !== undefined && target[key] !== value) {
    throw new Error(`conflicts with another column that sets ${String(key)}`);
  }
  target[key] = value;
}
