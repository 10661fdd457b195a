// Sums the spend of each day, caller and model in memory, and adds it to the store once per second.
import { randomBytes } from 'node:crypto';
import type { Logger } from 'pino';
import { DAY_MS } from '../../rules/window';
import { addSpend, SpendTable } from '../../store/tables/spend-table';
import type { SpendCounts, SpendRow } from '../../store/tables/spend-table';
import type { Store } from '../../store/types';
import { ModelQuota, OTHER_MODEL, type SpendSubject } from './model-quota';

const FLUSH_INTERVAL_MS = 1000;
/** Bounds the memory during an outage of the store. */
const MAX_PENDING_ROWS = 50_000;
/** Bounds the time for which a flush delays decisions. */
const MAX_BATCH_ROWS = 100;

export class SpendRecorder {
  private readonly table: SpendTable;
  private readonly pendingRows = new Map<string, SpendRow>();
  /** A batch without a result is resent with the same id, which the store deduplicates. */
  private batch: { id: string; rows: SpendRow[] } | undefined;
  private dailyQuota: { day: number; quota: ModelQuota } | undefined;
  private droppedRowCount = 0;
  private timer: NodeJS.Timeout | undefined;
  private queue = Promise.resolve();

  constructor(
    private readonly store: Store,
    private readonly log: Logger,
  ) {
    this.table = new SpendTable(store);
  }

  recordSpend(subject: SpendSubject, counts: SpendCounts): void {
    const day = Math.floor(this.store.getTimeMs() / DAY_MS);
    if (this.dailyQuota?.day !== day) this.dailyQuota = { day, quota: new ModelQuota() };
    const { caller } = subject;
    const model = this.dailyQuota.quota.admitModel(subject) ? subject.model : OTHER_MODEL;
    const key = `${day} ${model} ${caller}`;
    const row = this.pendingRows.get(key);
    if (row) addSpend(row, counts);
    else if (this.pendingRows.size >= MAX_PENDING_ROWS) this.droppedRowCount++;
    else this.pendingRows.set(key, { day, caller, model, ...counts });
    this.scheduleFlush();
  }

  flushRows(): Promise<void> {
    clearTimeout(this.timer);
    this.timer = undefined;
    return (this.queue = this.queue.then(() => this.sendPendingRows()));
  }

  private scheduleFlush(): void {
    this.timer ??= setTimeout(() => void this.flushRows(), FLUSH_INTERVAL_MS).unref();
  }

  private takeBatch(): { id: string; rows: SpendRow[] } {
    const rows: SpendRow[] = [];
    for (const [key, row] of this.pendingRows) {
      this.pendingRows.delete(key);
      if (rows.push(row) === MAX_BATCH_ROWS) break;
    }
    return { id: randomBytes(6).toString('base64url'), rows };
  }

  private async sendPendingRows(): Promise<void> {
    // Rows that arrive meanwhile are left for the next flush.
    let batchCount = Math.ceil(this.pendingRows.size / MAX_BATCH_ROWS) + (this.batch ? 1 : 0);
    for (; batchCount > 0; batchCount--) {
      const batch = (this.batch ??= this.takeBatch());
      const statuses = await this.table.addRows(batch.rows, batch.id);
      this.droppedRowCount += statuses.filter((status) => status === 'full').length;
      batch.rows = batch.rows.filter((_, index) => statuses[index] === 'unknown');
      if (batch.rows.length > 0) break;
      this.batch = undefined;
    }
    if (this.batch) this.scheduleFlush();
    if (this.droppedRowCount === 0) return;
    this.log.warn({ rowCount: this.droppedRowCount }, 'the spend report is full; limits are not affected');
    this.droppedRowCount = 0;
  }
}
