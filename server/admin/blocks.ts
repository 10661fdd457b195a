// Changes and lists the blocks, which limiter/block-list.ts enforces.
import type { Block, BlockRequest, PageRequest, UnblockRequest } from '../../proto/typescript/admin-messages';
import type { Attributes, UsageQuery } from '../../proto/typescript/messages';
import { MAX_BLOCKS, type StoredBlock } from '../limiter/block-list';
import type { Limiter } from '../limiter/limiter';
import type { Fields, RuleSet } from '../rules/types';
import {
  assertNoEmptyField,
  listPresentFields,
  includesFields,
  parseQueryFields,
  pickFields,
  requireFields,
} from './query';
import { defineHandler, formatTime, InvalidRequestError, parseExpiry, parseString } from './request';
import { readTablePage } from './table-pages';

const MAX_FOUND_BLOCKS = 20;

function parseBlockFields(rules: RuleSet, request: UsageQuery): Attributes {
  const fields = requireFields(parseQueryFields(rules, request));
  assertNoEmptyField(request, fields);
  const argumentName = listPresentFields(fields).find((name) => rules.argumentFields.has(name));
  if (argumentName) {
    throw new InvalidRequestError(
      `a block cannot name the argument ${argumentName}; set an override with a limit of 0`,
    );
  }
  return pickFields(rules.getSubjectFields(fields), listPresentFields(fields).sort());
}

const getEntryId = (subject: Attributes): string =>
  JSON.stringify(
    Object.keys(subject)
      .sort()
      .map((name) => [name, subject[name]]),
  );

const formatBlock = ({ value, expiresMs }: { value: StoredBlock; expiresMs: number }): Block => ({
  subject: value.subject,
  expiresAt: formatTime(expiresMs),
  note: value.note ?? '',
});

/** The blocks that share a field with `fields` and contradict none, and those that match one of `calls`. */
export function findBlocks({ blockList, store }: Limiter, fields: Fields, calls: readonly Fields[]): Block[] {
  const blocks: Block[] = [];
  const nowMs = store.getTimeMs();
  const names = listPresentFields(fields);
  for (const entry of blockList.mirror.listEntries()) {
    const { subject } = entry.value;
    const sharedNames = names.filter((name) => subject[name] !== undefined);
    const isMatch =
      (sharedNames.length > 0 && sharedNames.every((name) => subject[name] === fields[name])) ||
      calls.some((call) => includesFields(call, subject));
    if (isMatch && entry.expiresMs > nowMs && blocks.push(formatBlock(entry)) === MAX_FOUND_BLOCKS) break;
  }
  return blocks;
}

export const setBlock = defineHandler(
  async ({ rules, store, blockList: { mirror } }: Limiter, request: BlockRequest) => {
    const value = {
      subject: parseBlockFields(rules, request),
      note: parseString('note', request.note) || undefined,
    };
    const entry = {
      id: getEntryId(value.subject),
      value,
      expiresMs: parseExpiry(request.expiresAt, store.getTimeMs()),
    };
    const { status } = await mirror.table.putEntry(entry, { action: 'block', ...value });
    if (status === 'full') throw new InvalidRequestError(`the store has its maximum of ${MAX_BLOCKS} blocks`);
    await mirror.synchronizeEntries();
    return { block: formatBlock(entry) };
  },
);

export const deleteBlock = defineHandler(
  async ({ rules, blockList: { mirror } }: Limiter, request: UnblockRequest) => {
    const { caller, tool, attributes } = request;
    const note = parseString('note', request.note);
    // A block made under other rules may have an undeclared attribute or another normal form, so the fields are also
    // tried as ListBlocks shows them.
    const literalSubject = pickFields({
      ...attributes,
      caller: caller || undefined,
      tool: tool || undefined,
    });
    const isLiteral = mirror.getValue(getEntryId(literalSubject)) !== undefined;
    const subject = isLiteral ? literalSubject : parseBlockFields(rules, request);
    const { status } = await mirror.table.deleteEntry(getEntryId(subject), {
      action: 'unblock',
      subject,
      note,
    });
    await mirror.synchronizeEntries();
    return { deleted: status === 'changed' };
  },
);

export const listBlocks = defineHandler(async ({ blockList }: Limiter, request: PageRequest) => {
  const { items, nextPageToken } = await readTablePage(blockList.mirror.table, request, formatBlock);
  return { blocks: items, nextPageToken };
});
