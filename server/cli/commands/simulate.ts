import { access, constants, stat, writeFile } from 'node:fs/promises';
import { basename, dirname } from 'node:path';
import { setFlagsFromString } from 'node:v8';
import { InvalidArgumentError, Option, type Command } from 'commander';
import { escapeControlCharacters } from '../../common/format';
import { renderReportPage } from '../../simulation/report/page';
import { formatSummary } from '../../simulation/report/summary';
import { excludeOverriddenCalls } from '../../simulation/rule-conversion';
import { suggestRules, TEMPLATE_RULES } from '../../simulation/suggestion/suggest-rules';
import type { ColumnOption } from '../../simulation/trace/column-mapping';
import { readRulesFile } from '../../rules/file';
import { loadRules } from '../../rules/load';
import { parseRules } from '../../rules/parsing/parse';
import { addTimeOptions } from '../options/time-options';
import { replayFile, type ReplayOptions } from '../replay-file';
import { openTraceSource, type TraceSource } from '../trace-source';

interface SimulateOptions extends ReplayOptions {
  report?: string;
  suggest?: boolean;
}

const SUGGESTION_NAME = 'the suggested rules';

const HELP_FOOTER = `
A trace is a CSV or JSON Lines file with time, and the caller, tool, attributes and amounts that the rules use.
It can also be an access log of Apache, nginx, Envoy or Caddy, or the output of \`toolcap serve --decision-log\`.
It may be compressed with gzip.

Examples:
  toolcap simulate rules.yaml decisions.jsonl
  toolcap simulate rules.yaml calls.csv --compare --report report.html
  toolcap simulate rules.yaml access.log.gz --column caller=remote_user
  toolcap simulate --suggest access.log > rules.yaml`;

/** Throws if `path` is not writable or is one of `inputPaths`. Runs before the replay, which may be long. */
async function validateReportPath(path: string, inputPaths: string[]): Promise<void> {
  const getFileId = (filePath: string) =>
    stat(filePath).then(
      ({ dev, ino }) => `${dev} ${ino}`,
      () => undefined,
    );
  const [reportId, ...inputIds] = await Promise.all([path, ...inputPaths].map(getFileId));
  if (reportId && inputIds.includes(reportId))
    throw new Error(`--report ${path} would overwrite an input file`);
  await access(reportId ? path : dirname(path), constants.W_OK).catch((cause: unknown) => {
    throw new Error(`cannot write the report ${path}: ${(cause as Error).message}`, { cause });
  });
}

function collectColumn(text: string, previousColumns: ColumnOption[] = []): ColumnOption[] {
  const [, field, columnName] = /^([^=]+)=(.+)$/.exec(text) ?? [];
  if (field && columnName) return [...previousColumns, [field, columnName]];
  throw new InvalidArgumentError('Expected FIELD=NAME, such as caller=remote_user.');
}

/**
 * Rows in the reorder buffer are promoted to V8's old generation before they become garbage, and V8 would by
 * default let that garbage grow to three times the live heap.
 */
function limitHeapGrowth({ compare, json }: SimulateOptions): void {
  // Five replays of every call have a larger live heap, so they trade more CPU time for memory.
  setFlagsFromString(compare && json ? '--optimize-for-size' : '--heap-growing-percent=50');
  // Pretenuring would allocate the short-lived, in-flight decisions in the old generation too.
  setFlagsFromString('--no-allocation-site-pretenuring');
}

/** Returns the text of a rules file: `rulesPath`, or else a template, with limits from the trace's peak usage. */
async function buildSuggestion(
  rulesPath: string | undefined,
  source: TraceSource,
  options: SimulateOptions,
): Promise<string> {
  const rulesText = rulesPath === undefined ? TEMPLATE_RULES : (await readRulesFile(rulesPath)).toString();
  const rules = excludeOverriddenCalls(parseRules(rulesText, rulesPath ?? SUGGESTION_NAME), Date.now());
  return suggestRules(rulesText, await replayFile(rules, source, { ...options, compare: false }));
}

async function runCommand(
  firstPath: string,
  secondPath: string | undefined,
  options: SimulateOptions,
): Promise<void> {
  const { json, report, suggest = false } = options;
  if (secondPath === undefined && !suggest)
    throw new Error('expected a rules file and a trace; only --suggest needs no rules file');
  const [rulesPath, tracePath] = secondPath === undefined ? [undefined, firstPath] : [firstPath, secondPath];
  limitHeapGrowth(options);
  if (report) await validateReportPath(report, [firstPath, tracePath]);
  const source = await openTraceSource(tracePath, suggest);
  const suggestion = suggest ? await buildSuggestion(rulesPath, source, options) : undefined;
  const rules = suggestion ? parseRules(suggestion, SUGGESTION_NAME) : await loadRules(firstPath);
  const simulation = await replayFile(rules, source, options);
  await source.close?.();
  if (json) for (const warning of simulation.warnings) console.error(warning);
  else if (suggestion) {
    process.stdout.write(suggestion);
    console.error(`\nUnder ${SUGGESTION_NAME}:\n${formatSummary(simulation)}`);
  } else console.log(formatSummary(simulation));
  if (!report) return;
  const traceName = tracePath === '-' ? 'Standard input' : basename(tracePath);
  await writeFile(
    report,
    renderReportPage(simulation, {
      rules: suggest ? SUGGESTION_NAME : basename(firstPath),
      trace: traceName,
    }),
  );
  console.error(`Wrote ${escapeControlCharacters(report)}`);
}

export function defineCommand(command: Command): void {
  command
    .description('Replay recorded calls against a rules file, and report refusals and peak usage')
    .usage('[options] [rules] <trace>')
    .argument('<rules>', 'the rules file; optional with --suggest')
    .argument('[trace]', 'the trace file, or - for standard input')
    .option('--json', 'print each decision as a line of JSON, instead of the summary')
    .option('--compare', 'also replay with all rules converted to each algorithm')
    .option('--column <field=name>', 'read a field from this column or nested key; repeatable', collectColumn)
    .addOption(
      new Option('--suggest', 'print a rules file with limits from the peak usage, and replay it').conflicts(
        'json',
      ),
    )
    .option('--report <file>', 'write an HTML report with timelines');
  addTimeOptions(command, 'UTC').addHelpText('after', HELP_FOOTER).action(runCommand);
}
