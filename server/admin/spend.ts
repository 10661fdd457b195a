// Reports the LLM spend that the proxy has settled on all replicas.
import type { AdminRequest, Spend } from '../../proto/typescript/admin-messages';
import type { Limiter } from '../limiter/limiter';
import { DAY_MS } from '../rules/window';
import { addSpend, compareSpend, createEmptySpend, SPEND_RETENTION_DAYS } from '../store/tables/spend-table';
import { SpendTable, type SpendCounts } from '../store/tables/spend-table';
import { defineHandler, encodePageToken, formatTime, InvalidRequestError, isIndex } from './request';
import { parsePageSize, parsePageToken, parseString } from './request';

const DEFAULT_DAY_COUNT = 30;

function parseDayCount(dayCount = 0): number {
  if (Number.isInteger(dayCount) && dayCount >= 0 && dayCount <= SPEND_RETENTION_DAYS) {
    return dayCount || DEFAULT_DAY_COUNT;
  }
  throw new InvalidRequestError(`day_count must be an integer from 1 to ${SPEND_RETENTION_DAYS}`);
}

function addToGroup(groups: Map<string, Spend>, fields: Partial<Spend>, counts: SpendCounts): void {
  const key = JSON.stringify(fields);
  if (!groups.has(key))
    groups.set(key, { caller: '', model: '', date: '', ...fields, ...createEmptySpend() });
  addSpend(groups.get(key)!, counts);
}

export const listSpend = defineHandler(async ({ store }: Limiter, request: AdminRequest<'ListSpend'>) => {
  const selectedCaller = parseString('caller', request.caller);
  const firstDay = Math.floor(store.getTimeMs() / DAY_MS) - parseDayCount(request.dayCount) + 1;
  const startIndex = parsePageToken(request, isIndex) ?? 0;
  const endIndex = startIndex + parsePageSize(request);
  const totals = new Map<string, Spend>();
  const days = new Map<string, Spend>();
  for await (const row of new SpendTable(store).listRows()) {
    const { day, caller, model } = row;
    if (day < firstDay || (selectedCaller && caller !== selectedCaller)) continue;
    addToGroup(totals, { caller, model }, row);
    addToGroup(days, { date: formatTime(day * DAY_MS).slice(0, 'YYYY-MM-DD'.length) }, row);
  }
  const entries = [...totals.values()].sort(compareSpend);
  return {
    entries: entries.slice(startIndex, endIndex),
    days: [...days.values()].sort((a, b) => a.date.localeCompare(b.date)),
    nextPageToken: endIndex < entries.length ? encodePageToken(endIndex) : '',
  };
});
