import type { Command } from 'commander';
import type { AuditEvent, AuditValue } from '../../../proto/typescript/admin-messages';
import { adminService } from '../../../proto/typescript/services';
import { addAdminOptions, createCountOption, printList, type ListFlags } from '../admin-command';
import { formatSubject } from '../format-output';
import { loadUnitFormatter, type UnitFormatter } from '../rule-units';

const NUMBER_FIELDS = ['limit', 'burst', 'amount', 'used'] as const;

function formatValue(value: AuditValue | undefined, rule: string, formatUnits: UnitFormatter): string {
  if (!value) return '-';
  const parts = NUMBER_FIELDS.flatMap((name) =>
    value[name] === undefined ? [] : `${name}=${formatUnits(rule, value[name])}`,
  );
  if (value.expiresAt) parts.push(`until ${value.expiresAt}`);
  return parts.join(' ') || 'no expiry';
}

const buildRow = (
  { time, action, rule, subject, oldValue, newValue, note }: AuditEvent,
  formatUnits: UnitFormatter,
): string[] => [
  time,
  action,
  rule || '-',
  Object.keys(subject).length > 0 ? formatSubject(subject) : '-',
  formatValue(oldValue, rule, formatUnits),
  formatValue(newValue, rule, formatUnits),
  note,
];

async function runAudit(flags: ListFlags) {
  const formatUnits = await loadUnitFormatter(flags);
  await printList(
    flags,
    adminService.ListAuditEvents,
    {},
    {
      name: 'events',
      headings: ['TIME', 'ACTION', 'RULE', 'SUBJECT', 'OLD', 'NEW', 'NOTE'],
      buildRow: (event) => buildRow(event, formatUnits),
    },
  );
}

export function defineCommand(command: Command): void {
  command
    .description('List the changes made through the admin API, newest first')
    .addOption(createCountOption(20));
  addAdminOptions(command, ['audit', 'audit --count all --json']).action(runAudit);
}
