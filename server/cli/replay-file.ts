// Replays a trace for `simulate`, and prints its progress and, with `json`, each decision.
import { once } from 'node:events';
import { escapeControlCharacters, formatCount } from '../common/format';
import type { RuleSet } from '../rules/types';
import { formatJsonLine } from '../simulation/report/json-line';
import { runSimulation } from '../simulation/simulation';
import { Trace, type TraceOptions } from '../simulation/trace/trace';
import { TraceError } from '../simulation/trace/types';
import type { ReplayedCall, Simulation } from '../simulation/types';
import { CLEAR_LINE } from './progress-bar';
import type { TraceSource } from './trace-source';

export interface ReplayOptions extends TraceOptions {
  json?: boolean;
  compare?: boolean;
}

const PROGRESS_INTERVAL_CALLS = 5000;
const OUTPUT_CHUNK_LENGTH = 64 * 1024;

/** Buffers writes to standard output. Under backpressure, `write` and `flush` return a promise to await. */
function createStdoutWriter() {
  let buffer = '';
  process.stdout.on('error', (error: NodeJS.ErrnoException) => {
    // The reader closed the pipe, as `head` does.
    if (error.code === 'EPIPE') process.exit();
  });
  function flushOutput(): Promise<unknown> | undefined {
    const canWriteMore = process.stdout.write(buffer);
    buffer = '';
    return canWriteMore ? undefined : once(process.stdout, 'drain');
  }
  return {
    flush: flushOutput,
    write: (chunk: string) => ((buffer += chunk).length >= OUTPUT_CHUNK_LENGTH ? flushOutput() : undefined),
  };
}

export async function replayFile(
  rules: RuleSet,
  source: TraceSource,
  options: ReplayOptions,
): Promise<Simulation> {
  const { path: tracePath } = source;
  const traceFile = source.openInput();
  const output = options.json ? createStdoutWriter() : undefined;
  const shouldShowProgress = process.stderr.isTTY && !(options.json && process.stdout.isTTY);
  let callCount = 0;
  function onProgress(): void {
    if (++callCount % PROGRESS_INTERVAL_CALLS === 0 && shouldShowProgress) {
      process.stderr.write(
        `${CLEAR_LINE}${formatCount(callCount)} calls replayed${traceFile.formatProgress()}`,
      );
    }
  }
  const onDecision = output && ((replayedCall: ReplayedCall) => output.write(formatJsonLine(replayedCall)));

  try {
    const trace = new Trace(traceFile.input, rules, options);
    const simulation = await runSimulation(rules, trace, {
      shouldCompare: options.compare,
      onDecision,
      onProgress,
    });
    if (callCount === 0)
      throw new Error([`${tracePath} has no calls to replay.`, ...simulation.warnings].join(' '));
    return simulation;
  } catch (cause) {
    if (!(cause instanceof TraceError)) throw cause;
    throw new Error(escapeControlCharacters(`${tracePath}:${cause.line}: ${cause.message}`), { cause });
  } finally {
    if (shouldShowProgress && callCount >= PROGRESS_INTERVAL_CALLS) process.stderr.write(CLEAR_LINE);
    await output?.flush();
  }
}
