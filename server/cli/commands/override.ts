import type { Command } from 'commander';
import { adminService } from '../../../proto/typescript/services';
import { formatCount, formatQuantity } from '../../common/format';
import { addAdminOptions, callAdmin, createCountOption, printList, printResponse } from '../admin-command';
import type { ListFlags } from '../admin-command';
import { formatExpiry, formatSubject } from '../format-output';
import { addSubjectArguments, buildSubjectQuery } from '../options/call-options';
import { createExpiryOption, createNoteOption, type ChangeFlags } from '../options/change-options';
import { addTimeOptions } from '../options/time-options';
import { importOverrides, type ImportFlags } from '../override-import/import-overrides';
import { assertDollarRule, loadUnitFormatter, parseQuantity, type Quantity } from '../rule-units';

type OverrideFlags = ChangeFlags & { rule: string; limit?: Quantity; burst?: Quantity };

async function runSet(caller: string | undefined, tool: string | undefined, flags: OverrideFlags) {
  const { rule, limit, burst, expiresAt, note } = flags;
  const query = buildSubjectQuery(caller, tool, flags);
  await assertDollarRule(flags, rule, { '--limit': limit, '--burst': burst });
  const formatUnits = await loadUnitFormatter(flags);
  const request = { ...query, rule, limit: limit!.units, burst: burst?.units, expiresAt, note };
  const response = await callAdmin(flags, adminService.SetOverride, request);
  const { subject, expiresAt: expiry } = response.override;
  printResponse(
    flags,
    response,
    `Set ${rule} to ${formatUnits(rule, request.limit)} for ${formatSubject(subject)}, ${formatExpiry(expiry)}.`,
  );
}

async function runDelete(caller: string | undefined, tool: string | undefined, flags: OverrideFlags) {
  const request = { ...buildSubjectQuery(caller, tool, flags), rule: flags.rule, note: flags.note };
  const response = await callAdmin(flags, adminService.DeleteOverride, request);
  printResponse(
    flags,
    response,
    response.deleted ? 'Deleted the override.' : 'That subject has no override.',
  );
  if (!response.deleted) process.exitCode = 1;
}

async function runList(flags: ListFlags & { rule?: string }) {
  const formatUnits = await loadUnitFormatter(flags);
  await printList(
    flags,
    adminService.ListOverrides,
    { rule: flags.rule },
    {
      name: 'overrides',
      headings: ['RULE', 'SUBJECT', 'LIMIT', 'BURST', 'EXPIRES', 'NOTE'],
      buildRow: ({ rule, subject, limit, burst, expiresAt, note }) => [
        rule,
        formatSubject(subject),
        formatUnits(rule, limit),
        burst === undefined ? '-' : formatUnits(rule, burst),
        expiresAt || '-',
        note,
      ],
    },
  );
}

async function runImport(path: string, flags: ImportFlags) {
  const report = await importOverrides(path, flags);
  const rows = formatQuantity(report.rowCount, 'override');
  const summary = flags.dryRun
    ? `Validated ${rows}; nothing was changed.`
    : `Imported ${rows}: ${formatCount(report.changedCount)} new or changed.`;
  printResponse(flags, report, summary);
}

export function defineCommand(command: Command): void {
  command.description("Replace a rule's limit for single subjects, without editing the rules file");

  const setCommand = addSubjectArguments(command.command('set'))
    .description("Set one subject's limit on every replica; its usage is kept")
    .requiredOption('--rule <name>', 'the rule')
    .requiredOption(
      '--limit <units>',
      'the units per window, or dollars; 0 refuses every call',
      parseQuantity,
    )
    .option('--burst <units>', 'the capacity of a token bucket (default: the limit)', parseQuantity)
    .addOption(createExpiryOption())
    .addOption(createNoteOption());
  addAdminOptions(setCommand, [
    'override set alice --rule daily-writes --limit 1000 --expires-at 7d',
    "override set --attr tenant=acme --rule monthly-spend --limit '$500'",
  ]).action(runSet);

  const deleteCommand = addSubjectArguments(command.command('delete'))
    .description("Restore the rules file's limit for one subject; exits 1 if it has no override")
    .requiredOption('--rule <name>', 'the rule')
    .addOption(createNoteOption());
  addAdminOptions(deleteCommand, ['override delete alice --rule daily-writes']).action(runDelete);

  const listCommand = command
    .command('list')
    .description('List the overrides in force')
    .option('--rule <name>', 'list only the overrides of this rule')
    .addOption(createCountOption());
  addAdminOptions(listCommand, ['override list --rule daily-writes']).action(runList);

  const importCommand = command
    .command('import')
    .summary('Set the overrides in a CSV or JSON Lines file')
    .description(
      'Set the overrides in a CSV or JSON Lines file, or none if a row is invalid. The columns are rule, limit, ' +
        "each field of the rule's `per`, and optionally burst, expires_at and note. Other overrides are kept.",
    )
    .argument('<file>', 'the file, or - for standard input')
    .option('--rule <name>', 'the rule of the rows that name none')
    .option('--ignore-column <name>', 'a column to ignore; repeatable', (name, names?: string[]) => [
      ...(names ?? []),
      name,
    ])
    .option('--dry-run', 'validate the file, and change nothing');
  addAdminOptions(addTimeOptions(importCommand, 'none'), ['override import plans.csv']).action(runImport);
}
