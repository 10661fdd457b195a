// What the commands that call AdminService share.
import type { MethodDefinition } from '@grpc/grpc-js';
import { InvalidArgumentError, Option, type Command } from 'commander';
import { paginate, type PageItem } from '../../clients/typescript/admin-client';
import { MAX_PAGE_SIZE, type PageRequest } from '../../proto/typescript/admin-messages';
import { escapeControlCharacters } from '../common/format';
import { callServer, runWithServer, type MethodCaller } from './call-server';
import { formatColumns, formatJson } from './format-output';
import { addConnectOptions, type ConnectFlags } from './options/connect-options';
import { addLocalOptions } from './options/local-options';

export type AdminFlags = ConnectFlags & { json?: boolean };
export type ListFlags = AdminFlags & { count?: number };

export const ADMIN_TOKEN_VARIABLE = 'TOOLCAP_ADMIN_TOKEN';

export const callAdmin = <Request, Response>(
  flags: ConnectFlags,
  method: MethodDefinition<Request, Response>,
  request: Request,
): Promise<Response> => callServer(flags, ADMIN_TOKEN_VARIABLE, method, request);

export const runWithAdmin = <Value>(
  flags: ConnectFlags,
  sendRequests: (callMethod: MethodCaller) => Promise<Value>,
): Promise<Value> => runWithServer(flags, ADMIN_TOKEN_VARIABLE, sendRequests);

/** Call it after the command's own options, because it starts a new group in the help. */
export function addAdminOptions(command: Command, examples: string[]): Command {
  const helpFooter = ['\nExamples:', ...examples.map((example) => `  toolcap ${example}`)].join('\n');
  command.option('--json', 'print the response as JSON');
  addLocalOptions(command);
  return addConnectOptions(command, ADMIN_TOKEN_VARIABLE).addHelpText('after', helpFooter);
}

function parseCount(text: string): number {
  if (text === 'all') return Infinity;
  if (/^[1-9]\d*$/.test(text)) return Number(text);
  throw new InvalidArgumentError('Expected a positive integer, or "all".');
}

export const createCountOption = (defaultCount?: number): Option =>
  new Option('-n, --count <number>', 'the maximum number of rows, or "all"')
    .argParser(parseCount)
    .default(defaultCount);

export function printResponse({ json }: AdminFlags, response: object, summary: string): void {
  console.log(json ? formatJson(response) : escapeControlCharacters(summary));
}

interface TableFormat<Item> {
  /** The key of the array in the JSON output, and the plural noun in messages. */
  name: string;
  headings: string[];
  buildRow: (item: Item) => (string | number)[];
}

/** Prints the first `flags.count` entries of a list method, or all of them. */
export async function printList<Request extends PageRequest, Page extends { nextPageToken: string }>(
  flags: ListFlags,
  method: MethodDefinition<Request, Page>,
  request: NoInfer<Request>,
  { name, headings, buildRow }: TableFormat<PageItem<NoInfer<Page>>>,
): Promise<void> {
  const { count = Infinity } = flags;
  const listPage = (pageRequest: Request) => callAdmin(flags, method, pageRequest);
  const items: PageItem<Page>[] = [];
  // One entry more than `count` shows whether the output is truncated.
  for await (const item of paginate(listPage, { ...request, pageSize: Math.min(count + 1, MAX_PAGE_SIZE) })) {
    if (items.push(item) > count) break;
  }
  const isTruncated = items.splice(count).length > 0;
  if (flags.json) console.log(formatJson({ [name]: items }));
  else console.log(items.length > 0 ? formatColumns([headings, ...items.map(buildRow)]) : `No ${name}.`);
  if (isTruncated) console.error(`There are more than ${count} ${name}; raise --count to see them.`);
}
