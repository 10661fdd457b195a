// Rewrites the limits of a rules file from the peak usage in a simulation.
import {
  isAlias,
  isMap,
  isScalar,
  isSeq,
  parseDocument,
  Scalar,
  visit,
  type Document,
  type YAMLMap,
} from 'yaml';
import { MAX_AMOUNT } from '../../../proto/typescript/messages';
import { formatMinorUnits } from '../../analysis/format-quota';
import { isConcurrencyQuota } from '../../limiter/check';
import { COMPOSER_OPTIONS } from '../../rules/parsing/sequence-compactor';
import { ruleNameSchema } from '../../rules/parsing/values';
import type { Rule, Window } from '../../rules/types';
import { MAX_DECIMALS, toWholeUnits } from '../../rules/units';
import { formatPeakUsage } from '../report/format';
import type { RuleResult, Simulation } from '../types';

const GROWTH_MARGIN = 1.5;
/** Marks the comments that a later suggestion replaces. */
const NOTE_PREFIX = 'suggest:';
const NOTE_LINE_PATTERN = new RegExp(`^ *# ${NOTE_PREFIX} .*\\n`, 'gm');

/** The trace of one day is slightly shorter than a day. */
const coversWindow = (durationMs: number, { ms }: Window): boolean => durationMs >= 0.9 * ms;

/** Measured if the user has no rules yet. A token bucket refuses no subject whose peak is within its limit. */
export const TEMPLATE_RULES = `normalize: { caller: ip }
rules:
${Object.entries({ minute: '1m', hour: '1h', day: '1d' })
  .map(
    ([name, window]) => `  - name: per-${name}
    per: [caller]
    algorithm: token_bucket
    limit: ${MAX_AMOUNT}
    window: ${window}
    on_store_failure: local
`,
  )
  .join('')}`;

/** Adds the margin, and rounds up to two significant digits and to whole units, which `limit` requires. */
function computeLimit({ decimals = 0 }: Rule, peak: number): number {
  const minorUnits = Math.ceil(Math.round(peak * 10 ** decimals) * GROWTH_MARGIN);
  const step = 10 ** Math.max(decimals, String(minorUnits).length - 2);
  return Math.min(Math.ceil(minorUnits / step) * step, MAX_AMOUNT) / 10 ** decimals;
}

/** Returns why the rule keeps its limit, or undefined if it gets a new one. */
function findReasonToKeep({ rule, peakUsage }: RuleResult): string | undefined {
  if (rule.quota.limit === 0) return 'it blocks its calls';
  if (isConcurrencyQuota(rule.quota)) return 'it limits concurrency';
  return peakUsage.p99 === 0 ? 'the trace has too little usage' : undefined;
}

/** Otherwise a new limit with an anchor would also change its aliases. */
function inlineScalarAliases(document: Document): void {
  const scalarsByAnchor = new Map<string, Scalar | undefined>();
  visit(document, {
    Node(_, node) {
      if (isAlias(node)) {
        const scalar = scalarsByAnchor.get(node.source);
        return scalar && new Scalar(scalar.value);
      }
      if (node.anchor) scalarsByAnchor.set(node.anchor, isScalar(node) ? node : undefined);
      return undefined;
    },
  });
}

function setQuotaKey(node: YAMLMap, key: 'limit' | 'burst', value: number): void {
  const oldNode = node.get(key, true);
  const isDollars = String(oldNode?.value).startsWith('$');
  const newNode = new Scalar(
    isDollars ? `$${toWholeUnits({ decimals: MAX_DECIMALS }, value)}` : String(value),
  );
  newNode.comment = oldNode?.comment;
  node.set(key, newNode);
}

function listNotes(result: RuleResult, durationMs: number, isTemplate: boolean): string[] {
  const { rule } = result;
  const { limit, capacity, window } = rule.quota;
  const reasonToKeep = findReasonToKeep(result);
  if (reasonToKeep) return [`The limit is unchanged, because ${reasonToKeep}.`];
  const burstClause = capacity === limit ? '' : `, and the burst ${formatMinorUnits(rule, capacity)}`;
  return [
    `${formatPeakUsage(result)}.`,
    !isTemplate && `The limit was ${formatMinorUnits(rule, limit)}${burstClause}.`,
    !coversWindow(durationMs, window) && 'The trace is shorter than the window, so real peaks may be higher.',
  ].filter((note) => note !== false);
}

function resizeRule(node: YAMLMap, result: RuleResult): void {
  const { rule, peakUsage } = result;
  const { algorithm, limit, capacity } = rule.quota;
  // A merge key could bring in the new values of another rule.
  const hasMergeKey = node.has('<<');
  const shouldKeep = findReasonToKeep(result) !== undefined;
  if (shouldKeep && !hasMergeKey) return;
  const newLimit = shouldKeep ? toWholeUnits(rule, limit) : computeLimit(rule, peakUsage.p99);
  setQuotaKey(node, 'limit', newLimit);
  // A peak says nothing about shorter bursts, so a smaller burst could refuse any subject.
  if (algorithm === 'token_bucket' && limit > 0 && (hasMergeKey || node.has('burst')))
    setQuotaKey(node, 'burst', shouldKeep ? toWholeUnits(rule, capacity) : newLimit);
}

/** `simulation` is that of `rulesText`, whose comments and other settings are kept. */
export function suggestRules(rulesText: string, { rules, firstCallMs, lastCallMs }: Simulation): string {
  const text = rulesText.replace(/\r\n?/g, '\n').replace(NOTE_LINE_PATTERN, '');
  const document = parseDocument(text, COMPOSER_OPTIONS);
  inlineScalarAliases(document);
  const ruleNodes = document.get('rules');
  if (!isSeq<YAMLMap>(ruleNodes) || !ruleNodes.items.every((node) => isMap(node) && node.has('name')))
    throw new Error(
      '--suggest needs "rules" and the name of each rule written in place, not through a YAML alias',
    );
  const durationMs = lastCallMs - firstCallMs;
  const isTemplate = rulesText === TEMPLATE_RULES;
  const resultsByName = new Map(rules.map((result) => [result.rule.name, result]));
  ruleNodes.items = ruleNodes.items.filter((node, i) => {
    const result = resultsByName.get(ruleNameSchema.parse(node.get('name')));
    if (!result || node.has('unlimited')) return true;
    resizeRule(node, result);
    const notes = listNotes(result, durationMs, isTemplate).map((note) => ` ${NOTE_PREFIX} ${note}`);
    node.commentBefore = [node.commentBefore ?? [], notes].flat().join('\n');
    return !isTemplate || i === 0 || coversWindow(durationMs, result.rule.quota.window);
  });
  return document.toString({ lineWidth: 0, flowCollectionPadding: false });
}
