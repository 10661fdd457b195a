import type { Command } from 'commander';
import type { RuleSummary, UsageQuery } from '../../../proto/typescript/messages';
import { adminService } from '../../../proto/typescript/services';
import { formatList, formatQuantity, escapeControlCharacters } from '../../common/format';
import {
  addSubjectArguments,
  buildSubjectFilter,
  buildSubjectQuery,
  type SubjectFlags,
} from '../options/call-options';
import { ADMIN_TOKEN_VARIABLE, callAdmin } from '../admin-command';
import { createNoteOption } from '../options/change-options';
import { addConnectOptions, type ConnectFlags } from '../options/connect-options';
import { addLocalOptions } from '../options/local-options';

type ResetFlags = ConnectFlags &
  SubjectFlags & { rule?: string; all?: boolean; note?: string; json?: boolean };

const HELP_FOOTER = `
Without --rule or --all, it resets the rules whose \`per\` is exactly the fields given.

Examples:
  toolcap reset agent-7
  toolcap reset agent-7 create_ticket
  toolcap reset --rules toolcap.yaml
  toolcap reset --attr tenant=acme --rule monthly-spend
  toolcap reset agent-7 --all
  toolcap reset --rule daily-writes --all`;

/**
 * Describes the rules whose `per` is a strict superset of the query's fields, such as per-tool rules. They
 * are not reset, so they may still refuse the caller.
 */
function describeNarrowerRules(
  rules: readonly RuleSummary[],
  { caller, tool, attributes }: UsageQuery,
): string[] {
  const queryFields = Object.entries({ caller, tool, ...attributes }).filter(([, value]) => value);
  return rules
    .filter(
      ({ per }) => per.length > queryFields.length && queryFields.every(([field]) => per.includes(field)),
    )
    .map(({ name, per }) => `${name} (per ${formatList(per, 'and')})`);
}

async function runReset(
  caller: string | undefined,
  tool: string | undefined,
  flags: ResetFlags,
): Promise<void> {
  const { rule, all: allSubjects, note, json } = flags;
  // `--all` with `--rule` is for every caller, so it has no default one.
  const isFilter = allSubjects && (rule !== undefined || caller !== undefined || flags.tool !== undefined);
  const subject = (isFilter ? buildSubjectFilter : buildSubjectQuery)(caller, tool, flags);
  // List the rules first, so that no request can fail after the reset has been applied.
  const activeRules =
    rule || allSubjects || json ? [] : (await callAdmin(flags, adminService.ListRules, {})).rules;
  const report = await callAdmin(flags, adminService.Reset, {
    ...subject,
    rule,
    allSubjects,
    note,
  });
  const prefix = allSubjects ? `Reset ${formatQuantity(report.subjectCount, 'subject')}` : 'Reset';
  console.log(
    json ? JSON.stringify(report) : `${prefix}: ${escapeControlCharacters(report.rules.join(', '))}`,
  );
  const narrowerRules = formatList(describeNarrowerRules(activeRules, subject), 'and');
  if (narrowerRules) console.log(`Not reset without more fields: ${escapeControlCharacters(narrowerRules)}`);
}

export function defineCommand(command: Command): void {
  addSubjectArguments(command)
    .description('Reset the usage of one subject, or of many, to 0; overrides and grants are kept')
    .option('--rule <name>', 'reset only this rule')
    .option('--all', 'reset every subject that has the given fields; with only --rule, everyone')
    .addOption(createNoteOption())
    .option('--json', 'print the names of the reset rules as JSON');
  addLocalOptions(command);
  addConnectOptions(command, ADMIN_TOKEN_VARIABLE).addHelpText('after', HELP_FOOTER).action(runReset);
}
