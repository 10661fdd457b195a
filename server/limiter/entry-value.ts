// Encodes the value of an Envoy descriptor's entry as a field. Part of the stored format: see docs/format.md.
import { validateString } from '../../proto/typescript/validation';
import type { DescriptorEntry } from '../rules/descriptors/descriptor-pattern';
import { computeDigest } from '../store/keys';

const DIGEST_PREFIX = 'sha256:';

/** Envoy's service counts values that a field cannot hold, such as an empty one, so those become a digest. */
export function encodeEntryValue(
  patternKey: string,
  { key = '', value = '' }: Partial<DescriptorEntry>,
): string {
  const compositeKey = `${key}_${value}`;
  // The keys differ if an underscore makes two composite keys equal.
  const text =
    key === patternKey
      ? value
      : compositeKey.startsWith(`${patternKey}_`)
        ? compositeKey.slice(patternKey.length + 1)
        : '';
  const isValid = text !== '' && !text.startsWith(DIGEST_PREFIX) && !validateString(text);
  return isValid ? text : DIGEST_PREFIX + computeDigest(compositeKey);
}
