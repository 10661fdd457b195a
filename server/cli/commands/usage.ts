import type { Command } from 'commander';
import type { Usage, UsageReport } from '../../../proto/typescript/messages';
import { adminService } from '../../../proto/typescript/services';
import { escapeControlCharacters } from '../../common/format';
import { ADMIN_TOKEN_VARIABLE, callAdmin } from '../admin-command';
import { formatColumns, formatExpiry, formatJson, formatSubject } from '../format-output';
import { addSubjectArguments, buildSubjectQuery, type SubjectFlags } from '../options/call-options';
import { addConnectOptions, type ConnectFlags } from '../options/connect-options';
import { addLocalOptions } from '../options/local-options';
import { loadUnitFormatter, type UnitFormatter } from '../rule-units';
import { buildUsageRow, USAGE_HEADINGS } from '../usage-table';

type UsageFlags = ConnectFlags & SubjectFlags & { json?: boolean };

const HELP_FOOTER = `
Examples:
  toolcap usage agent-7
  toolcap usage agent-7 create_ticket
  toolcap usage --rules toolcap.yaml
  toolcap usage --attr tenant=acme --json`;

function buildRow(usage: Usage, { blocks, unenforcedRules }: UsageReport, formatUnits: UnitFormatter) {
  const isBlocked = blocks.some(({ subject }) =>
    Object.entries(subject).every(([name, value]) => usage.subject[name] === value),
  );
  if (isBlocked) return buildUsageRow(usage, formatUnits, 'blocked');
  return buildUsageRow(usage, formatUnits, unenforcedRules.includes(usage.rule) ? 'not enforced' : undefined);
}

function formatUsageReport(report: UsageReport, formatUnits: UnitFormatter): string {
  const { usages, skippedRules, incomplete, blocks } = report;
  const table =
    usages.length > 0
      ? formatColumns([USAGE_HEADINGS, ...usages.map((usage) => buildRow(usage, report, formatUnits))])
      : 'No rule matches that subject.';
  const missingFields = new Set(usages.flatMap((usage) => usage.missingFields));
  const notes = [
    ...blocks.map(
      ({ subject, expiresAt }) => `Blocked: ${formatSubject(subject)}, ${formatExpiry(expiresAt)}.`,
    ),
    skippedRules.length > 0 &&
      `Skipped rules that need more fields (caller, tool or --attr): ${skippedRules.join(', ')}`,
    missingFields.size > 0 &&
      `A call may get another limit from the rules file, depending on: ${[...missingFields].join(', ')}`,
    incomplete && 'Some subjects may be missing; give more fields to narrow the search.',
  ].filter((note) => note !== false);
  return [table, ...notes.map(escapeControlCharacters)].join('\n\n');
}

async function runUsage(
  caller: string | undefined,
  tool: string | undefined,
  flags: UsageFlags,
): Promise<void> {
  const query = buildSubjectQuery(caller, tool, flags);
  const report = await callAdmin(flags, adminService.GetUsage, query);
  console.log(flags.json ? formatJson(report) : formatUsageReport(report, await loadUnitFormatter(flags)));
}

export function defineCommand(command: Command): void {
  addSubjectArguments(command)
    .description('Show the usage of a caller or tenant under each rule, with every subject that has usage')
    .option('--json', 'print the report as JSON');
  addLocalOptions(command);
  addConnectOptions(command, ADMIN_TOKEN_VARIABLE).addHelpText('after', HELP_FOOTER).action(runUsage);
}
