import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { buildTimeAxis } from '../../../server/simulation/report/axes';
import { renderComparisonChart, renderReportPage } from '../../../server/simulation/report/page';
import { launchBrowser } from '../../support/browser';
import { readDocPage } from '../../support/docs';
import { writeTempFile } from '../../support/temp-resources';
import { REPO_ROOT } from '../../support/toolcap';
import { buildTraceRow, simulateTrace } from '../../support/simulation';

test('the SVG in the docs is up to date; UPDATE_PICTURES=1 regenerates it', async () => {
  const readExample = (extension) => readDocPage(`docs/examples/boundary-burst.${extension}`);
  const { rules, firstCallMs, lastCallMs } = await simulateTrace(readExample('yaml'), readExample('csv'), {
    shouldCompare: true,
  });
  const svg = renderComparisonChart(
    rules[0].comparisons,
    buildTimeAxis(firstCallMs, lastCallMs),
    rules[0].rule,
  ).text;
  if (process.env.UPDATE_PICTURES) writeFileSync(join(REPO_ROOT, 'docs/examples/boundary-burst.svg'), svg);
  expect(readExample('svg')).toBe(svg);
});

test('the report renders in Chromium, loads no resources, and escapes names', async () => {
  const htmlInjection = '</th><img src=x onerror="alert(1)"><script>alert(2)</script>';
  const longName = 'x'.repeat(1000);
  const rules = [
    { name: 'tight', limit: 1, window: '1m' },
    { name: 'unused', match: { tool: 'other' }, limit: 1, window: '1m' },
  ];
  const trace = [htmlInjection, htmlInjection, htmlInjection, htmlInjection, longName, longName].map(
    (caller) => buildTraceRow(0, { caller, [htmlInjection]: 1 }),
  );
  const simulation = await simulateTrace({ rules }, [...trace, buildTraceRow(30)], { shouldCompare: true });
  const html = renderReportPage(simulation, { rules: '</title><b>r', trace: 't' });
  const url = pathToFileURL(writeTempFile('report.html', html)).href;

  const browser = await launchBrowser();
  try {
    const page = await browser.newPage({ viewport: { width: 390, height: 800 } });
    const requestsAndMessages = [];
    page.on('request', (request) => requestsAndMessages.push(request.url()));
    page.on('console', (message) => requestsAndMessages.push(message.text()));
    await page.goto(url);
    expect(requestsAndMessages).toEqual([url]);
    expect(await page.locator('img, script, b').count()).toBe(0);
    expect(await page.locator('dd').allInnerTexts()).toEqual(['7', '3', '4 57.1%']);
    expect(await page.evaluate('document.documentElement.scrollWidth')).toBe(390);

    await page.getByRole('link', { name: 'tight' }).click();
    const section = page.locator(':target');
    expect(
      await section.getByRole('row', { name: htmlInjection }).getByRole('cell').first().innerText(),
    ).toBe('3');
    const bar = section.locator('g:has(> title)').first();
    expect(await bar.locator('title').textContent()).toBe('2029-01-01 00:00:00: 2 allowed, 4 refused');
    const [allowedBox, refusedBox] = await Promise.all(
      (await bar.locator('rect').all()).map((rect) => rect.boundingBox()),
    );
    expect(refusedBox.height / allowedBox.height).toBeCloseTo(2);

    for (const width of [390, 760]) {
      await page.setViewportSize({ width, height: 800 });
      const chart = section.locator('svg:visible').last();
      expect(await chart.textContent()).toMatch(/sliding_log \(configured\)3 allowed, 4 refused/);
      const isScrollable = (figure) => figure.scrollWidth > figure.clientWidth;
      for (const figure of await page.locator('figure:visible').all())
        expect(await figure.evaluate(isScrollable)).toBe(false);
      const chartBox = await chart.boundingBox();
      for (const text of await chart.locator('text', { hasText: 'refused' }).all()) {
        const box = await text.boundingBox();
        expect(box.x + box.width).toBeLessThanOrEqual(chartBox.x + chartBox.width);
        expect(box.height).toBeGreaterThan(9);
      }
    }
  } finally {
    await browser.close();
  }
});
