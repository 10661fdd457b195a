import { Readable } from 'node:stream';
import { runSimulation } from '../../server/simulation/simulation';
import { Trace } from '../../server/simulation/trace/trace';
import { parseTestRules, START_MS } from './virtual';

const formatJsonLines = (rows) => rows.map((row) => `${JSON.stringify(row)}\n`).join('');

/** Builds a trace row at `seconds` after START_MS. */
export const buildTraceRow = (seconds, extraFields = {}) => ({
  time: START_MS + seconds * 1000,
  caller: 'a',
  tool: 't',
  ...extraFields,
});

/** `trace` is a string or an array of rows. The returned `decisions` are those of the unconverted `rules`. */
export async function simulateTrace(rules, trace, options = {}) {
  const parsedRules = parseTestRules(rules);
  const input = Readable.from([Buffer.from(typeof trace === 'string' ? trace : formatJsonLines(trace))]);
  const decisions = [];
  const onDecision = ({ event, decisions: [decision] }) =>
    void decisions.push({ line: event.line, ...decision });
  return {
    decisions,
    ...(await runSimulation(parsedRules, new Trace(input, parsedRules, options), { onDecision, ...options })),
  };
}
