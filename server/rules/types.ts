// The types of parsed rules: validated, with all defaults applied.
import type { RuleArguments } from './argument-fields';
import type { DescriptorPattern } from './descriptors/descriptor-pattern';
import type { DescriptorTree } from './descriptors/descriptor-tree';
import type { ProxyConfig } from './proxy-config';

export const ALGORITHMS = [
  'token_bucket',
  'sliding_log',
  'sliding_window',
  'fixed_window',
  'concurrency',
] as const;
export type Algorithm = (typeof ALGORITHMS)[number];

export const RULE_KINDS = ['read', 'idempotent_write', 'write', 'cheap'] as const;
export type RuleKind = (typeof RULE_KINDS)[number];

export const FAILURE_POLICIES = ['refuse', 'allow', 'local'] as const;
export type FailurePolicy = (typeof FAILURE_POLICIES)[number];

export const STORAGE_LIMIT_NAMES = ['receipts', 'request_ids', 'subjects'] as const;
export type StorageLimitName = (typeof STORAGE_LIMIT_NAMES)[number];

export const CALENDAR_UNITS = ['day', 'week', 'month', 'year'] as const;
export type CalendarUnit = (typeof CALENDAR_UNITS)[number];

/** A call's `caller`, `tool` and declared attributes. An empty value is treated as absent and omitted. */
export type Fields = Readonly<Record<string, string | undefined>>;

export const FIELD_TYPE_NAMES = ['ip', 'url_path', 'lowercase', 'none'] as const;

/** How a field's values are normalized. A global IPv6 address counts as its first `prefixLength` bits. */
export type FieldType =
  | { readonly name: 'ip'; readonly prefixLength: number }
  | { readonly name: Exclude<(typeof FIELD_TYPE_NAMES)[number], 'ip'> };
export type FieldTypes = ReadonlyMap<string, FieldType>;

/**
 * Only `fixed_window` uses `first_call` or `calendar` alignment. The `ms` of a calendar window is nominal: 31
 * days for a month, and 366 for a year.
 */
export type Window =
  | { readonly align: 'clock' | 'first_call'; readonly ms: number }
  | {
      readonly align: 'calendar';
      readonly ms: number;
      readonly unit: CalendarUnit;
      readonly timezone: string;
    };

export const RULE_ID_BITS = 37;

/** A rule's `alert_at`. */
export interface AlertSettings {
  readonly ruleName: string;
  /** In percent, in increasing order. */
  readonly thresholds: readonly number[];
}

/** The parameters that the store needs to count usage under a rule or one of its overrides. */
export interface Quota {
  /** Identifies the rule in the store: a hash of its name, `per`, `counts`, algorithm and window length. */
  readonly ruleId: number;
  /** Identifies the rule's run-time overrides and grants, across edits of the rule. Defaults to `ruleId`. */
  readonly lineageId?: number;
  readonly algorithm: Algorithm;
  readonly window: Window;
  readonly limit: number;
  /** The maximum units allowed at once: `burst` for a token bucket, otherwise `limit`. 0 if `limit` is 0. */
  readonly capacity: number;
  readonly alert?: AlertSettings;
}

export interface Condition {
  /**
   * Maps from field to patterns. The condition matches if, in any one map, every field matches at least one
   * of its patterns.
   */
  readonly alternatives: readonly Readonly<Record<string, readonly string[]>>[];
  /** `alternatives`, plus those that only an Envoy descriptor can match. */
  readonly indexedAlternatives: Condition['alternatives'];
  matches(fields: Fields): boolean;
}

export interface Override {
  readonly line: number;
  readonly match: Condition;
  /** The expiry time (exclusive), in epoch milliseconds. Infinity if `until` is not set. */
  readonly untilMs: number;
  readonly quota: Quota;
}

export interface Rule {
  readonly name: string;
  readonly line: number;
  /** The earlier rule whose usage this one continues: false for none, and undefined to infer it. */
  readonly renamedFrom: string | false | undefined;
  /** Undefined if the file does not set `kind`. */
  readonly kind: RuleKind | undefined;
  /** Undefined if the rule matches every call. */
  readonly match: Condition | undefined;
  readonly unless: Condition | undefined;
  /** Set if the rule has a `descriptor`: the field of each entry. `match` then has the pattern's id. */
  readonly entryFields?: readonly string[];
  /** Sorted, so that the order in the file is irrelevant. Rules with equal lists share one array. */
  readonly per: readonly string[];
  /** `cost`, `calls`, `args.PATH` or the name of an amount. */
  readonly counts: string;
  /** If set, the quotas and `defaultAmount` are in minor units: see units.ts. */
  readonly decimals?: number;
  /** Undefined if the rule uses no argument. */
  readonly argumentUse?: RuleArguments;
  /** Added to the rule's refusals. */
  readonly message?: string;
  /** The amount of a call that omits the named amount. Undefined if the file does not set it. */
  readonly defaultAmount: number | undefined;
  /** True if a call must include the named amount. `validateRuleAmount` exempts one that can report it later. */
  readonly requiresAmount: boolean;
  readonly quota: Quota;
  readonly overrides: readonly Override[];
  readonly isShadow: boolean;
  readonly isPostpaid: boolean;
  readonly onStoreFailure: FailurePolicy;
  readonly hasDefaultFailurePolicy: boolean;
  readonly getSubjectFields: RuleSet['getSubjectFields'];
  /** Returns the quota of the first matching override that has not expired, or else `quota`. */
  resolveQuota(fields: Fields, nowMs: number): Quota;
  /**
   * Returns the time until an override expires and a higher quota with capacity for `units` applies, or
   * undefined if there is no such expiry.
   */
  getMsUntilLimitIncrease(fields: Fields, nowMs: number, units: number): number | undefined;
}

export interface ToolCost {
  readonly line: number;
  /** The pattern as written. Normalization can turn it into several entries. */
  readonly key: string;
  readonly pattern: string;
  readonly cost: number;
}

export interface RuleSet {
  /** SHA-256 of the file's text, in hex. */
  readonly digest: string;
  readonly rules: readonly Rule[];
  /** The declared attributes, and `domain`. */
  readonly attributes: ReadonlySet<string>;
  readonly amounts: ReadonlySet<string>;
  /** Each `args.PATH` that the file uses, and `args` if it does. */
  readonly argumentFields: ReadonlySet<string>;
  /** True if a rule that uses arguments can apply to a call that does not send them. */
  readonly needsArguments: boolean;
  /** Has `caller`, `tool` and the first attributes, all undefined. Filling a copy is faster than adding many. */
  readonly emptyFields: Fields;
  readonly unmatched: 'allow' | 'refuse';
  /** Maps a gateway's lower-case name for a field to the field. */
  readonly aliases: ReadonlyMap<string, string>;
  /** Maps each lower-case field name and alias to the field, and to its type in an Envoy descriptor. */
  readonly gatewayKeys: ReadonlyMap<string, { readonly field: string; readonly type: FieldType | undefined }>;
  /** The attribute named `path`, if it has no type. It is a `url_path` only in Envoy descriptors. */
  readonly untypedPathAttribute: string | undefined;
  /** The declared and the default types. */
  readonly fieldTypes: FieldTypes;
  /** Normalizes `fields` in place. Undefined if no field has a type. */
  readonly normalizeFields: ((fields: Record<string, string | undefined>) => void) | undefined;
  /** Returns normalized `fields` as they identify a subject: a global IPv6 address becomes its network. */
  readonly getSubjectFields: (fields: Fields) => Fields;
  /** Undefined if no rule has a `descriptor`. */
  readonly descriptorTree: DescriptorTree | undefined;
  /** If true, Envoy's entries are not converted to the fields that they name. */
  readonly hasOnlyDescriptorRules: boolean;
  readonly shardBy: string | undefined;
  readonly proxy: ProxyConfig | undefined;
  /** The maximum that one caller can have in the store. */
  readonly storageLimits: Readonly<Record<StorageLimitName, number>>;
  /** The tool names that appear anywhere in the file as patterns without a `*`. */
  readonly namedTools: ReadonlySet<string>;
  /** In file order. */
  readonly costs: readonly ToolCost[];
  /** Returns the rules whose `match` matches `fields` and whose `unless` does not, in file order. */
  findMatchingRules(fields: Fields): readonly Rule[];
  /** Like `findMatchingRules`, but a rule that uses arguments is included if some arguments may match it. */
  findCandidateRules(fields: Fields): readonly Rule[];
  /** Returns the cost of a call to `tool` that specifies no cost. */
  getToolCost(tool: string | undefined): number;
}

// The parser's output. It crosses threads by structured clone, so it holds no function or class instance:
// `buildRuleSet` adds those.
export type ConditionData = Omit<Condition, 'matches'>;
export interface OverrideData extends Omit<Override, 'match'> {
  readonly match: ConditionData;
}
type RuleMethodName = 'getSubjectFields' | 'resolveQuota' | 'getMsUntilLimitIncrease';
export interface RuleData extends Omit<Rule, 'match' | 'unless' | 'overrides' | RuleMethodName> {
  readonly match: ConditionData | undefined;
  readonly unless: ConditionData | undefined;
  readonly overrides: readonly OverrideData[];
}
type RuleSetMethodName =
  'normalizeFields' | 'getSubjectFields' | 'findMatchingRules' | 'findCandidateRules' | 'getToolCost';
export interface RuleSetData extends Omit<
  RuleSet,
  'rules' | 'namedTools' | 'needsArguments' | 'emptyFields' | 'descriptorTree' | RuleSetMethodName
> {
  readonly descriptorPatterns: readonly DescriptorPattern[];
  readonly rules: readonly RuleData[];
}
