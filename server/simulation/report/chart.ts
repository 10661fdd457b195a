// Renders timelines as SVG. Colors are attributes, not CSS, so that the SVG also works as a standalone file.
import { formatWindowDuration } from '../../analysis/format-quota';
import { formatCount } from '../../common/format';
import type { TimeBucket, Timeline } from '../statistics/timeline';
import { computeAxisMax, type TimeAxis } from './axes';
import { renderMarkup, type Markup } from './markup';
import { formatTime } from './format';

const COLORS = {
  allowed: '#2f6fb7',
  refused: '#e8710a',
  text: '#1d2530',
  muted: '#5c6672',
  grid: '#e1e5ea',
};
const LEGEND_HEIGHT = 24;
const TITLE_LINE_HEIGHT = 16;
const PANEL_GAP = 12;
const AXIS_HEIGHT = 24;

export const CHART_LAYOUTS = {
  wide: { width: 896, plotLeft: 56, plotRight: 864, titleHeight: 30, maxTickLabels: Infinity },
  /** For a phone. A panel's result is on two lines below its name. */
  narrow: { width: 340, plotLeft: 48, plotRight: 328, titleHeight: 62, maxTickLabels: 3 },
};
export type ChartLayout = (typeof CHART_LAYOUTS)['wide'];

interface Panel {
  timeline: Timeline;
  title?: { name: string; details: readonly string[] };
}

interface Scale {
  layout: ChartLayout;
  axis: TimeAxis;
  maxCount: number;
  height: number;
}

const computeX = (
  { axis: { startMs, endMs }, layout: { plotLeft, plotRight } }: Scale,
  timeMs: number,
): number => plotLeft + ((timeMs - startMs) / (endMs - startMs)) * (plotRight - plotLeft);

function renderBar({ startMs, allowedCount, refusedCount }: TimeBucket, scale: Scale): Markup {
  const { axis, maxCount, height } = scale;
  const x = computeX(scale, startMs);
  const width = Math.min(computeX(scale, startMs + axis.bucketWidthMs) - x - 1, 40);
  // The minimum height keeps one refusal among thousands of calls visible.
  const computeHeight = (count: number) => (count === 0 ? 0 : Math.max((count / maxCount) * height, 1.5));
  const renderSegment = (count: number, baseCount: number, color: string) =>
    count > 0 &&
    renderMarkup`<rect x="${x}" y="${height - computeHeight(baseCount) - computeHeight(count)}" width="${width}" height="${computeHeight(count)}" fill="${color}"/>`;
  const tooltip = `${formatTime(startMs)}: ${formatCount(allowedCount)} allowed, ${formatCount(refusedCount)} refused`;
  return renderMarkup`<g><title>${tooltip}</title>${renderSegment(allowedCount, 0, COLORS.allowed)}${renderSegment(refusedCount, allowedCount, COLORS.refused)}</g>\n`;
}

function renderGrid(scale: Scale): Markup {
  const { axis, layout, maxCount, height } = scale;
  const gridLines = [0, maxCount / 2, maxCount].map((count) => {
    const y = height * (1 - count / maxCount);
    const label = count.toLocaleString('en-US', { notation: count < 100_000 ? 'standard' : 'compact' });
    return renderMarkup`<path d="M${layout.plotLeft} ${y}H${layout.plotRight}" stroke="${COLORS.grid}"/><text x="${layout.plotLeft - 8}" y="${y + 4}" text-anchor="end">${label}</text>\n`;
  });
  const ticks = axis.ticks.map(({ timeMs }) => renderMarkup`M${computeX(scale, timeMs)} 0V${height + 4}`);
  return renderMarkup`${gridLines}<path d="${ticks}" stroke="${COLORS.grid}"/>\n`;
}

const getTextLeft = (layout: ChartLayout): number => (layout === CHART_LAYOUTS.wide ? layout.plotLeft : 0);

function renderLegend({ axis: { bucketWidthMs }, layout }: Scale): Markup {
  const legendItems = (['allowed', 'refused'] as const).map((name, i) => {
    const x = layout.plotRight - 146 + i * 82;
    return renderMarkup`<rect x="${x}" y="7" width="10" height="10" fill="${COLORS[name]}"/><text x="${x + 15}" y="16">${name}</text>`;
  });
  return renderMarkup`<text x="${getTextLeft(layout)}" y="16">Calls per ${formatWindowDuration({ align: 'clock', ms: bucketWidthMs })}, UTC</text>${legendItems}\n`;
}

function renderTitle({ title }: Panel, layout: ChartLayout): Markup | false {
  if (!title) return false;
  const isWide = layout === CHART_LAYOUTS.wide;
  const nameY = isWide ? -10 : -12 - title.details.length * TITLE_LINE_HEIGHT;
  const details = isWide
    ? renderMarkup`<text x="${layout.plotRight}" y="-10" text-anchor="end">${title.details.join('; ')}</text>`
    : title.details.map(
        (detail, i) => renderMarkup`<text y="${nameY + (i + 1) * TITLE_LINE_HEIGHT}">${detail}</text>`,
      );
  return renderMarkup`<g fill="${COLORS.text}" font-size="13"><text x="${getTextLeft(layout)}" y="${nameY}" font-weight="bold">${title.name}</text>${details}</g>\n`;
}

/** Stacks `panels` vertically, with shared x and y scales. `label` is the accessible name. */
export function renderChart(
  label: string,
  panels: readonly Panel[],
  axis: TimeAxis,
  layout: ChartLayout,
): Markup {
  const bucketsByPanel = panels.map(({ timeline }) => timeline.getBuckets(axis.bucketWidthMs));
  const maxCount = computeAxisMax(
    Math.max(...bucketsByPanel.flat().map((bucket) => bucket.allowedCount + bucket.refusedCount)),
  );
  const scale = { layout, axis, maxCount, height: panels.length > 1 ? 64 : 120 };
  const titleHeight = panels.length > 1 ? layout.titleHeight : 0;
  const panelHeight = titleHeight + scale.height + PANEL_GAP;
  const bottom = LEGEND_HEIGHT + panels.length * panelHeight;

  const renderedPanels = panels.map((panel, i) => {
    const top = LEGEND_HEIGHT + i * panelHeight + PANEL_GAP + titleHeight;
    return renderMarkup`<g transform="translate(0 ${top})">\n${renderTitle(panel, layout)}${renderGrid(scale)}${bucketsByPanel[i]!.map((bucket) => renderBar(bucket, scale))}</g>\n`;
  });
  const labelInterval = Math.max(1, Math.ceil(axis.ticks.length / layout.maxTickLabels));
  // A label is centered on its tick, and a character is about 7 units wide.
  const hasLabel = ({ timeMs, label }: TimeAxis['ticks'][number], i: number) =>
    i % labelInterval === 0 && computeX(scale, timeMs) + label.length * 3.5 <= layout.width;
  const tickLabels = axis.ticks
    .filter(hasLabel)
    .map(
      ({ timeMs, label }) =>
        renderMarkup`<text x="${computeX(scale, timeMs)}" y="${bottom + 18}" text-anchor="middle">${label}</text>\n`,
    );
  return renderMarkup`<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 ${layout.width} ${bottom + AXIS_HEIGHT}" role="img" aria-label="${label}" font-family="system-ui, sans-serif" font-size="12" fill="${COLORS.muted}">
<rect width="100%" height="100%" fill="#fff"/>
${renderLegend(scale)}${renderedPanels}${tickLabels}</svg>\n`;
}
