// Converts an Envoy RateLimitRequest into the members of a call group.
import type {
  RateLimitDescriptor_Entry as Entry,
  RateLimitDescriptor_RateLimitOverride as RateLimitOverride,
  RateLimitRequest,
} from '../../../proto/typescript/generated/envoy/service/ratelimit/v3/rls';
import { computeDescriptorDigest, type DescriptorLimit } from '../../limiter/descriptor-limit';
import type { GroupMember } from '../../limiter/group-member';
import { getSubjectValue, normalizeValue, TYPES_BY_GATEWAY_KEY } from '../../rules/normalization/field-types';
import type { RuleSet } from '../../rules/types';
import { MalformedRequestError, normalizePathValue, setField } from '../gateway/fields';
import { addDescriptorFields } from './descriptor-fields';
import { LIMIT_UNIT_BY_ENVOY_UNIT } from './units';

/** The decoder substitutes this character for invalid UTF-8. */
const REPLACEMENT_CHARACTER = '\uFFFD';

/** Every other field may repeat: Envoy's `generic_key` and `header_match` actions each have one default key. */
const SINGLE_VALUE_FIELDS = new Set(['caller', 'tool', 'domain']);

/** `firstKeys` maps each repeatable field of `member` to the lower-case key of its first entry. */
function addEntry(
  member: GroupMember,
  firstKeys: Record<string, string>,
  { key = '', value: rawValue = '' }: Entry,
  rules: RuleSet,
): void {
  const lowerCaseKey = key.toLowerCase();
  const gatewayKey = rules.gatewayKeys.get(lowerCaseKey);
  if (!gatewayKey) return;
  const { field, type } = gatewayKey;
  if (!rawValue) {
    if (field === 'caller' || field === 'tool') throw new MalformedRequestError(`${field} is empty`);
    return;
  }
  const value = normalizePathValue(type, rawValue);
  if (value.includes(REPLACEMENT_CHARACTER)) throw new MalformedRequestError(`${field} is not valid UTF-8`);
  const firstValue = member.fields[field];
  // Two keys of one field have different sources, and one of them may be the client.
  const canRepeat = !SINGLE_VALUE_FIELDS.has(field) && (firstKeys[field] ??= lowerCaseKey) === lowerCaseKey;
  if (firstValue === undefined || !canRepeat) setField(member.fields, field, value);
  else if (value !== firstValue) ((member.extraValues ??= {})[field] ??= []).push(value);
}

function parseLimitUnit({ unit: envoyUnit = 0 }: RateLimitOverride): DescriptorLimit['unit'] {
  const unit = LIMIT_UNIT_BY_ENVOY_UNIT.get(envoyUnit);
  if (unit) return unit;
  throw new MalformedRequestError(`limit.unit must be a unit from SECOND to YEAR, but is ${envoyUnit}`);
}

/** In the domain of a rule's `descriptor`, entries are not normalized. */
const parseExactLimit = (
  limit: RateLimitOverride,
  entries: readonly Entry[],
  domain: string,
): DescriptorLimit => ({
  requestsPerUnit: limit.requestsPerUnit ?? 0,
  unit: parseLimitUnit(limit),
  digest: computeDescriptorDigest(
    domain,
    entries.map(({ key = '', value = '' }) => [key, value]),
  ),
});

/** Undeclared entries also identify the allowance, because the rules need not mention the descriptor at all. */
function parseLimit(
  limit: RateLimitOverride,
  entries: readonly Entry[],
  { fields }: GroupMember,
  rules: RuleSet,
): DescriptorLimit {
  const unit = parseLimitUnit(limit);
  const normalizedEntries = entries.map(({ key = '', value: rawValue = '' }) => {
    const lowerCaseKey = key.toLowerCase();
    const { field = lowerCaseKey, type = TYPES_BY_GATEWAY_KEY.get(lowerCaseKey) } =
      rules.gatewayKeys.get(lowerCaseKey) ?? {};
    // `fields` has the decoded tool name.
    const value = field === 'tool' ? fields.tool! : rawValue;
    return [field, type ? getSubjectValue(type, normalizeValue(type, value)) : value];
  });
  const digest = computeDescriptorDigest(fields.domain ?? '', normalizedEntries);
  const remoteAddress = normalizedEntries.find(([field]) => field === 'remote_address')?.[1];
  return { requestsPerUnit: limit.requestsPerUnit ?? 0, unit, digest, remoteAddress };
}

/** Returns one member for each descriptor. Throws `MalformedRequestError`. */
export function parseDescriptors(request: RateLimitRequest, rules: RuleSet): GroupMember[] {
  const { domain = '', descriptors = [], hitsAddend = 0 } = request;
  if (descriptors.length === 0) throw new MalformedRequestError('the request has no descriptors');
  const { descriptorTree, hasOnlyDescriptorRules } = rules;
  const members = descriptors.map((descriptor) => {
    const { entries = [], limit } = descriptor;
    const cost = descriptor.hitsAddend ?? (hitsAddend === 0 ? undefined : hitsAddend);
    const action = descriptor.isNegativeHits ? 'refund' : cost === 0 ? 'check' : 'charge';
    const member: GroupMember = { fields: domain ? { domain } : {}, action, cost };
    const firstKeys = {};
    if (!hasOnlyDescriptorRules) for (const entry of entries) addEntry(member, firstKeys, entry, rules);
    if (!limit) return member;
    // Envoy's service ignores a limit in a domain that it has no config for.
    if (descriptorTree?.hasDomain(domain)) member.limit = parseExactLimit(limit, entries, domain);
    else if (!hasOnlyDescriptorRules) member.limit = parseLimit(limit, entries, member, rules);
    return member;
  });
  if (descriptorTree) addDescriptorFields(descriptorTree, domain, descriptors, members);
  return members;
}
