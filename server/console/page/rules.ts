import type { RuleRow, RulesReport } from '../reports.js';
import { fetchJson } from './api-client.js';
import {
  createCard,
  createNote,
  createPager,
  createSearchBox,
  createTable,
  createTag,
} from './components.js';
import type { Content } from './dom.js';
import { formatQuantity } from './format.js';
import { buildUrl, type Parameters } from './navigation.js';
import { createTopUsageLink, formatRate } from './overview.js';
import { getStatus } from './session.js';
import { createRuleName } from './usage-table.js';

const FAILURE_POLICY_LABELS: Record<string, string> = {
  refuse: 'Refuses',
  allow: 'Allows',
  local: 'Counts locally',
};

const renderName = ({ name, postpaid, scope }: RuleRow): Content => [
  createTopUsageLink(name, createRuleName(name)),
  postpaid && [' ', createTag('postpaid')],
  createNote(scope),
];

const renderQuota = ({ quota, algorithm, per }: RuleRow): Content => [
  quota,
  createNote(`${algorithm}, ${per.length > 0 ? `per ${per.join(' and ')}` : 'shared by all'}`),
];

const renderWorstCase = ({ worstCase, overrides, omittedOverrideCount }: RuleRow): Content => [
  worstCase,
  overrides.map((override) => createNote(`For ${override.scope}: ${override.worstCase}`)),
  omittedOverrideCount > 0 && createNote(`And ${formatQuantity(omittedOverrideCount, 'more override')}.`),
];

function renderRates({ name, shadow }: RuleRow): Content {
  const { ruleCounts, hasExactCounts } = getStatus();
  const counts = ruleCounts.find(({ rule }) => rule === name);
  if (!counts) return createNote(hasExactCounts ? 'None' : 'Few or none');
  return [
    `${formatRate(counts.allowedCount)} allowed`,
    createNote(
      shadow
        ? `${formatRate(counts.shadowRefusedCount)} over the limit`
        : `${formatRate(counts.refusedCount)} refused`,
    ),
  ];
}

export async function loadRules({ search = '', page = '' }: Parameters): Promise<Content> {
  const { matchCount, pageNumber, pageCount, rules } = await fetchJson<RulesReport>(
    `console/rules${buildUrl({ search, page })}`,
  );
  const description = [
    `${formatQuantity(matchCount, 'rule')} ${search ? 'found' : 'active'}.`,
    pageCount > 1 && ` Page ${pageNumber} of ${pageCount}.`,
  ];
  return createCard(
    {
      id: 'rules',
      title: 'Rules',
      description,
      controls: createSearchBox('Search the rules', search),
    },
    createTable(
      rules,
      ({ name }) => name,
      [
        ['Rule', renderName],
        ['Limit', renderQuota],
        ['Recent calls', renderRates],
        ['Worst case', renderWorstCase],
        [
          'On store failure',
          ({ shadow, onStoreFailure }) => (shadow ? 'Allows' : FAILURE_POLICY_LABELS[onStoreFailure]),
        ],
      ],
      search ? 'No rule matches the search.' : 'The rules file has no rules.',
    ),
    createPager('page', [
      ['Previous page', pageNumber > 1 ? `${pageNumber - 1}` : undefined],
      ['Next page', pageNumber < pageCount ? `${pageNumber + 1}` : undefined],
    ]),
  );
}
