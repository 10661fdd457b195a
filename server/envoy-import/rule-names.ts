import { escapeControlCharacters } from '../common/format';
import { computePatternId, formatEntry } from '../rules/descriptors/descriptor-pattern';
import { ruleNameSchema } from '../rules/parsing/values';
import type { ConfigDescriptor } from './config-reader';

/** Leaves room for a pattern id in a rule name. */
const MAX_PREFIX_LENGTH = 100;

/**
 * Names each rule after its limit's `name`, or else its path, such as `api/plan=free/user`. A name that is invalid
 * or not unique gets the id of its pattern, so no name depends on the order of the configs.
 */
export function assignRuleNames(descriptors: readonly ConfigDescriptor[]): Map<ConfigDescriptor, string> {
  const baseNames = descriptors.map(
    ({ name, domain, entries }) => name || [domain, ...entries.map(formatEntry)].join('/'),
  );
  const useCounts = new Map<string, number>();
  for (const name of baseNames) useCounts.set(name, (useCounts.get(name) ?? 0) + 1);
  return new Map(
    descriptors.map((descriptor, i) => {
      const name = baseNames[i]!;
      if (useCounts.get(name) === 1 && ruleNameSchema.safeParse(name).data === name)
        return [descriptor, name];
      const prefix = escapeControlCharacters(name.slice(0, MAX_PREFIX_LENGTH))
        .normalize()
        .slice(0, MAX_PREFIX_LENGTH);
      const id = computePatternId(descriptor.domain, descriptor.entries);
      return [descriptor, `${prefix.toWellFormed()} ${id}`.trim()];
    }),
  );
}
