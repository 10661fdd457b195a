import type { SpendReport, SpendTotals } from '../reports.js';
import { fetchJson } from './api-client.js';
import {
  createCard,
  createNote,
  createParameterSelect,
  createSearchBox,
  createStrong,
  createTable,
} from './components.js';
import type { Column } from './components.js';
import { createElement, type Content } from './dom.js';
import { formatCount, formatRoundedDollars, formatQuantity } from './format.js';
import { buildUrl, type Parameters } from './navigation.js';
import { createName, createUsageLink } from './subjects.js';

/** Without `model`, the total of a caller that has several. */
type CallerRow = SpendTotals & { caller: string; model?: string; isDetail?: boolean };

const SPEND_COLUMNS: Column<SpendTotals>[] = [
  ['Requests', ({ requestCount }) => formatCount(requestCount), 'number'],
  ['Input tokens', ({ inputTokens }) => formatCount(inputTokens), 'number'],
  ['Output tokens', ({ outputTokens }) => formatCount(outputTokens), 'number'],
  ['Spend', ({ usdMicros }) => formatRoundedDollars(usdMicros), 'number'],
];

const createTotal = (value: string, label: string): Node =>
  createElement('span', {}, createStrong(value), ` ${label}`);

export async function loadSpend({ search = '', month = '' }: Parameters): Promise<Content> {
  const { totals, models, callers, omittedCallerCount } = await fetchJson<SpendReport>(
    `console/spend${buildUrl({ search, month })}`,
  );
  const callerRows = callers.flatMap(({ models: callerModels, ...callerTotals }): CallerRow[] => {
    const rows = callerModels.map((row) => ({
      ...row,
      caller: callerTotals.caller,
      isDetail: callerModels.length > 1,
    }));
    return rows.length > 1 ? [callerTotals, ...rows] : rows;
  });
  const emptyText = search
    ? 'No caller matches the search.'
    : 'The proxy metered no LLM requests in this month.';
  return [
    createCard(
      {
        id: 'spend',
        title: 'Spend',
        description: 'LLM requests through the proxy on all replicas, by UTC month.',
        controls: [
          createSearchBox('Search callers', search),
          createParameterSelect(
            'month',
            'Month',
            [
              ['', 'This month'],
              ['previous', 'Last month'],
            ],
            month,
          ),
        ],
      },
      createElement(
        'p',
        { className: 'totals' },
        createTotal(formatRoundedDollars(totals.usdMicros), 'spent'),
        createTotal(formatCount(totals.inputTokens + totals.outputTokens), 'tokens'),
        createTotal(formatCount(totals.requestCount), 'requests'),
      ),
      createTable<SpendReport['models'][number]>(
        models,
        ({ model }) => model,
        [['Model', ({ model }) => createName(model)], ...SPEND_COLUMNS],
        emptyText,
      ),
    ),
    callerRows.length > 0 &&
      createCard(
        { id: 'spend-by-caller', title: 'Spend by caller' },
        createTable<CallerRow>(
          callerRows,
          ({ caller, model }) => [caller, model],
          [
            [
              'Caller',
              ({ caller, isDetail }) => !isDetail && createUsageLink({ caller }, createName(caller)),
            ],
            ['Model', ({ model }) => (model === undefined ? createStrong('All models') : createName(model))],
            ...SPEND_COLUMNS,
          ],
          emptyText,
        ),
        omittedCallerCount > 0 &&
          createNote(`Search to see ${formatQuantity(omittedCallerCount, 'more caller')}.`),
      ),
  ];
}
