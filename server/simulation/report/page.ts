// Renders the HTML report: a single page with no scripts and no external resources.
import { formatUnits } from '../../analysis/format-quota';
import { readFileSync } from 'node:fs';
import { resolvePackagePath } from '../../../proto/typescript/package-root';
import type { Rule } from '../../rules/types';
import { escapeControlCharacters, formatCount, formatQuantity } from '../../common/format';
import type { Comparison, RuleResult, Simulation } from '../types';
import type { CallCounters } from '../statistics/decision-counters';
import { buildTimeAxis, type TimeAxis } from './axes';
import { CHART_LAYOUTS, renderChart, type ChartLayout } from './chart';
import { renderMarkup, Markup } from './markup';
import {
  formatComparison,
  formatRuleLimit,
  formatRuleOutcome,
  formatTimeRange,
  formatRefusalCount,
  formatPercentage,
  formatPeakWindow,
} from './format';
import { toWholeUnits } from '../../rules/units';

const MAX_LISTED_CALLERS = 8;
const SUMMARY_HEADINGS = ['Calls', 'Allowed', 'Refused', 'Limit', 'Peak p50', 'Peak p99', 'Peak max'];

export function renderComparisonChart(
  comparisons: readonly Comparison[],
  axis: TimeAxis,
  rule?: Rule,
  layout = CHART_LAYOUTS.wide,
): Markup {
  const panels = comparisons.map((comparison) => ({
    timeline: comparison.counters.timeline,
    title: {
      name: comparison.algorithm + (comparison.algorithm === rule?.quota.algorithm ? ' (configured)' : ''),
      details: formatComparison(comparison, rule),
    },
  }));
  return renderChart('Allowed and refused calls over time, under each algorithm', panels, axis, layout);
}

/** page.css shows one of the two layouts, because a page without scripts cannot redraw a chart. */
const renderFigure = (renderLayout: (layout: ChartLayout) => Markup): Markup =>
  renderMarkup`<figure class="narrow">${renderLayout(CHART_LAYOUTS.narrow)}</figure><figure class="wide">${renderLayout(CHART_LAYOUTS.wide)}</figure>`;

const renderTimeline = ({ timeline }: CallCounters, axis: TimeAxis): Markup =>
  renderFigure((layout) => renderChart('Allowed and refused calls over time', [{ timeline }], axis, layout));

function renderComparisons(comparisons: Comparison[], axis: TimeAxis, rule?: Rule): Markup | false {
  if (comparisons.length === 0) return false;
  const body = comparisons.some(({ counters }) => counters.refusedCount > 0)
    ? renderFigure((layout) => renderComparisonChart(comparisons, axis, rule, layout))
    : renderMarkup`<p>No algorithm refuses any call.</p>`;
  return renderMarkup`<h3>Algorithm comparison</h3>${body}`;
}

function renderMeters(rows: { name: string; value: number; label: string; className: string }[]): Markup {
  const maxValue = Math.max(1, ...rows.map(({ value }) => value));
  const tableRows = rows.map(
    ({ name, value, label, className }) =>
      renderMarkup`<tr><th scope="row">${name}</th><td class="number">${label}</td><td><div class="meter ${className}" style="width: ${(100 * value) / maxValue}%"></div></td></tr>`,
  );
  return renderMarkup`<table class="meters">${tableRows}</table>`;
}

function renderPeakUsage({ rule, peakUsage: { subjectCount, p50, p99, max } }: RuleResult): Markup {
  const rows = Object.entries({ p50, p99, max, limit: toWholeUnits(rule, rule.quota.limit) }).map(
    ([name, value]) => ({
      name,
      value,
      label: formatUnits(value, rule.counts),
      className: name === 'limit' ? 'limit' : 'allowed',
    }),
  );
  return renderMarkup`<div class="peaks"><h3>Peak usage ${formatPeakWindow(rule)}, over ${formatQuantity(subjectCount, 'subject')}</h3>${renderMeters(rows)}</div>`;
}

function renderTopRefusedCallers({ refusalsByCaller }: CallCounters): Markup | false {
  const rows = refusalsByCaller.getTopEntries(MAX_LISTED_CALLERS).map((entry) => ({
    name: escapeControlCharacters(entry.key),
    value: entry.count,
    label: formatRefusalCount(entry),
    className: 'refused',
  }));
  return rows.length > 0 && renderMarkup`<div><h3>Top refused callers</h3>${renderMeters(rows)}</div>`;
}

const renderRuleSection = (result: RuleResult, ruleIndex: number, axis: TimeAxis): Markup => renderMarkup`
<section id="rule-${ruleIndex}">
<h2>${escapeControlCharacters(result.rule.name)} <small>${formatRuleLimit(result.rule)}</small></h2>
<p>${formatRuleOutcome(result)}.</p>
${renderTimeline(result.counters, axis)}
<div class="two-columns">${renderPeakUsage(result)}${renderTopRefusedCallers(result.counters)}</div>
${renderComparisons(result.comparisons, axis, result.rule)}
</section>`;

function renderSummaryRow({ rule, counters, peakUsage }: RuleResult, ruleIndex: number): Markup {
  const name = escapeControlCharacters(rule.name) + (rule.isShadow ? ' (shadow)' : '');
  const numbers = [
    ...[counters.callCount, counters.allowedCount, counters.refusedCount].map(formatCount),
    ...[toWholeUnits(rule, rule.quota.limit), peakUsage.p50, peakUsage.p99, peakUsage.max].map((units) =>
      formatUnits(units, rule.counts),
    ),
  ];
  return renderMarkup`<tr><th scope="row">${counters.callCount > 0 ? renderMarkup`<a href="#rule-${ruleIndex}">${name}</a>` : name}</th>${numbers.map(
    (number, i) => renderMarkup`<td class="number" data-heading="${SUMMARY_HEADINGS[i]!}">${number}</td>`,
  )}</tr>\n`;
}

function renderOverview({ total, rules, comparisons }: Simulation, axis: TimeAxis): Markup {
  const isSameAsOnlyRule = rules.length === 1 && rules[0]!.counters.callCount === total.callCount;
  return renderMarkup`
<section>
<dl class="totals">
<div><dt>Calls</dt><dd>${formatCount(total.callCount)}</dd></div>
<div><dt>Allowed</dt><dd class="allowed">${formatCount(total.allowedCount)}</dd></div>
<div><dt>Refused</dt><dd class="refused">${formatCount(total.refusedCount)} <small>${formatPercentage(total.refusedCount, total.callCount)}</small></dd></div>
</dl>
${!isSameAsOnlyRule && renderTimeline(total, axis)}
<figure><table class="summary">
<tr><th scope="col">Rule</th>${SUMMARY_HEADINGS.map((heading) => renderMarkup`<th scope="col" class="number">${heading}</th>`)}</tr>
${rules.map(renderSummaryRow)}</table></figure>
<p class="muted">A subject is one value of a rule's "per" fields, such as one caller. Its peak is its highest requested usage in any interval of one window, including refused calls. A limit at p99 would not affect 99% of subjects.</p>
${!isSameAsOnlyRule && renderComparisons(comparisons, axis)}
</section>`;
}

export function renderReportPage(
  simulation: Simulation,
  fileNames: { rules: string; trace: string },
): string {
  const { rules, warnings, firstCallMs, lastCallMs } = simulation;
  const axis = buildTimeAxis(firstCallMs, lastCallMs);
  const title = escapeControlCharacters(`${fileNames.trace} under ${fileNames.rules}`);
  return renderMarkup`<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>${title} · toolcap simulate</title>
<style>${new Markup(readFileSync(resolvePackagePath('server/simulation/report/page.css'), 'utf8'))}</style>
<header>
<h1>${title}</h1>
<p class="muted">Simulated by toolcap, from ${formatTimeRange(simulation)}</p>
${warnings.length > 0 && renderMarkup`<ul class="warnings">${warnings.map((warning) => renderMarkup`<li>${warning}</li>`)}</ul>`}
</header>
<main>${renderOverview(simulation, axis)}${rules.map((result, ruleIndex) => result.counters.callCount > 0 && renderRuleSection(result, ruleIndex, axis))}
</main>
</html>
`.text;
}
