import type { Command } from 'commander';
import type { ApiKey } from '../../../proto/typescript/admin-messages';
import type { Attributes } from '../../../proto/typescript/messages';
import { adminService } from '../../../proto/typescript/services';
import { ADMIN_TOKEN_VARIABLE, callAdmin, createCountOption, printList } from '../admin-command';
import { createExpiryOption } from '../options/change-options';
import { createAttributeOption } from '../options/call-options';
import { addConnectOptions, type ConnectFlags } from '../options/connect-options';

type KeyFlags = ConnectFlags & { attr?: Attributes; expiresAt?: string; note?: string; json?: boolean };

const HELP_FOOTER = `
Examples:
  toolcap key create agent-7 --attr plan=pro
  toolcap key list
  toolcap key revoke 5f2b8c1d9e0a4b37`;

async function runCreate(caller: string, flags: KeyFlags): Promise<void> {
  const { attr: attributes, expiresAt, note, json } = flags;
  const request = { caller, attributes, expiresAt, note };
  const { id, key } = await callAdmin(flags, adminService.CreateKey, request);
  // Standard output has only the key, so that a script can capture it.
  console.log(json ? JSON.stringify({ id, key }) : key);
  if (!json) console.error(`Created the key ${id}. It cannot be shown again.`);
}

const formatKeyRow = ({ id, caller, attributes, createdAt, expiresAt, note }: ApiKey): string[] => {
  const pairs = Object.entries(attributes).map((pair) => pair.join('='));
  return [id, caller, pairs.join(' '), createdAt, expiresAt, note];
};

const runList = (flags: KeyFlags) =>
  printList(
    flags,
    adminService.ListKeys,
    {},
    {
      name: 'keys',
      headings: ['ID', 'CALLER', 'ATTRIBUTES', 'CREATED', 'EXPIRES', 'NOTE'],
      buildRow: formatKeyRow,
    },
  );

async function runRevoke(id: string, flags: KeyFlags): Promise<void> {
  const { revoked } = await callAdmin(flags, adminService.RevokeKey, {
    id,
    note: flags.note,
  });
  if (!revoked) throw new Error('no key has this id; `toolcap key list` shows the ids');
  console.log(`Revoked the key ${id}.`);
}

export function defineCommand(command: Command): void {
  command.description('Create, list and revoke API keys for the proxy').addHelpText('after', HELP_FOOTER);
  const subcommands = [
    command
      .command('create')
      .description('Create a key, and print it once')
      .argument('<caller>', 'the caller of every request with this key')
      .addOption(createAttributeOption())
      .addOption(createExpiryOption())
      .option('--note <text>', 'free text')
      .option('--json', 'print the id and the key as JSON')
      .action(runCreate),
    command
      .command('list')
      .description('List the keys')
      .addOption(createCountOption())
      .option('--json', 'print JSON')
      .action(runList),
    command
      .command('revoke')
      .description('Revoke a key on every replica')
      .argument('<id>', "the key's id")
      .option('--note <text>', 'free text, for the audit list')
      .action(runRevoke),
  ];
  for (const subcommand of subcommands) addConnectOptions(subcommand, ADMIN_TOKEN_VARIABLE);
}
