// A rule's `descriptor` selects Envoy descriptors as Envoy's own rate limit service does. The RLS API looks up each
// descriptor in a DescriptorTree and converts the result to fields, so the limiter sees an ordinary rule.
import { hash } from 'node:crypto';

/** Its value is the `id` of the pattern that a descriptor selected. */
export const PATTERN_ID_FIELD = 'envoy.descriptor';
const ENTRY_FIELD_PREFIX = 'entry.';
export const MAX_DESCRIPTOR_ENTRIES = 32;

/** With the prefix and a suffix, a field's name stays within the 64 characters of an attribute's name. */
const MAX_FIELD_KEY_LENGTH = 54;
const PATTERN_ID_LENGTH = 16;

export interface DescriptorEntry {
  readonly key: string;
  /** In a pattern, an empty value matches the values that no sibling matches. */
  readonly value: string;
}

export interface DescriptorPattern {
  readonly id: string;
  readonly domain: string;
  readonly entries: readonly DescriptorEntry[];
  /** The field that receives the value of each entry. */
  readonly fields: readonly string[];
  /** The ids of the patterns that are ignored in a request that also has this one. */
  readonly replacedIds: string[];
}

/** Envoy's service identifies a pattern's entry by this text. */
export const formatCompositeKey = ({ key, value }: DescriptorEntry): string =>
  value ? `${key}_${value}` : key;

/** Formats `entry` in the syntax of the rules file. */
export const formatEntry = ({ key, value }: DescriptorEntry): string => (value ? `${key}=${value}` : key);

export function parseEntry(text: string): DescriptorEntry {
  const index = text.indexOf('=');
  return index < 0 ? { key: text, value: '' } : { key: text.slice(0, index), value: text.slice(index + 1) };
}

export const computePatternId = (domain: string, entries: readonly DescriptorEntry[]): string =>
  hash('sha256', JSON.stringify([domain, entries.map(formatCompositeKey)]), 'hex').slice(
    0,
    PATTERN_ID_LENGTH,
  );

/** Part of the stored format, because subjects contain these names. A repeated name gets `.2`, `.3` and so on. */
export function listEntryFields(entries: readonly DescriptorEntry[]): string[] {
  const fields: string[] = [];
  for (const { key } of entries) {
    const baseName = key
      .slice(0, MAX_FIELD_KEY_LENGTH)
      .replace(/[^\w.-]/g, '_')
      .toLowerCase();
    let field = ENTRY_FIELD_PREFIX + baseName;
    for (let suffix = 2; fields.includes(field); suffix++)
      field = `${ENTRY_FIELD_PREFIX}${baseName}.${suffix}`;
    fields.push(field);
  }
  return fields;
}
