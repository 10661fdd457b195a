// A queue of amounts that expire in order. Each counts toward the usage of its subject until then.
const PAGE_SIZE = 256;

export interface SubjectUsage {
  used: number;
  entryCount: number;
  newestEntryIndex: number;
}

/** Entries are queued in pages of parallel arrays: one object per entry would triple the memory. */
interface EntryPage<Subject> {
  readonly expiryTimesMs: Float64Array;
  readonly amounts: Float64Array;
  /** The distance back to the previous entry of the same subject. */
  readonly previousDistances: Uint32Array;
  readonly subjects: Subject[];
}

const createPage = <Subject>(): EntryPage<Subject> => ({
  expiryTimesMs: new Float64Array(PAGE_SIZE),
  amounts: new Float64Array(PAGE_SIZE),
  previousDistances: new Uint32Array(PAGE_SIZE),
  subjects: new Array<Subject>(PAGE_SIZE),
});

export class UsageQueue<Subject extends SubjectUsage> {
  /** The first page contains `oldestEntryIndex`. */
  private readonly pages: EntryPage<Subject>[] = [];
  private oldestEntryIndex = 0;
  private nextEntryIndex = 0;

  /** The entry's index becomes `subject.newestEntryIndex`. */
  appendEntry(subject: Subject, expiryMs: number, amount: number): void {
    const offset = this.nextEntryIndex % PAGE_SIZE;
    if (offset === 0) this.pages.push(createPage());
    const page = this.pages[this.pages.length - 1]!;
    page.expiryTimesMs[offset] = expiryMs;
    page.amounts[offset] = amount;
    page.previousDistances[offset] = this.nextEntryIndex - subject.newestEntryIndex;
    page.subjects[offset] = subject;
    subject.used += amount;
    subject.entryCount++;
    subject.newestEntryIndex = this.nextEntryIndex++;
  }

  /** Adds `delta` to the entry's amount, and returns its subject. Undefined if the entry has expired. */
  adjustEntry(entryIndex: number, delta: number): Subject | undefined {
    if (entryIndex < this.oldestEntryIndex) return undefined;
    const { amounts, subjects } = this.getPage(entryIndex);
    const subject = subjects[entryIndex % PAGE_SIZE]!;
    amounts[entryIndex % PAGE_SIZE]! += delta;
    subject.used += delta;
    return subject;
  }

  getExpiryMs(entryIndex: number): number {
    return this.getPage(entryIndex).expiryTimesMs[entryIndex % PAGE_SIZE]!;
  }

  /** Returns the entries of `subject`, newest first. */
  listEntries(subject: Subject): { expiryMs: number; amount: number }[] {
    let entryIndex = subject.newestEntryIndex;
    return Array.from({ length: subject.entryCount }, () => {
      const { expiryTimesMs, amounts, previousDistances } = this.getPage(entryIndex);
      const offset = entryIndex % PAGE_SIZE;
      entryIndex -= previousDistances[offset]!;
      return { expiryMs: expiryTimesMs[offset]!, amount: amounts[offset]! };
    });
  }

  expireEntries(timeMs: number): void {
    while (this.oldestEntryIndex < this.nextEntryIndex) {
      const { expiryTimesMs, amounts, subjects } = this.pages[0]!;
      const offset = this.oldestEntryIndex % PAGE_SIZE;
      if (expiryTimesMs[offset]! > timeMs) return;
      subjects[offset]!.used -= amounts[offset]!;
      subjects[offset]!.entryCount--;
      if (++this.oldestEntryIndex % PAGE_SIZE === 0) this.pages.shift();
    }
  }

  private getPage(entryIndex: number): EntryPage<Subject> {
    return this.pages[Math.floor(entryIndex / PAGE_SIZE) - Math.floor(this.oldestEntryIndex / PAGE_SIZE)]!;
  }
}
