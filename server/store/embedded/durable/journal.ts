// The changes of recent script calls, by sequence number. Commits are not synced: they survive a process
// crash, but not a power loss. The header has the sequence number of the last trimmed entry.
import { join } from 'node:path';
import { CorruptFileError, DatabaseFile, SEQUENCE_BYTES } from './database-file';

/** Bounds the time for which a background transaction blocks script calls. */
const MAX_ENTRIES_PER_TRANSACTION = 256;

export const getJournalPath = (directory: string): string => join(directory, 'journal.mdb');

function encodeKey(sequence: number): Buffer {
  const key = Buffer.allocUnsafe(SEQUENCE_BYTES);
  key.writeUIntBE(sequence, 0, SEQUENCE_BYTES);
  return key;
}

export class Journal {
  readonly file: DatabaseFile;

  constructor(directory: string) {
    this.file = DatabaseFile.open(getJournalPath(directory), false);
  }

  /** Within a transaction. Returns the entries after `sequence`, or undefined if the first one is trimmed. */
  readEntries(sequence: number, maxCount = Infinity): Buffer[] | undefined {
    const entries: Buffer[] = [];
    while (entries.length < maxCount) {
      const entry = this.file.getEntry(encodeKey(sequence + entries.length + 1));
      if (!entry) break;
      entries.push(entry);
    }
    // The header is checked last, because decoding it is slower than a lookup.
    const isComplete =
      entries.length > 0 || this.file.hasEntry(encodeKey(sequence)) || this.file.readSequence() <= sequence;
    return isComplete ? entries : undefined;
  }

  /** Within a transaction. */
  appendEntry(sequence: number, changes: Buffer): void {
    this.file.putEntry(encodeKey(sequence), changes);
  }

  /** The caller holds the checkpoint's mutex, so no entry after `checkpointSequence` can be trimmed. */
  readEntriesAfterCheckpoint(checkpointSequence: number): Buffer[] {
    const entries: Buffer[] = [];
    for (;;) {
      const sequence = checkpointSequence + entries.length;
      const chunk = this.file.runTransaction(() => this.readEntries(sequence, MAX_ENTRIES_PER_TRANSACTION));
      if (!chunk) throw new CorruptFileError(this.file.path, `entry ${sequence + 1} is missing`);
      entries.push(...chunk);
      if (chunk.length < MAX_ENTRIES_PER_TRANSACTION) return entries;
    }
  }

  /** Deletes the entries up to and including `lastSequence`, which must be in the checkpoint. */
  trimEntries(lastSequence: number): void {
    const trimChunk = (): boolean => {
      const startSequence = this.file.readSequence();
      const endSequence = Math.min(lastSequence, startSequence + MAX_ENTRIES_PER_TRANSACTION);
      for (let sequence = startSequence + 1; sequence <= endSequence; sequence++) {
        this.file.deleteEntry(encodeKey(sequence));
      }
      if (endSequence > startSequence) this.file.writeSequence(endSequence);
      return endSequence < lastSequence;
    };
    while (this.file.runTransaction(trimChunk));
  }

  /** Also verifies that the entries are consecutive, and that they continue the checkpoint. */
  verifyFile(checkpointSequence: number): void {
    this.file.runTransaction(() => {
      this.file.verifyEntries();
      const firstSequence = this.file.readSequence();
      const count = this.readEntries(firstSequence)!.length;
      if (count !== this.file.getEntryCount()) {
        throw new CorruptFileError(this.file.path, `entry ${firstSequence + count + 1} is missing`);
      }
      if (checkpointSequence < firstSequence || checkpointSequence > firstSequence + count) {
        throw new CorruptFileError(
          this.file.path,
          `it covers the sequence numbers ${firstSequence} to ${firstSequence + count}, ` +
            `but the checkpoint is at ${checkpointSequence}`,
        );
      }
    });
  }
}
