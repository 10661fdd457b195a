import type { Command } from 'commander';
import { adminService } from '../../../proto/typescript/services';
import { addAdminOptions, createCountOption, printList, type ListFlags } from '../admin-command';
import { loadUnitFormatter } from '../rule-units';
import { buildUsageRow, USAGE_HEADINGS } from '../usage-table';

async function runTop(flags: ListFlags & { rule: string }) {
  const formatUnits = await loadUnitFormatter(flags);
  await printList(
    flags,
    adminService.ListUsage,
    { rule: flags.rule },
    { name: 'usages', headings: USAGE_HEADINGS, buildRow: (usage) => buildUsageRow(usage, formatUnits) },
  );
}

export function defineCommand(command: Command): void {
  command
    .description("List a rule's subjects over all replicas, highest share of the limit first")
    .requiredOption('--rule <name>', 'the rule')
    .addOption(createCountOption(20));
  addAdminOptions(command, ['top --rule daily-writes --count 5']).action(runTop);
}
