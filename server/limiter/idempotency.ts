// The store keeps a charged call's check results under its request id, with a payload that holds
// everything else in its decision. So a replica with different rules replays the same decision.
import type { ReceivedCall } from '../../proto/typescript/messages';
import { quoteJsonString } from '../common/json-string';
import type { Quota, Rule } from '../rules/types';
import { computeDigest } from '../store/keys';
import type { ChargeMode, Operation } from '../store/types';
import type { PlannedCheck } from './check';
import type { DecisionPlan } from './plan';

/** The fields of a check that a decision is built from. */
export interface CheckSummary extends Omit<PlannedCheck, 'rule' | 'fields' | 'quota' | 'subject'> {
  readonly rule: Pick<Rule, 'name' | 'decimals' | 'message' | 'argumentUse'> & Partial<Pick<Rule, 'counts'>>;
  readonly quota: Omit<Quota, 'ruleId'>;
}

type StoredCheck = [
  name: string,
  amount: number,
  shadow: boolean,
  chargeMode: ChargeMode,
  algorithm: Quota['algorithm'],
  limit: number,
  capacity: number,
  window: Quota['window'],
  maxRetryAfterMs?: number,
];
type Payload = [fingerprint: string, receipt: string, ...checks: StoredCheck[]];

/** What `serializeCheck` depends on. A Quota object belongs to one rule, and so determines its name. */
type CheckParameters = Pick<PlannedCheck, 'quota' | 'amount' | 'isShadow' | 'chargeMode' | 'maxRetryAfterMs'>;

/** What calls with equal arguments share. Most calls of a tool differ only in caller and request id. */
interface CallTemplate {
  readonly fingerprint: string;
  /** The latest payload without a receipt, and the checks that it was built from. */
  latest?: { readonly checks: readonly CheckParameters[]; readonly payload: string };
}

const MAX_TEMPLATE_COUNT = 256;
const MAX_TEMPLATE_CHECK_COUNT = 32;
const MAX_TEMPLATE_KEY_LENGTH = 512;
/** Keyed by the input of the fingerprint. Cleared when it is full. */
const templates = new Map<string, CallTemplate>();

function serializeMap(map: object | undefined): string {
  if (!map) return '[]';
  const entries = map instanceof Map ? [...(map as Map<string, unknown>)] : Object.entries(map);
  return JSON.stringify(entries.sort(([a], [b]) => (a < b ? -1 : 1)));
}

function getTemplate({ call, argumentMatch }: DecisionPlan): CallTemplate {
  const { tool, cost, reserve = false, attributes, amounts } = call!;
  const argumentsDigest = argumentMatch?.resolver?.reader.digest;
  const maps = `${serializeMap(attributes)},${serializeMap(amounts)}`;
  const json = `[${quoteJsonString(tool)},${cost ?? 'null'},${reserve},${maps}]`;
  if (argumentsDigest) return { fingerprint: computeDigest(json + argumentsDigest) };
  if (json.length > MAX_TEMPLATE_KEY_LENGTH) return { fingerprint: computeDigest(json) };
  let template = templates.get(json);
  if (!template) {
    if (templates.size === MAX_TEMPLATE_COUNT) templates.clear();
    templates.set(json, (template = { fingerprint: computeDigest(json) }));
  }
  return template;
}

/** The constant JSON before and after the per-call fields of a `StoredCheck`. */
const jsonPartsByQuota = new WeakMap<Quota, readonly [string, string]>();

function serializeCheck({
  rule,
  amount,
  isShadow,
  chargeMode,
  quota,
  maxRetryAfterMs,
}: PlannedCheck): string {
  let parts = jsonPartsByQuota.get(quota);
  if (!parts) {
    const quotaJson = JSON.stringify([quota.algorithm, quota.limit, quota.capacity, quota.window]);
    parts = [`,[${JSON.stringify(rule.name)},`, `",${quotaJson.slice(1, -1)}`];
    jsonPartsByQuota.set(quota, parts);
  }
  const suffix = maxRetryAfterMs === undefined ? ']' : `,${maxRetryAfterMs}]`;
  return `${parts[0]}${amount},${isShadow},"${chargeMode}${parts[1]}${suffix}`;
}

/** Omits `rule`, so that a template does not retain a replaced rule set. */
function copyParameters({
  quota,
  amount,
  isShadow,
  chargeMode,
  maxRetryAfterMs,
}: PlannedCheck): CheckParameters {
  return { quota, amount, isShadow, chargeMode, maxRetryAfterMs };
}

const hasEqualParameters = (first: CheckParameters, second: CheckParameters): boolean =>
  first.quota === second.quota &&
  first.amount === second.amount &&
  first.isShadow === second.isShadow &&
  first.chargeMode === second.chargeMode &&
  first.maxRetryAfterMs === second.maxRetryAfterMs;

function serializePayload(fingerprint: string, { receipt, checks }: DecisionPlan): string {
  // Concatenation takes half the time of JSON.stringify. A digest and a receipt need no escaping.
  let payload = `["${fingerprint}","${receipt}"`;
  for (const check of checks) payload += serializeCheck(check);
  return `${payload}]`;
}

function getPayload(plan: DecisionPlan): string {
  const template = getTemplate(plan);
  const { fingerprint, latest } = template;
  const { receipt, checks } = plan;
  if (receipt || checks.length > MAX_TEMPLATE_CHECK_COUNT) return serializePayload(fingerprint, plan);
  const isReusable =
    latest?.checks.length === checks.length &&
    latest.checks.every((check, i) => hasEqualParameters(check, checks[i]!));
  if (isReusable) return latest.payload;
  template.latest = { checks: checks.map(copyParameters), payload: serializePayload(fingerprint, plan) };
  return template.latest.payload;
}

export const buildIdempotencyRecord = (call: ReceivedCall, plan: DecisionPlan): Operation['idempotency'] => ({
  digest: computeDigest(`[${quoteJsonString(plan.fields.caller!)},${quoteJsonString(call.requestId!)}]`),
  payload: getPayload(plan),
});

/** Undefined if `payload` belongs to a call that differs from that of `plan`. */
export function parseIdempotencyPayload(
  payload: string,
  plan: DecisionPlan,
): { receipt: string; checks: CheckSummary[] } | undefined {
  const [fingerprint, receipt, ...storedChecks] = JSON.parse(payload) as Payload;
  if (fingerprint !== getTemplate(plan).fingerprint) return undefined;
  const rulesByName = new Map(plan.checks.map(({ rule }) => [rule.name, rule]));
  const checks = storedChecks.map((storedCheck): CheckSummary => {
    const [name, amount, isShadow, chargeMode, algorithm, limit, capacity, window, maxRetryAfterMs] =
      storedCheck;
    const quota = { algorithm, limit, capacity, window };
    return { rule: rulesByName.get(name) ?? { name }, amount, isShadow, chargeMode, quota, maxRetryAfterMs };
  });
  return { receipt, checks };
}
