import { InvalidArgumentError, type Command } from 'commander';
import type { Spend } from '../../../proto/typescript/admin-messages';
import { adminService } from '../../../proto/typescript/services';
import { MICROS_PER_DOLLAR } from '../../../proto/typescript/dollars';
import { addAdminOptions, createCountOption, printList, type ListFlags } from '../admin-command';
import { SPEND_RETENTION_DAYS } from '../../store/tables/spend-table';

const HEADINGS = ['CALLER', 'MODEL', 'REQUESTS', 'INPUT TOKENS', 'OUTPUT TOKENS', 'USD'];

function parseDayCount(text: string): number {
  if (/^[1-9]\d*$/.test(text) && Number(text) <= SPEND_RETENTION_DAYS) return Number(text);
  throw new InvalidArgumentError(`Expected an integer from 1 to ${SPEND_RETENTION_DAYS}.`);
}

const buildRow = ({ caller, model, requestCount, inputTokens, outputTokens, usdMicros }: Spend) => [
  caller,
  model,
  requestCount,
  inputTokens,
  outputTokens,
  (usdMicros / MICROS_PER_DOLLAR).toFixed(6),
];

const runSpend = (caller: string | undefined, flags: ListFlags & { days: number }) =>
  printList(
    flags,
    adminService.ListSpend,
    { caller, dayCount: flags.days },
    { name: 'entries', headings: HEADINGS, buildRow },
  );

export function defineCommand(command: Command): void {
  command
    .description("List the proxy's LLM spend for each caller and model, highest cost first")
    .argument('[caller]', 'only this caller')
    .option('--days <number>', 'the number of UTC days to sum, ending with today', parseDayCount, 30)
    .addOption(createCountOption(20));
  addAdminOptions(command, ['spend', 'spend agent-7 --days 1 --json']).action(runSpend);
}
