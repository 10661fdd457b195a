import type { Command } from 'commander';
import type { Amounts, Attributes, Decision, RuleStatus } from '../../../proto/typescript/messages';
import {
  findDecidingStatus,
  formatLimit,
  formatRemaining,
  formatRemainingCapacity,
} from '../../../proto/typescript/remaining-capacity';
import { limiterService } from '../../../proto/typescript/services';
import { escapeControlCharacters } from '../../common/format';
import { formatColumns, formatWait } from '../format-output';
import {
  createAmountOption,
  createArgumentsOption,
  createAttributeOption,
  parseUnits,
} from '../options/call-options';
import { callServer } from '../call-server';
import { addConnectOptions, type ConnectFlags } from '../options/connect-options';

interface AskFlags extends ConnectFlags {
  cost?: number;
  attr?: Attributes;
  amount?: Amounts;
  args?: string;
  dryRun?: boolean;
  reserve?: boolean;
  json?: boolean;
}

const TOKEN_VARIABLE = 'TOOLCAP_TOKEN';

const HELP_FOOTER = `
Exit status: 0 allowed, 1 refused, 2 error.

Examples:
  toolcap ask agent-7 create_ticket
  toolcap ask agent-7 render --cost 5 --attr plan=pro --dry-run`;

function formatSummary(decision: Decision): string {
  const { allowed, reason, rule, retryAfterMs } = decision;
  const ruleName = escapeControlCharacters(rule);
  const retryAdvice = `retry in ${formatWait(retryAfterMs)}`;
  if (reason === 'REASON_NO_RULE') return `${allowed ? 'allowed' : 'refused'}: no rule matches`;
  if (reason === 'REASON_BLOCKED') {
    const advice = retryAfterMs > 0 ? retryAdvice : 'the block does not expire';
    return `refused: an operator has blocked this call; ${advice} (see \`toolcap block --list\`)`;
  }
  if (reason === 'REASON_INVALID_ARGUMENT') return `refused by ${ruleName}: invalid argument`;
  if (reason === 'REASON_NEVER_FITS')
    return `refused by ${ruleName}: cost exceeds capacity (limit ${formatLimit(decision)})`;
  if (reason === 'REASON_STORE_UNAVAILABLE') {
    return allowed
      ? 'allowed: the store is unavailable'
      : `refused: the store is unavailable; ${retryAdvice}`;
  }
  return allowed
    ? `allowed: ${formatRemaining(findDecidingStatus(decision)!)} under ${ruleName}`
    : `refused by ${ruleName}: ${retryAdvice}`;
}

function buildRuleRow(status: RuleStatus): string[] {
  const { name, shadow, allowed, retryAfterMs } = status;
  const refusal = retryAfterMs > 0 ? `retry in ${formatWait(retryAfterMs)}` : 'cost exceeds capacity';
  return [`  ${name}${shadow ? ' (shadow)' : ''}`, formatRemaining(status), allowed ? '' : refusal];
}

function formatDecision(decision: Decision, isDryRun = false): string {
  const { rules, degraded, receipt } = decision;
  const notes = `${degraded ? ' (degraded)' : ''}${isDryRun ? ' (dry run)' : ''}`;
  const lines = [formatSummary(decision) + notes];
  if (decision.message) lines.push(escapeControlCharacters(decision.message));
  const remainingCapacity = formatRemainingCapacity(decision);
  if (remainingCapacity) lines.push(escapeControlCharacters(remainingCapacity));
  if (rules.some(({ name }) => name !== decision.rule)) lines.push(formatColumns(rules.map(buildRuleRow)));
  if (receipt) lines.push(`receipt: ${escapeControlCharacters(receipt)}`);
  return lines.join('\n');
}

async function runAsk(caller: string, tool: string, flags: AskFlags): Promise<void> {
  const { cost, attr: attributes, amount: amounts, dryRun, reserve } = flags;
  const call = { caller, tool, cost, attributes, amounts, dryRun, reserve, arguments: flags.args };
  const decision = await callServer(flags, TOKEN_VARIABLE, limiterService.ShouldAllow, call);
  console.log(flags.json ? JSON.stringify(decision) : formatDecision(decision, dryRun));
  process.exitCode = decision.allowed ? 0 : 1;
}

export function defineCommand(command: Command): void {
  command
    .description('Request a decision from a running server, and charge the call if it is allowed')
    .argument('<caller>', 'the caller')
    .argument('<tool>', 'the tool')
    .option('--cost <units>', "the cost of the call (default: the rules file's cost, or 1)", parseUnits)
    .addOption(createAttributeOption())
    .addOption(createAmountOption())
    .addOption(createArgumentsOption())
    .option('--dry-run', 'return the decision without charging')
    .option('--reserve', 'request a receipt for settling the actual costs')
    .option('--json', 'print the full decision as JSON');
  addConnectOptions(command, TOKEN_VARIABLE).addHelpText('after', HELP_FOOTER).action(runAsk);
}
