// Reloads the rules file. Polling by path detects in-place writes, renames and symbolic link swaps.
import { subtle } from 'node:crypto';
import { runStepsInSlices, type Steps } from '../common/steps';
import { readRulesFile } from './file';
import { getScope } from './history/rule-version';
import { parseRulesInThread } from './parser-thread';
import { deserializeRules, type SerializedRules } from './serialization';
import type { RuleSet } from './types';

const POLL_INTERVAL_MS = 400;

/** The names of the rules that a reload changed. The keys are fields of the reload's log line. */
interface RuleChanges {
  added: string[];
  removed: string[];
  /** Rules whose `per` or `counts` changed, which resets their counters. */
  reset: string[];
}

export interface RulesListener {
  /** If it rejects, the reload fails. */
  onReload(rules: RuleSet, changes: RuleChanges, serialized: SerializedRules): Promise<void>;
  /** Called if a reload fails. The previous rules remain active. */
  onError(error: Error): void;
}

interface RulesWatcher {
  /** Reloads without waiting for a stable file, and notifies the listener even if nothing changed. */
  reloadNow(): void;
  stop(): void;
}

function* diffRuleSets(previousRules: RuleSet, nextRules: RuleSet): Steps<RuleChanges> {
  const previousScopes = new Map<string, string>();
  for (const rule of previousRules.rules) {
    previousScopes.set(rule.name, getScope(rule));
    yield;
  }
  const added: string[] = [];
  const reset: string[] = [];
  for (const rule of nextRules.rules) {
    const previousScope = previousScopes.get(rule.name);
    if (previousScope === undefined) added.push(rule.name);
    else if (previousScope !== getScope(rule)) reset.push(rule.name);
    previousScopes.delete(rule.name);
    yield;
  }
  return { added, removed: [...previousScopes.keys()], reset };
}

function assertSameShardBy(currentRules: RuleSet, nextRules: RuleSet, path: string): void {
  if (nextRules.shardBy === currentRules.shardBy) return;
  const change = `from ${currentRules.shardBy ?? 'none'} to ${nextRules.shardBy ?? 'none'}`;
  throw new Error(
    `${path}: shard_by changed ${change}, which resets the counters of every rule; restart to apply it`,
  );
}

/** Equals `RuleSet.digest`, but is computed off the event loop. */
const computeDigest = async (bytes: Buffer): Promise<string> =>
  Buffer.from(await subtle.digest('SHA-256', new Uint8Array(bytes))).toString('hex');

export function watchRules(
  path: string,
  currentRules: RuleSet,
  listener: RulesListener,
  parseFile = parseRulesInThread,
): RulesWatcher {
  // A version is the digest of the file's content, or the error message if it is unreadable.
  let lastPolledVersion = currentRules.digest;
  let lastReportedVersion = currentRules.digest;
  let isStopped = false;
  let pollQueue = Promise.resolve();

  async function pollFile(isForced: boolean): Promise<void> {
    const content = await readRulesFile(path).catch((error: unknown) => error as Error);
    const version = Buffer.isBuffer(content) ? await computeDigest(content) : content.message;
    // A file that is still being written differs between consecutive polls.
    const isStable = version === lastPolledVersion;
    lastPolledVersion = version;
    if (isStopped || !(isForced || (isStable && version !== lastReportedVersion))) return;

    lastReportedVersion = version;
    if (!Buffer.isBuffer(content)) throw content;
    const serialized = await parseFile(content, path);
    const nextRules = await deserializeRules(serialized);
    assertSameShardBy(currentRules, nextRules, path);
    const changes = await runStepsInSlices(diffRuleSets(currentRules, nextRules));
    await listener.onReload(nextRules, changes, serialized);
    currentRules = nextRules;
  }

  // Polls run sequentially, so that a slow read cannot restore older rules.
  const enqueuePoll = (isForced: boolean) =>
    (pollQueue = pollQueue
      .then(() => pollFile(isForced))
      .catch((error: unknown) => listener.onError(error as Error)));

  const timer = setTimeout(
    () => void enqueuePoll(false).then(() => isStopped || timer.refresh()),
    POLL_INTERVAL_MS,
  ).unref();
  return {
    reloadNow: () => void enqueuePoll(true),
    stop() {
      isStopped = true;
      clearTimeout(timer);
    },
  };
}
