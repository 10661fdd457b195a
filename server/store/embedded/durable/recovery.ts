// Creates, verifies and recovers the files of a namespace. A corrupt file can crash the process that reads it, so
// this runs only in the checkpointer.
import { existsSync, mkdirSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { uptime } from 'node:os';
import { join } from 'node:path';
import { Checkpoint, getCheckpointPath } from './checkpoint';
import { DatabaseFile, openFileMutex } from './database-file';
import { getJournalPath, Journal } from './journal';
import { FILE_MODE } from './lmdb';

const DIRECTORY_MODE = 0o700;
const MIN_FREE_BYTES = 64 * 1024;

export interface RecoveryOptions {
  directory: string;
  /** False once the store has been open, so that deleting its files does not reset a running server's usage. */
  mayCreate: boolean;
  /** Set after the journal has failed verification. It has no effect unless the machine has restarted since. */
  shouldDiscardJournal?: boolean;
}

interface RecoveryObserver {
  /** `path` is the file that the following steps read, until the next call. */
  onRead(path: string): void;
  onWarning(message: string): void;
}

/** If true, the journal may be inconsistent, because its last writes may not have reached the disk. */
export function isJournalFromEarlierBoot(directory: string): boolean {
  const stats = statSync(getJournalPath(directory), { throwIfNoEntry: false });
  return stats !== undefined && stats.mtimeMs < Date.now() - uptime() * 1000;
}

/** LMDB maps a sparse lock file, so on a full disk it would crash instead of returning an error. */
function checkWritable(directory: string): void {
  const path = join(directory, 'write-check');
  try {
    writeFileSync(path, Buffer.alloc(MIN_FREE_BYTES), { mode: FILE_MODE });
  } finally {
    rmSync(path, { force: true });
  }
}

export function recoverFiles(
  { directory, mayCreate, shouldDiscardJournal }: RecoveryOptions,
  observer: RecoveryObserver,
): { checkpoint: Checkpoint; journal: Journal } {
  const checkpointPath = getCheckpointPath(directory);
  const journalPath = getJournalPath(directory);
  if (mayCreate) mkdirSync(directory, { recursive: true, mode: DIRECTORY_MODE });
  checkWritable(directory);
  const [checkpointMutex, journalMutex] = [checkpointPath, journalPath].map((path) => {
    observer.onRead(`${path}.mutex`);
    return openFileMutex(path);
  });

  function recoverJournal(checkpoint: Checkpoint, sequence: number): Journal {
    const isFromEarlierBoot = isJournalFromEarlierBoot(directory);
    if (isFromEarlierBoot && shouldDiscardJournal) {
      observer.onWarning(`${journalPath} was not completely written when the machine stopped`);
    } else if (existsSync(journalPath)) {
      observer.onRead(journalPath);
      const journal = new Journal(directory);
      journal.verifyFile(sequence);
      if (!isFromEarlierBoot) {
        journal.file.verifyCommit();
        return journal;
      }
      // Its entries are valid, but LMDB's free list cannot be verified, so the file is replaced.
      observer.onRead(checkpointPath);
      sequence = checkpoint.applyJournal(journal);
      journal.file.close();
    } else if (sequence > 0) {
      observer.onWarning(`${journalPath} is missing`);
    }
    DatabaseFile.create(journalPath, sequence);
    return new Journal(directory);
  }

  // Every process takes the checkpoint's mutex before the journal's.
  return checkpointMutex!.runExclusive(() => {
    observer.onRead(checkpointPath);
    if (!existsSync(checkpointPath)) {
      if (!mayCreate || existsSync(journalPath)) throw new Error(`${checkpointPath} is missing`);
      DatabaseFile.create(checkpointPath, 0);
    }
    const checkpoint = new Checkpoint(directory);
    const sequence = checkpoint.file.runTransaction(() => {
      checkpoint.file.verifyEntries();
      return checkpoint.file.readSequence();
    });
    checkpoint.file.verifyCommit();
    const journal = journalMutex!.runExclusive(() => recoverJournal(checkpoint, sequence));
    observer.onRead(checkpointPath);
    checkpoint.applyJournal(journal);
    return { checkpoint, journal };
  });
}
