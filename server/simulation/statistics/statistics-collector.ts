// Aggregates the decisions of all replays into a Simulation.
import type { Decision } from '../../../proto/typescript/messages';
import { getDecidingFields, planGroup } from '../../limiter/call-group';
import { isConcurrencyQuota, type PlannedCheck } from '../../limiter/check';
import { planDecision, type DecisionPlan } from '../../limiter/plan';
import type { Fields, Rule, RuleSet } from '../../rules/types';
import { ReplayWarnings } from '../replay/replay-warnings';
import { isSkippedEvent } from '../replay/steps';
import { COMPARED_ALGORITHMS } from '../rule-conversion';
import type { TraceEvent } from '../trace/types';
import type { Comparison, DecisionListener, ReplayedCall, Simulation } from '../types';
import { DecisionCounters } from './decision-counters';
import { PeakTracker } from './peak-tracker';

interface ReplayStatistics {
  readonly counters: DecisionCounters;
  /** Tracks requested usage in the baseline replay, and allowed usage in the compared replays. */
  readonly peakTracker: PeakTracker;
}

export class StatisticsCollector {
  /** The baseline replay (the configured rules), then one for each compared rule set. */
  private readonly statistics: readonly ReplayStatistics[];
  private readonly warnings = new ReplayWarnings();
  private firstCallMs = Infinity;
  private lastCallMs = -Infinity;

  constructor(
    private readonly rules: RuleSet,
    comparedRuleSets: readonly RuleSet[],
    private readonly onDecision: DecisionListener,
  ) {
    this.statistics = [rules, ...comparedRuleSets].map((ruleSet) => ({
      counters: new DecisionCounters(),
      peakTracker: new PeakTracker(ruleSet),
    }));
  }

  /** Returns the promise from `onDecision`, if any. */
  recordEvent(event: TraceEvent, decisions: Decision[], plan?: DecisionPlan): Promise<unknown> | undefined {
    const { statistics, warnings } = this;
    if (isSkippedEvent(event)) warnings.countSkippedCall(event as TraceEvent<'call' | 'joint'>);
    else if (event.kind === 'call') return this.recordCall(event, decisions, plan);
    else if (event.kind === 'joint') return this.recordGroup(event, decisions);
    else if (event.kind === 'dropped') warnings.droppedLineCount += event.lineCount;
    else if (event.kind === 'reset') warnings.countReset(event, this.rules);
    else if (event.kind === 'settle') {
      for (const { peakTracker } of statistics) peakTracker.recordSettlement(event);
    } else if (event.kind === 'renew') {
      for (const { peakTracker } of statistics) peakTracker.recordRenewal(event);
    }
    return undefined;
  }

  buildSimulation(traceWarnings: string[]): Simulation {
    const baseline = this.statistics[0]!;
    const comparedStatistics = this.statistics.slice(1);
    const buildRuleComparisons = (rule: Rule): Comparison[] =>
      comparedStatistics.map(({ counters, peakTracker }, i) => ({
        algorithm: COMPARED_ALGORITHMS[i]!,
        counters: counters.getRuleCounters(rule),
        peakAllowedUsage: peakTracker.computePeakUsage(rule).max,
      }));
    return {
      firstCallMs: this.firstCallMs,
      lastCallMs: this.lastCallMs,
      total: baseline.counters.total,
      comparisons: comparedStatistics.map(({ counters }, i) => ({
        algorithm: COMPARED_ALGORITHMS[i]!,
        counters: counters.total,
      })),
      rules: this.rules.rules.map((rule) => ({
        rule,
        counters: baseline.counters.getRuleCounters(rule),
        peakUsage: baseline.peakTracker.computePeakUsage(rule),
        comparisons: isConcurrencyQuota(rule.quota) ? [] : buildRuleComparisons(rule),
      })),
      warnings: [...traceWarnings, ...this.warnings.formatMessages()],
    };
  }

  private recordCall(
    event: TraceEvent<'call'>,
    decisions: Decision[],
    plan = planDecision(this.rules, event.call, event.timeMs, false).response!,
  ): Promise<unknown> | undefined {
    const { call, omittedFields } = event;
    const caller = omittedFields?.includes('caller') ? undefined : call.caller;
    const tool = omittedFields?.includes('tool') ? undefined : call.tool;
    const replayedCall = { event, caller, tool, decisions };
    this.updateStatistics(replayedCall, caller === undefined ? {} : plan.fields, plan, event.ref);
    return this.onDecision(replayedCall);
  }

  private recordGroup(event: TraceEvent<'joint'>, decisions: Decision[]): Promise<unknown> | undefined {
    const group = planGroup(this.rules, event.members, event.timeMs).response!;
    const fields = getDecidingFields(group, decisions[0]!);
    const { caller, tool } = fields;
    const replayedCall = { event, caller, tool, decisions };
    this.updateStatistics(replayedCall, fields, group.plan, undefined);
    return this.onDecision(replayedCall);
  }

  private updateStatistics(
    { event, decisions }: ReplayedCall,
    fields: Fields,
    { checks, isDryRun }: DecisionPlan,
    ref: string | undefined,
  ): void {
    const { timeMs } = event;
    const { warnings } = this;
    const { caller } = this.rules.getSubjectFields(fields);
    const baselineDecision = decisions[0]!;
    this.firstCallMs = Math.min(this.firstCallMs, timeMs);
    this.lastCallMs = Math.max(this.lastCallMs, timeMs);
    warnings.compareWithRecorded(event, baselineDecision);
    if (isDryRun || baselineDecision.replayed) warnings.unchargedCallCount++;
    else if (baselineDecision.reason === 'REASON_NO_RULE') warnings.unmatchedCallCount++;
    else if (baselineDecision.allowed && !ref && checks.some(isConcurrencyCheck)) {
      warnings.unsettledCallCount++;
    }

    this.statistics.forEach(({ counters, peakTracker }, i) => {
      const decision = decisions[i]!;
      if (isDryRun || decision.replayed) return;
      const isBaseline = i === 0;
      // Comparisons do not list callers, so only the baseline counts refusals per caller.
      counters.recordDecision(timeMs, isBaseline ? caller : undefined, decision);
      const trackedChecks = isBaseline
        ? selectRequestedChecks(checks, decision, ref)
        : selectAllowedChecks(checks, decision);
      peakTracker.recordCall(trackedChecks, timeMs, ref);
    });
  }
}

const isConcurrencyCheck = ({ quota }: PlannedCheck): boolean => isConcurrencyQuota(quota);

/** Omits the concurrency checks of a refused call without a `ref`: how long it would have run is unknown. */
function selectRequestedChecks(checks: readonly PlannedCheck[], { allowed }: Decision, ref?: string) {
  return allowed || ref ? checks : checks.filter((check) => !isConcurrencyCheck(check));
}

function selectAllowedChecks(checks: readonly PlannedCheck[], { allowed, rules }: Decision) {
  if (!allowed) return [];
  // A rule with an array argument has several checks, but one status.
  const getStatus = ({ rule }: PlannedCheck, index: number) =>
    rules.length === checks.length ? rules[index] : rules.find(({ name }) => name === rule.name);
  return checks.filter((check, index) => getStatus(check, index)!.allowed);
}
