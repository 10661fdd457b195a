// The flags that describe a call or a subject.
import { InvalidArgumentError, Option, type Command } from 'commander';
import type { Attributes, UsageQuery } from '../../../proto/typescript/messages';
import { validateAmount } from '../../../proto/typescript/validation';
import { getDefaultCaller } from './local-options';

export function parseUnits(text: string): number {
  const units = /^\d+$/.test(text) ? Number(text) : NaN;
  const validationError = validateAmount(units);
  if (validationError) throw new InvalidArgumentError(`It ${validationError}.`);
  return units;
}

/** Creates the parser of a repeatable NAME=VALUE flag. */
const createPairCollector =
  <Value>(parseValue: (text: string) => Value) =>
  (pair: string, previousPairs: Record<string, Value> = {}): Record<string, Value> => {
    const separatorIndex = pair.indexOf('=');
    if (separatorIndex < 1) throw new InvalidArgumentError('Expected NAME=VALUE.');
    const name = pair.slice(0, separatorIndex);
    if (Object.hasOwn(previousPairs, name)) throw new InvalidArgumentError('That name already has a value.');
    return { ...previousPairs, [name]: parseValue(pair.slice(separatorIndex + 1)) };
  };

export const createAttributeOption = (): Option =>
  new Option('--attr <name=value>', 'an attribute, such as plan=pro; repeatable').argParser(
    createPairCollector(String),
  );

export const createAmountOption = (): Option =>
  new Option('--amount <name=units>', 'an amount, such as tokens=900; repeatable').argParser(
    createPairCollector(parseUnits),
  );

export interface SubjectFlags {
  attr?: Attributes;
  tool?: string;
  rules?: string;
}

export const addSubjectArguments = (command: Command): Command =>
  command
    .argument('[caller]', 'the caller')
    .argument('[tool]', 'the tool')
    .option('--tool <tool>', 'the tool, for a subject without a caller')
    .addOption(createAttributeOption());

export function buildSubjectQuery(
  caller: string | undefined,
  tool: string | undefined,
  flags: SubjectFlags,
): UsageQuery {
  if (tool !== undefined && flags.tool !== undefined)
    throw new Error('the tool argument and --tool are mutually exclusive');
  // With `--rules`, the default is the caller of `toolcap mcp`.
  if (flags.rules !== undefined && !flags.attr) caller ??= getDefaultCaller();
  return { caller, tool: tool ?? flags.tool, attributes: flags.attr };
}

/** For a request that applies to every subject with the given fields. It has no default caller. */
export function buildSubjectFilter(
  caller: string | undefined,
  tool: string | undefined,
  flags: SubjectFlags,
): UsageQuery {
  return buildSubjectQuery(caller, tool, { ...flags, rules: undefined });
}

export const createArgumentsOption = (): Option =>
  new Option('--args <json>', `the tool's arguments, such as '{"amount": 19.99}'`);
