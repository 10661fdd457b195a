// The LLM spend of each UTC day, caller and model. See docs/format.md.
import { DAY_MS } from '../../rules/window';
import type { Store } from '../types';
import { buildCommand } from './command';
import { StoreTable } from './store-table';

export const SPEND_RETENTION_DAYS = 62;
const SPEND_TABLE = { name: 'spend', maxEntryCount: 200_000, isMirrored: false };
const PAGE_SIZE = 1000;

export interface SpendCounts {
  requestCount: number;
  inputTokens: number;
  outputTokens: number;
  usdMicros: number;
}

export interface SpendRow extends SpendCounts {
  /** Days since the epoch. */
  readonly day: number;
  readonly caller: string;
  readonly model: string;
}

type StoredSpend = [
  counts: [requestCount: number, inputTokens: number, outputTokens: number, usdMicros: number],
  recentBatchIds: string,
  key: [day: number, caller: string, model: string],
];

export const createEmptySpend = (): SpendCounts => ({
  requestCount: 0,
  inputTokens: 0,
  outputTokens: 0,
  usdMicros: 0,
});

export function addSpend(total: SpendCounts, counts: SpendCounts): void {
  total.requestCount += counts.requestCount;
  total.inputTokens += counts.inputTokens;
  total.outputTokens += counts.outputTokens;
  total.usdMicros += counts.usdMicros;
}

/** Sorts by cost, then by token count, highest first. */
export const compareSpend = (a: SpendCounts, b: SpendCounts): number =>
  b.usdMicros - a.usdMicros || b.inputTokens + b.outputTokens - a.inputTokens - a.outputTokens;

export class SpendTable {
  private readonly table: StoreTable<StoredSpend>;

  constructor(private readonly store: Store) {
    this.table = new StoreTable(store, SPEND_TABLE);
  }

  /** Returns a status per row. Resend an `unknown` row with the same `batchId`, which has 8 characters. */
  async addRows(rows: readonly SpendRow[], batchId: string): Promise<('added' | 'full' | 'unknown')[]> {
    const operations = rows.map(({ day, caller, model, ...counts }) => {
      const key = JSON.stringify([day, caller, model]);
      return buildCommand(
        this.table.buildEntryCommand('add_spend', key, undefined, {
          key,
          batch_id: batchId,
          request_count: counts.requestCount,
          input_tokens: counts.inputTokens,
          output_tokens: counts.outputTokens,
          usd_micros: counts.usdMicros,
          expiry: (day + SPEND_RETENTION_DAYS) * DAY_MS,
          max_count: SPEND_TABLE.maxEntryCount,
        }),
      );
    });
    const results = await this.store.run(operations);
    return results.map((result) =>
      result ? (result.replayedPayload === 'true' ? 'added' : 'full') : 'unknown',
    );
  }

  async *listRows(): AsyncGenerator<SpendRow> {
    for (let slot: number | undefined = 0; slot !== undefined;) {
      const { entries, nextSlot } = await this.table.listEntries(slot, PAGE_SIZE);
      for (const { value } of entries) {
        const [[requestCount, inputTokens, outputTokens, usdMicros], , [day, caller, model]] = value;
        yield { day, caller, model, requestCount, inputTokens, outputTokens, usdMicros };
      }
      slot = nextSlot;
    }
  }
}
