import type { Command } from 'commander';
import type { Alert } from '../../../proto/typescript/admin-messages';
import { adminService } from '../../../proto/typescript/services';
import { addAdminOptions, createCountOption, printList, type ListFlags } from '../admin-command';
import { formatSubject } from '../format-output';
import { loadUnitFormatter, type UnitFormatter } from '../rule-units';

const HEADINGS = [
  'TIME',
  'RULE',
  'SUBJECT',
  'THRESHOLD',
  'USED',
  'LIMIT',
  'DELIVERY',
  'ATTEMPTS',
  'LAST ERROR',
];

function buildRow(alert: Alert, formatUnits: UnitFormatter): (string | number)[] {
  const { time, rule, subject, threshold, used, limit, deliveryState, attemptCount, lastError } = alert;
  const delivery = deliveryState.replace('DELIVERY_STATE_', '').toLowerCase();
  return [
    time,
    rule,
    formatSubject(subject),
    `${threshold}%`,
    formatUnits(rule, used),
    formatUnits(rule, limit),
    delivery,
    attemptCount,
    lastError,
  ];
}

async function runAlerts(flags: ListFlags) {
  const formatUnits = await loadUnitFormatter(flags);
  await printList(
    flags,
    adminService.ListAlerts,
    {},
    { name: 'alerts', headings: HEADINGS, buildRow: (alert) => buildRow(alert, formatUnits) },
  );
}

export function defineCommand(command: Command): void {
  command
    .description('List recent threshold alerts and their delivery state, newest first')
    .addOption(createCountOption(20));
  addAdminOptions(command, ['alerts --count 100']).action(runAlerts);
}
