// Applies field types to values. Every normalization is idempotent, so a decision log, which has normalized
// values, replays to the same decisions.
import type { Fields, FieldType, FieldTypes, RuleSet } from '../types';
import { maskIpAddress, normalizeIpAddress } from '../../../proto/typescript/ip-address';
import { normalizeUrlPath } from './url-path';

export const IP_TYPE = { name: 'ip', prefixLength: 64 } as const satisfies FieldType;
export const URL_PATH_TYPE: FieldType = { name: 'url_path' };

/** The default type of a value under each of these lower-case descriptor keys and header names. */
export const TYPES_BY_GATEWAY_KEY: FieldTypes = new Map<string, FieldType>([
  ['remote_address', IP_TYPE],
  ['path', URL_PATH_TYPE],
  [':path', URL_PATH_TYPE],
  ['x-forwarded-uri', URL_PATH_TYPE],
  ['x-original-uri', URL_PATH_TYPE],
]);

const NORMALIZERS: Record<FieldType['name'], (value: string) => string> = {
  ip: normalizeIpAddress,
  url_path: normalizeUrlPath,
  // Lower case can have a composed form that upper case lacks, so NFC is applied again.
  lowercase: (value) => value.trim().normalize().toLowerCase().normalize(),
  none: (value) => value,
};

/** Returns the value that patterns are matched against. */
export const normalizeValue = ({ name }: FieldType, value: string): string => NORMALIZERS[name](value);

/** Returns the value that identifies a subject. */
export const getSubjectValue = (type: FieldType, normalizedValue: string): string =>
  type.name === 'ip' ? maskIpAddress(normalizedValue, type.prefixLength) : normalizedValue;

export const formatFieldType = (type: FieldType | undefined): string =>
  type?.name === 'ip' ? `ip/${type.prefixLength}` : (type?.name ?? 'none');

export function createFieldNormalizer(fieldTypes: FieldTypes): RuleSet['normalizeFields'] {
  if (fieldTypes.size === 0) return undefined;
  const entries = [...fieldTypes].map(([field, type]) => {
    // A blank caller or tool must stay present, or it would bypass the pattern `*`.
    const blankValue = field === 'caller' || field === 'tool' ? ' ' : undefined;
    return { field, type, blankValue };
  });
  return (fields) => {
    for (const { field, type, blankValue } of entries) {
      const value = fields[field];
      if (value !== undefined) fields[field] = normalizeValue(type, value) || blankValue;
    }
  };
}

const returnFields = (fields: Fields): Fields => fields;

export function createSubjectMapper(fieldTypes: FieldTypes): RuleSet['getSubjectFields'] {
  const ipEntries = [...fieldTypes].filter(([, type]) => type.name === 'ip');
  if (ipEntries.length === 0) return returnFields;
  // All rules of a call get the same object, which `encodeSubject` caches by identity.
  let lastFields: Fields | undefined;
  let subjectFields: Fields = {};
  return (fields) => {
    if (fields === lastFields) return subjectFields;
    subjectFields = lastFields = fields;
    for (const [field, type] of ipEntries) {
      const value = fields[field];
      const subjectValue = value && getSubjectValue(type, value);
      if (subjectValue !== value) subjectFields = { ...subjectFields, [field]: subjectValue };
    }
    return subjectFields;
  };
}
