// Checks that a trace has the columns that its rules depend on. A rule that counts a missing column would
// otherwise report 0 refusals.
import type { Call } from '../../../proto/typescript/messages';
import type { ReplayableCall } from '../../limiter/arguments/resolve-arguments';
import { extractFields } from '../../limiter/check';
import { planDecision } from '../../limiter/plan';
import type { Rule, RuleSet } from '../../rules/types';
import { makeAmountsOptional } from '../rule-conversion';
import { AmountValidator } from './amount-validator';
import {
  deduplicateUses,
  getCountingUses,
  getMatchUses,
  getOverrideUses,
  type ColumnUse,
} from './column-uses';
import type { Header } from './csv-header';
import { findSimilarName, formatRenameHint } from './rename-hint';
import { TraceError, type TraceEvent } from './types';

const IDENTITY_FIELDS = ['caller', 'tool'] as const;
type IdentityField = (typeof IDENTITY_FIELDS)[number];

interface TraceColumns {
  getHeader(): Header | undefined;
  getIgnoredNames(): Iterable<string>;
}

/** The first call that a rule could not count, because no row so far had a value for a column. */
interface UncountedCall {
  readonly use: ColumnUse;
  readonly line: number;
  readonly isFromDecisionLog: boolean;
  /** True if the rule charged a `default_amount` above 0 instead. */
  readonly hasDefaultAmount: boolean;
}

export class ColumnValidator {
  private readonly amountValidator: AmountValidator;
  private readonly decisionLogRules: RuleSet;
  private readonly matchUses: readonly ColumnUse[];
  private readonly usesByRule: ReadonlyMap<Rule, { counting: ColumnUse[]; overrides: ColumnUse[] }>;
  /** The fields and amounts that a rule depends on, and that have had no value so far. */
  private readonly unseenNames: Set<string>;
  private readonly seenNames = new Set<string>();
  private readonly uncountedCallsByName = new Map<string, UncountedCall>();
  /** The first override use of each field, among the rules that have matched a call. */
  private readonly overrideUsesByName = new Map<string, ColumnUse>();

  constructor(
    private readonly rules: RuleSet,
    private readonly columns: TraceColumns,
  ) {
    this.amountValidator = new AmountValidator(rules);
    this.decisionLogRules = makeAmountsOptional(rules);
    this.matchUses = deduplicateUses(rules.rules.flatMap(getMatchUses));
    this.usesByRule = new Map(
      rules.rules.map((rule) => [
        rule,
        { counting: getCountingUses(rule), overrides: getOverrideUses(rule) },
      ]),
    );
    const ruleUses = [...this.usesByRule.values()].flatMap(({ counting, overrides }) => [
      ...counting,
      ...overrides,
    ]);
    this.unseenNames = new Set([...this.matchUses, ...ruleUses].map(([name]) => name));
  }

  /** Returns `event`, with a placeholder for an omitted `caller` or `tool` that no rule depends on. */
  validateEvent(event: TraceEvent): TraceEvent {
    if (this.unseenNames.size > 0) this.recordValues(event);
    const isComplete = event.kind !== 'call' || (event.call.caller && event.call.tool);
    const completeEvent = isComplete ? event : this.addPlaceholders(event);
    if (completeEvent.kind === 'call' && this.unseenNames.size > 0)
      this.validateCountedColumns(completeEvent);
    this.amountValidator.validateEvent(completeEvent);
    return completeEvent;
  }

  /**
   * Throws if a rule matched a call but no row had a column that it counts. A decision log gets a warning
   * instead, because it records the calls as the server received them.
   */
  finishInput(): void {
    for (const [name, { use, line, isFromDecisionLog, hasDefaultAmount }] of this.uncountedCallsByName) {
      if (isFromDecisionLog || (hasDefaultAmount && !findSimilarName(name, this.getIgnoredNames()))) continue;
      throw new TraceError(line, this.formatUnseenColumn(use));
    }
  }

  getWarnings(): string[] {
    const uses = [
      ...[...this.uncountedCallsByName.values()].map(({ use }) => use),
      ...this.matchUses,
      ...this.overrideUsesByName.values(),
    ].filter(([name]) => this.unseenNames.has(name));
    const columnWarnings = deduplicateUses(uses).map((use) => {
      const message = this.formatUnseenColumn(use);
      return message[0]!.toUpperCase() + message.slice(1) + (message.endsWith('?') ? '' : '.');
    });
    const isReported = (amountName: string) => uses.some(([name]) => name === amountName);
    return [...columnWarnings, ...this.amountValidator.getWarnings(isReported)];
  }

  private recordValues(event: TraceEvent): void {
    const recordNames = (values: object = {}) => {
      for (const [name, value] of Object.entries(values)) {
        if (value === '' || !this.unseenNames.delete(name)) continue;
        this.seenNames.add(name);
        this.uncountedCallsByName.delete(name);
      }
    };
    if (event.kind === 'call') {
      const { caller, tool, attributes, amounts } = event.call;
      recordNames({ caller, tool, ...attributes, ...amounts });
      for (const name of this.listArgumentFields(event.call)) recordNames({ [name]: true });
    } else if (event.kind === 'settle') recordNames(event.costs.amounts);
    else if (event.kind === 'joint') for (const { fields } of event.members) recordNames(fields);
  }

  /** The argument fields that `call` has a source for. */
  private listArgumentFields({
    arguments: toolArguments,
    resolvedRules = [],
  }: ReplayableCall): Iterable<string> {
    if (toolArguments !== undefined) return this.rules.argumentFields;
    return resolvedRules.flatMap(
      ({ rule }) => this.rules.rules.find(({ name }) => name === rule)?.argumentUse?.fields ?? [],
    );
  }

  private findMatchingRules({ caller, tool, attributes }: Call): readonly Rule[] {
    return this.rules.findMatchingRules(extractFields(this.rules, caller, tool, attributes));
  }

  private addPlaceholders(event: TraceEvent<'call'>): TraceEvent<'call'> {
    const { call, line } = event;
    const omittedFields = IDENTITY_FIELDS.filter((name) => !call[name]);
    // Distinct callers avoid the per-caller bounds on stored state. Request IDs are scoped to a caller.
    const completeCall = {
      ...call,
      caller: call.caller || (call.requestId ?? String(line)),
      tool: call.tool || '-',
    };
    for (const name of omittedFields) {
      const use = this.findIdentityUse(name, completeCall);
      if (!use) continue;
      // Only this row lacks the value, which the limiter reports.
      if (this.hasColumn(name)) return event;
      throw this.createMissingColumnError(use, line);
    }
    // On Node 20, a spread that adds a key is twenty times slower.
    return Object.assign({}, event, { call: completeCall, omittedFields });
  }

  private findIdentityUse(name: IdentityField, call: Call): ColumnUse | undefined {
    const matchingRules = this.findMatchingRules(call);
    const ruleUses = matchingRules.flatMap((rule) => Object.values(this.usesByRule.get(rule)!).flat());
    const use = [...this.matchUses, ...ruleUses].find(([usedName]) => usedName === name);
    if (use || name !== 'tool' || call.cost !== undefined) return use;
    const needsToolCost =
      this.rules.costs.some(({ pattern }) => pattern !== '*') &&
      matchingRules.some(({ counts }) => counts === 'cost');
    return needsToolCost ? [name, '"costs" sets the cost by tool'] : undefined;
  }

  private validateCountedColumns(event: TraceEvent<'call'>): void {
    const { call, line, recordedDecision } = event;
    for (const rule of this.findMatchingRules(call)) {
      const { counting, overrides } = this.usesByRule.get(rule)!;
      for (const use of overrides)
        if (!this.overrideUsesByName.has(use[0])) this.overrideUsesByName.set(use[0], use);
      for (const use of counting) {
        const [name] = use;
        if (!this.unseenNames.has(name) || (call.dryRun && name === rule.counts)) continue;
        const hasDefaultAmount = name === rule.counts && (rule.defaultAmount ?? 0) > 0;
        if (!hasDefaultAmount && !this.hasColumn(name) && !this.canAppearLater(name, event))
          throw this.createMissingColumnError(use, line);
        const earlierCall = this.uncountedCallsByName.get(name);
        if (earlierCall && (hasDefaultAmount || !earlierCall.hasDefaultAmount)) continue;
        const isFromDecisionLog = recordedDecision !== undefined;
        this.uncountedCallsByName.set(name, { use, line, isFromDecisionLog, hasDefaultAmount });
      }
    }
  }

  /** False if the CSV header rules out `name`, or if the replay would stop at `call` without it. */
  private canAppearLater(name: string, { call, timeMs, recordedDecision }: TraceEvent<'call'>): boolean {
    if (this.rules.argumentFields.has(name) && !recordedDecision)
      return this.columns.getHeader()?.resolvedNames.has('arguments') ?? true;
    const mapColumnName = this.rules.amounts.has(name) ? 'amounts' : 'attributes';
    if (this.columns.getHeader()?.resolvedNames.has(mapColumnName) === false) return false;
    return !planDecision(recordedDecision ? this.decisionLogRules : this.rules, call, timeMs, false).error;
  }

  private hasColumn(name: string): boolean {
    return this.columns.getHeader()?.resolvedNames.has(name) === true || this.seenNames.has(name);
  }

  private createMissingColumnError([name, description]: ColumnUse, line: number): TraceError {
    const header = this.columns.getHeader();
    const cause = header ? `the header has no ${name} column` : `this line has no value for ${name}`;
    return new TraceError(header?.line ?? line, `${cause}, but ${description}${this.formatHint(name)}`);
  }

  private formatUnseenColumn([name, description]: ColumnUse): string {
    return `no row has a value for ${name}, but ${description}${this.hasColumn(name) ? '' : this.formatHint(name)}`;
  }

  private formatHint(name: string): string {
    if (this.rules.argumentFields.has(name))
      return '; a trace needs an arguments column of JSON objects, and a decision log a rule of that name';
    return formatRenameHint(name, this.getIgnoredNames());
  }

  private getIgnoredNames(): string[] {
    const { columns } = this;
    return [...new Set([...(columns.getHeader()?.ignoredNames ?? []), ...columns.getIgnoredNames()])];
  }
}
