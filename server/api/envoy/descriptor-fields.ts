// Converts the pattern that each descriptor selects to the fields that the rules with that `descriptor` match.
import type { RateLimitDescriptor } from '../../../proto/typescript/generated/envoy/service/ratelimit/v3/rls';
import { encodeEntryValue } from '../../limiter/entry-value';
import type { GroupMember } from '../../limiter/group-member';
import { PATTERN_ID_FIELD } from '../../rules/descriptors/descriptor-pattern';
import type { DescriptorTree } from '../../rules/descriptors/descriptor-tree';

/** `members[i]` is the member of `descriptors[i]`. */
export function addDescriptorFields(
  tree: DescriptorTree,
  domain: string,
  descriptors: readonly RateLimitDescriptor[],
  members: readonly GroupMember[],
): void {
  const patterns = descriptors.map(({ entries = [] }) => tree.findPattern(domain, entries));
  // A descriptor with its own limit neither replaces another nor is replaced.
  const replacedIds = new Set(
    patterns.flatMap((pattern, i) => (pattern && !descriptors[i]!.limit ? pattern.replacedIds : [])),
  );
  for (const [i, pattern] of patterns.entries()) {
    const { entries = [], limit } = descriptors[i]!;
    if (!pattern || (!limit && replacedIds.has(pattern.id))) continue;
    const { fields } = members[i]!;
    fields[PATTERN_ID_FIELD] = pattern.id;
    for (const [j, entry] of entries.entries()) {
      fields[pattern.fields[j]!] = encodeEntryValue(pattern.entries[j]!.key, entry);
    }
  }
}
