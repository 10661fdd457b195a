// Replays a trace under the configured rules and, optionally, under each of COMPARED_ALGORITHMS.
import type { RuleSet } from '../rules/types';
import { EngineThread } from '../store/embedded/engine-thread';
import { ReplayPipeline } from './replay/pipeline';
import { Replay } from './replay/replay';
import { TraceStore } from './replay/trace-store';
import { COMPARED_ALGORITHMS, convertRuleSet, makeAmountsOptional, removeAlerts } from './rule-conversion';
import { StatisticsCollector } from './statistics/statistics-collector';
import type { Trace } from './trace/trace';
import type { DecisionListener, Simulation } from './types';

/** Keeps the embedded store well below the 2 GiB that it can address. */
const DEFAULT_MAX_KEYS = 4_000_000;

interface SimulationOptions {
  shouldCompare?: boolean;
  maxKeys?: number;
  /** Without it, only calls that may be refused reach the store, which is several times faster. */
  onDecision?: DecisionListener;
  /** Called once per replayed call. */
  onProgress?: () => void;
}

/** Throws a TraceError for a row that cannot be parsed or decided. */
export async function runSimulation(
  configuredRules: RuleSet,
  trace: Trace,
  { shouldCompare, maxKeys = DEFAULT_MAX_KEYS, onDecision, onProgress }: SimulationOptions = {},
): Promise<Simulation> {
  // `AmountValidator` rejects each omitted amount that must not count as 0.
  const rules = removeAlerts(makeAmountsOptional(configuredRules));
  const comparedRuleSets = shouldCompare
    ? COMPARED_ALGORITHMS.map((algorithm) => convertRuleSet(algorithm, rules))
    : [];
  const thread = new EngineThread(maxKeys, 1 + comparedRuleSets.length);
  try {
    const replays = [rules, ...comparedRuleSets].map(
      (ruleSet, i) => new Replay(ruleSet, new TraceStore(thread, i)),
    );
    const collector = new StatisticsCollector(rules, comparedRuleSets, (replayedCall) => {
      onProgress?.();
      return onDecision?.(replayedCall);
    });
    await new ReplayPipeline(
      replays,
      collector.recordEvent.bind(collector),
      onDecision !== undefined,
    ).replayTrace(trace);
    return collector.buildSimulation(trace.getWarnings());
  } finally {
    thread.close();
  }
}
