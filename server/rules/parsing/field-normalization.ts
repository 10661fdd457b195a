// Determines the type of each field, and normalizes the patterns of the rules file to match.
import { quoteString } from '../../common/format';
import { IP_TYPE, TYPES_BY_GATEWAY_KEY, URL_PATH_TYPE } from '../normalization/field-types';
import { parseCidr } from '../../../proto/typescript/ip-address';
import { isMalformedCidr, normalizePattern } from '../normalization/patterns';
import type { FieldType, FieldTypes, RuleSet } from '../types';

export class FieldNormalization {
  /** True once a CIDR pattern has set its field's type. Patterns that were read before it lack that type. */
  hasInferredType = false;
  readonly fieldTypes = new Map<string, FieldType>();

  constructor(
    declaredTypes: FieldTypes,
    private readonly fieldsByKey: ReadonlyMap<string, string>,
  ) {
    for (const [field, type] of declaredTypes) this.fieldTypes.set(field, type);
    for (const [key, type] of TYPES_BY_GATEWAY_KEY) {
      const field = fieldsByKey.get(key);
      if (field === undefined || this.fieldTypes.has(field)) continue;
      const isPathAttributeKey = field.toLowerCase() === 'path' && (key === 'path' || key === ':path');
      if (!isPathAttributeKey) this.fieldTypes.set(field, type);
    }
  }

  get untypedPathAttribute(): RuleSet['untypedPathAttribute'] {
    const field = this.fieldsByKey.get('path');
    return field === undefined || this.fieldTypes.has(field) ? undefined : field;
  }

  /** Returns the patterns that replace `pattern`. If it is invalid for `field`, calls `reportError`. */
  readPattern(field: string, pattern: string, reportError: (message: string) => void): string[] {
    try {
      this.inferIpType(field, pattern);
      const type = this.fieldTypes.get(field);
      if (type) return normalizePattern(type, pattern);
      if (field === this.untypedPathAttribute && pattern.includes('?')) {
        throw new Error('has a query, which is dropped from the path in an Envoy descriptor');
      }
      return [pattern];
    } catch (error) {
      const hint = parseCidr(pattern) ? '' : `; to match it as text, set "normalize: { ${field}: none }"`;
      reportError(`${quoteString(pattern)} ${(error as Error).message}${hint}`);
      return [pattern];
    }
  }

  /** Omits `domain` unless it is in `usedFields`, so that an entry cannot conflict with the request's domain. */
  buildGatewayKeys(usedFields: ReadonlySet<string>): RuleSet['gatewayKeys'] {
    const getType = (field: string) =>
      this.fieldTypes.get(field) ?? (field === this.untypedPathAttribute ? URL_PATH_TYPE : undefined);
    const entries = [...this.fieldsByKey].filter(([, field]) => field !== 'domain' || usedFields.has(field));
    return new Map(entries.map(([key, field]) => [key, { field, type: getType(field) }]));
  }

  private inferIpType(field: string, pattern: string): void {
    if (!pattern.includes('/')) return;
    const typeName = this.fieldTypes.get(field)?.name;
    if ((typeName ?? 'ip') === 'ip' && isMalformedCidr(pattern)) {
      throw new Error('is not a valid CIDR range such as 10.0.0.0/8 or 2001:db8::/32');
    }
    if (typeName === 'ip' || !parseCidr(pattern)) return;
    if (typeName) throw new Error(`is a CIDR range, which requires the type ip, but ${field} is ${typeName}`);
    this.fieldTypes.set(field, IP_TYPE);
    this.hasInferredType = true;
  }
}
