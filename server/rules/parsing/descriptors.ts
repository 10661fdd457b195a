// Reads the `descriptor` and `replaces` keys of the rules of one file.
import { quoteString } from '../../common/format';
import {
  computePatternId,
  listEntryFields,
  PATTERN_ID_FIELD,
  type DescriptorPattern,
} from '../descriptors/descriptor-pattern';
import type { Declarations } from './declarations';
import type { ruleSchema, unlimitedRuleSchema } from './schema';
import type { Section } from './section';

type RuleSection = Section<typeof ruleSchema> | Section<typeof unlimitedRuleSchema>;

export class DescriptorReader {
  private readonly patternsById = new Map<string, DescriptorPattern>();
  private readonly idsByRuleName = new Map<string, string>();
  private readonly replacingRules = new Map<RuleSection, DescriptorPattern>();

  constructor(private readonly declarations: Declarations) {}

  /** Declares the pattern's fields. Rules with the same `descriptor` get the same object. */
  readPattern(section: RuleSection): DescriptorPattern | undefined {
    const { name, descriptor, replaces } = section.values;
    if (replaces && !section.hasKey('descriptor')) section.reportError(['replaces'], 'requires "descriptor"');
    if (!descriptor) return undefined;
    if (section.hasKey('match')) section.reportError(['match'], 'cannot be used with "descriptor"');
    const { domain, entries } = descriptor;
    const id = computePatternId(domain, entries);
    const fields = listEntryFields(entries);
    const pattern = this.patternsById.get(id) ?? { id, domain, entries, fields, replacedIds: [] };
    if (pattern.fields.join() !== fields.join()) {
      section.reportError(['descriptor'], 'has the same KEY_VALUE text as an earlier one, but other keys');
    }
    this.patternsById.set(id, pattern);
    for (const field of [PATTERN_ID_FIELD, ...fields]) this.declarations.attributes.add(field);
    if (name !== undefined) this.idsByRuleName.set(name, id);
    if (replaces) this.replacingRules.set(section, pattern);
    return pattern;
  }

  /** Resolves `replaces`, so it must follow the last `readPattern`. Returns the patterns in file order. */
  resolvePatterns(): DescriptorPattern[] {
    for (const [section, pattern] of this.replacingRules) {
      for (const [i, name] of section.values.replaces!.entries()) {
        const id = this.idsByRuleName.get(name);
        if (id !== undefined && id !== pattern.id) pattern.replacedIds.push(id);
        else
          section.reportError(
            ['replaces', i],
            `${quoteString(name)} must name a rule with another "descriptor"`,
          );
      }
    }
    return [...this.patternsById.values()];
  }
}
