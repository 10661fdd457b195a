// Sums one month's spend by model and by caller.
import { groupBy } from '../common/group-by';
import { defineHandler } from '../admin/request';
import type { Limiter } from '../limiter/limiter';
import { DAY_MS } from '../rules/window';
import {
  addSpend,
  compareSpend,
  createEmptySpend,
  SpendTable,
  type SpendRow,
} from '../store/tables/spend-table';
import type { SpendReport, SpendTotals } from './reports';

const MAX_LISTED_CALLERS = 50;
const MAX_LISTED_MODELS = 50;

function sumSpend(entries: SpendRow[]): SpendTotals {
  const totals = createEmptySpend();
  for (const entry of entries) addSpend(totals, entry);
  return totals;
}

const sumByModel = (entries: SpendRow[]): SpendReport['models'] =>
  Array.from(
    groupBy(entries, ({ model }) => model),
    ([model, group]) => ({ model, ...sumSpend(group) }),
  )
    .sort(compareSpend)
    .slice(0, MAX_LISTED_MODELS);

/** `search` selects the callers that contain it. `monthOffset` is 0 for this month and 1 for the previous one. */
export const buildSpendReport = defineHandler(
  async (
    { store }: Limiter,
    { search, monthOffset }: { search: string; monthOffset: number },
  ): Promise<SpendReport> => {
    const lowerCaseSearch = search.trim().toLowerCase();
    const now = new Date(store.getTimeMs());
    const getFirstDay = (offset: number) =>
      Date.UTC(now.getUTCFullYear(), now.getUTCMonth() - offset) / DAY_MS;
    const [firstDay, endDay] = [getFirstDay(monthOffset), getFirstDay(monthOffset - 1)];
    const entries: SpendRow[] = [];
    for await (const row of new SpendTable(store).listRows()) {
      if (row.day >= firstDay && row.day < endDay && row.caller.toLowerCase().includes(lowerCaseSearch))
        entries.push(row);
    }
    const entriesByCaller = groupBy(entries, ({ caller }) => caller);
    const callers = Array.from(entriesByCaller, ([caller, group]) => ({ caller, ...sumSpend(group) }))
      .sort(compareSpend)
      .slice(0, MAX_LISTED_CALLERS)
      .map((totals) => ({ ...totals, models: sumByModel(entriesByCaller.get(totals.caller)!) }));
    return {
      totals: sumSpend(entries),
      models: sumByModel(entries),
      callers,
      omittedCallerCount: entriesByCaller.size - callers.length,
    };
  },
);
