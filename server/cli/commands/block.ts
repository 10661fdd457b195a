import { Option, type Command } from 'commander';
import { adminService } from '../../../proto/typescript/services';
import { addAdminOptions, callAdmin, createCountOption, printList, printResponse } from '../admin-command';
import { formatExpiry, formatSubject } from '../format-output';
import { addSubjectArguments, buildSubjectFilter } from '../options/call-options';
import { createExpiryOption, createNoteOption, type ChangeFlags } from '../options/change-options';

type BlockFlags = ChangeFlags & { list?: boolean };

const printBlocks = (flags: BlockFlags) =>
  printList(
    flags,
    adminService.ListBlocks,
    {},
    {
      name: 'blocks',
      headings: ['FIELDS', 'EXPIRES', 'NOTE'],
      buildRow: ({ subject, expiresAt, note }) => [formatSubject(subject), expiresAt || '-', note],
    },
  );

async function runBlock(caller: string | undefined, tool: string | undefined, flags: BlockFlags) {
  const { expiresAt, note, list } = flags;
  if (list && caller !== undefined) throw new Error('--list takes no caller');
  if (list) return printBlocks(flags);
  const request = { ...buildSubjectFilter(caller, tool, flags), expiresAt, note };
  const response = await callAdmin(flags, adminService.Block, request);
  const { subject, expiresAt: expiry } = response.block;
  printResponse(flags, response, `Blocked ${formatSubject(subject)}, ${formatExpiry(expiry)}.`);
}

export function defineCommand(command: Command): void {
  addSubjectArguments(command)
    .description('Refuse every call that has all the given fields, on every replica within 1 s')
    .addOption(createExpiryOption())
    .addOption(createNoteOption())
    .addOption(
      new Option('--list', 'list the blocks in force').conflicts(['expiresAt', 'note', 'tool', 'attr']),
    )
    .addOption(createCountOption().implies({ list: true }));
  addAdminOptions(command, [
    "block agent-7 --expires-at 2h --note 'stuck in a loop'",
    'block --tool delete_repo',
    'block --list',
  ]).action(runBlock);
}
