// The schema of a rules file. rules.schema.json is generated from it.
import { z } from 'zod';
import { MAX_DESCRIPTOR_ENTRIES } from '../descriptors/descriptor-pattern';
import { ALGORITHMS, FAILURE_POLICIES, RULE_KINDS, type StorageLimitName } from '../types';
import { proxySchema } from './proxy-schema';
import * as value from './values';

const MAX_DECLARED_NAMES = 256;
const MAX_THRESHOLDS = 10;

const { createListSchema } = value;
const createNonEmptyListSchema = <Item extends z.ZodType>(itemSchema: Item) =>
  createListSchema(itemSchema, z.array(itemSchema).min(1, 'is an empty list, which matches no call'));

const nameListSchema = createListSchema(
  value.nameSchema,
  z.array(value.nameSchema).max(MAX_DECLARED_NAMES, `has more than ${MAX_DECLARED_NAMES} names`),
);

const conditionSchema = createNonEmptyListSchema(
  z
    .record(z.string(), createNonEmptyListSchema(value.patternSchema))
    .refine(
      (fields) => Object.keys(fields).length > 0,
      'has no fields; expected a map such as { tool: search }',
    )
    .meta({ id: 'patternsByField', minProperties: 1 }),
);

export const overrideSchema = z.strictObject({
  match: conditionSchema.describe('The calls that the override applies to.'),
  limit: value.createLimitSchema(0).describe("Replaces the rule's limit. 0 refuses every call."),
  burst: value.createLimitSchema(1).optional().describe("token_bucket only. Default: this override's limit."),
  until: value.untilSchema
    .optional()
    .describe('The expiry: the last day that the override applies (UTC), or a time with an offset.'),
});

const descriptorSchema = z
  .strictObject({
    domain: value.createScalarSchema((text) => text),
    entries: z
      .array(value.descriptorEntrySchema)
      .max(MAX_DESCRIPTOR_ENTRIES, `has more than ${MAX_DESCRIPTOR_ENTRIES} entries`),
  })
  .meta({ id: 'descriptor' });
const DESCRIPTOR_DESCRIPTION =
  "In place of match: an Envoy descriptor's domain, and its entries in order, each as KEY or KEY=VALUE.";

export const ruleSchema = z.strictObject({
  name: value.ruleNameSchema.describe('Must be unique. Appears in responses, metrics and logs.'),
  match: conditionSchema
    .optional()
    .describe(
      'Maps each field to patterns, where * matches zero or more characters. All fields must match. ' +
        'A list of maps matches if any map does. Default: every call.',
    ),
  unless: conditionSchema.optional().describe('The calls to exclude, in the same syntax as match.'),
  descriptor: descriptorSchema.optional().describe(DESCRIPTOR_DESCRIPTION),
  replaces: createListSchema(value.ruleNameSchema)
    .optional()
    .describe("The rules whose descriptors are ignored in a request that also has this rule's descriptor."),
  per: nameListSchema
    .optional()
    .describe('The fields that identify the subject. [] is one shared allowance. Default: [caller].'),
  kind: value
    .createKeywordSchema(RULE_KINDS)
    .optional()
    .describe('The tool type. Sets the defaults of algorithm and on_store_failure. Default: as write.'),
  algorithm: value
    .createKeywordSchema(ALGORITHMS)
    .optional()
    .describe('How usage is counted. Default: by kind.'),
  limit: value
    .createLimitSchema(0)
    .describe('Units per window, or slots for concurrency. 0 refuses every call.'),
  window: value.windowLengthSchema.describe(
    'Such as 30s, 5m, 1h, 1d, 1w, 1mo or 1y; at most 366 days. For concurrency, the lease duration.',
  ),
  burst: value
    .createLimitSchema(1)
    .optional()
    .describe('token_bucket only: the capacity of the bucket. Default: limit.'),
  align: value
    .createKeywordSchema(['clock', 'epoch', 'first_call'])
    .optional()
    .describe('fixed_window only: where a window starts. Default: clock.'),
  timezone: value.timezoneSchema
    .optional()
    .describe('For a clock-aligned fixed_window of 1d, 1w, 1mo or 1y, such as Europe/Berlin. Default: UTC.'),
  counts: value.nameSchema
    .optional()
    .describe('cost, calls, args.PATH or a name from amounts. Default: cost, and calls for concurrency.'),
  decimals: value.decimalsSchema
    .optional()
    .describe('The decimal places to which args.PATH is counted. More are rounded up. Default: 0.'),
  message: value.messageSchema.optional().describe("Added to the rule's refusals, for a model or a person."),
  default_amount: value
    .createIntegerSchema(0)
    .optional()
    .describe('Charged if a call omits the amount that counts names. Default: such a call is invalid.'),
  overrides: z
    .array(overrideSchema)
    .optional()
    .describe('Different quotas for specific calls. The first match applies.'),
  shadow: value.booleanSchema.optional().describe('Reports would-be refusals, but refuses no call.'),
  postpaid: value.booleanSchema
    .optional()
    .describe('For costs reported after the work: allows calls while at least 1 unit remains.'),
  alert_at: createListSchema(
    value.percentSchema,
    z.array(value.percentSchema).max(MAX_THRESHOLDS, `has more than ${MAX_THRESHOLDS} thresholds`),
  )
    .optional()
    .describe(
      "Records an event when a subject's usage reaches each share of its limit, such as [80%, 100%].",
    ),
  on_store_failure: value
    .createKeywordSchema(FAILURE_POLICIES)
    .optional()
    .describe('The policy if Redis is unavailable. local enforces the rule per process. Default: by kind.'),
  renamed_from: z
    .union([z.literal(false), value.ruleNameSchema])
    .optional()
    .describe('The removed rule whose usage this one continues, or false for none. Default: inferred.'),
});

export const unlimitedRuleSchema = ruleSchema.pick({ name: true, replaces: true }).extend({
  descriptor: descriptorSchema.describe(DESCRIPTOR_DESCRIPTION),
  unlimited: value.booleanSchema
    .refine(Boolean, 'must be true; otherwise remove it')
    .describe('Exempts the descriptor from the rules with a less specific one.'),
});

export const DEFAULT_STORAGE_LIMITS = { receipts: 10_000, request_ids: 10_000, subjects: 10_000 };

const createStorageLimitSchema = (name: StorageLimitName, description: string) =>
  value
    .createIntegerSchema(1)
    .optional()
    .describe(`${description}. Default: ${DEFAULT_STORAGE_LIMITS[name]}.`);

export const storageLimitsSchema = z.strictObject({
  receipts: createStorageLimitSchema('receipts', 'Receipts that are neither settled nor expired'),
  request_ids: createStorageLimitSchema('request_ids', 'Request ids in any 60 s'),
  subjects: createStorageLimitSchema(
    'subjects',
    'New subjects per hour or shorter window, of paths and of tools that the file does not name',
  ),
});

export const fileSchema = z
  .strictObject({
    $schema: z.string().optional().describe('For editors. toolcap ignores it.'),
    attributes: nameListSchema
      .optional()
      .describe('The fields that rules may use besides caller, tool and domain.'),
    amounts: nameListSchema.optional().describe("The names of a call's amounts that rules may count."),
    unmatched: value
      .createKeywordSchema(['allow', 'refuse'])
      .optional()
      .describe('The decision for a call that matches no enforced rule. Default: allow.'),
    costs: z
      .record(value.patternSchema, value.createIntegerSchema(0))
      .optional()
      .describe('Maps a tool pattern to its default cost. The first match applies. Default: 1.'),
    aliases: z
      .record(z.string(), createListSchema(value.aliasSchema))
      .optional()
      .describe("Maps a field to a gateway's names for it, such as caller: [x-user-id]."),
    normalize: z
      .record(z.string(), value.fieldTypeSchema)
      .optional()
      .describe('Maps a field to its type: ip, ip/PREFIX_LENGTH, url_path, lowercase or none.'),
    shard_by: value.nameSchema
      .optional()
      .describe("The field that distributes state across a Redis Cluster. Every rule's per must include it."),
    storage_limits: storageLimitsSchema
      .optional()
      .describe('The maximum that one caller can have in the store.'),
    proxy: proxySchema.optional().describe('Puts toolcap in front of MCP servers and LLM APIs.'),
    rules: z
      .array(z.union([ruleSchema, unlimitedRuleSchema]))
      .min(1)
      .describe('A call is allowed only if it is within the limit of every enforced rule that it matches.'),
  })
  .meta({ title: 'toolcap rules' });
