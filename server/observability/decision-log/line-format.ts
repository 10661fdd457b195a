// Serializes decision log lines by string concatenation: JSON.stringify on an object takes twice as long.
import { hash } from 'node:crypto';
import type { ReceivedCall, Decision } from '../../../proto/typescript/messages';
import { listCombinations, type GroupMember } from '../../limiter/group-member';
import type { CallLocation, LimiterEvent } from '../../limiter/events';
import type { Fields, RuleSet } from '../../rules/types';
import { isCountedAmount } from '../../rules/argument-fields';
import { getTraceId, isTraceparent } from '../tracing/traceparent';

export type LoggedEvent = Exclude<LimiterEvent, { kind: 'invalid' | 'storage_limit' | 'unconfirmed_reset' }>;

const HASH_LENGTH = 20;
const toJson = JSON.stringify;

/**
 * Receipts are secret, so only a hash is logged. So are request ids, because repeating a request id returns
 * the original receipt.
 */
const formatHash = (secret: string): string => `"${hash('sha256', secret).slice(0, HASH_LENGTH)}"`;

let cachedBatch = { reference: '', hash: '' };

/** A call reference is secret, because it undoes its call. */
function formatCallId({ batchReference, callIndex }: Partial<CallLocation>): string {
  if (batchReference === undefined) return '';
  if (batchReference !== cachedBatch.reference)
    cachedBatch = { reference: batchReference, hash: formatHash(batchReference).slice(1, -1) };
  return `,"callId":"${cachedBatch.hash}.${callIndex!}"`;
}

const formatTraceId = ({ traceparent }: { traceparent?: string }): string =>
  isTraceparent(traceparent) ? `,"traceId":"${getTraceId(traceparent)}"` : '';

let cachedPrefix = { timeMs: NaN, text: '' };

function formatLinePrefix(timeMs: number): string {
  if (timeMs !== cachedPrefix.timeMs)
    cachedPrefix = { timeMs, text: `{"time":"${new Date(timeMs).toISOString()}"` };
  return cachedPrefix.text;
}

function formatFields(fields: Fields): string {
  let text = '';
  let attributes = '';
  for (const name in fields) {
    const value = fields[name];
    if (value === undefined) continue;
    if (name === 'caller' || name === 'tool') text += `,"${name}":${toJson(value)}`;
    else attributes += `${attributes && ','}${toJson(name)}:${toJson(value)}`;
  }
  return attributes ? `${text},"attributes":{${attributes}}` : text;
}

function formatCosts(
  { cost, amounts }: Pick<ReceivedCall, 'cost' | 'amounts'>,
  getRules: () => RuleSet,
): string {
  let declaredAmounts = '';
  for (const name in amounts) {
    if (isCountedAmount(getRules(), name))
      declaredAmounts += `${declaredAmounts && ','}${toJson(name)}:${amounts[name]!}`;
  }
  return (
    (cost === undefined ? '' : `,"cost":${cost}`) + (declaredAmounts && `,"amounts":{${declaredAmounts}}`)
  );
}

function formatRequestOptions({ dryRun, reserve, requestId }: ReceivedCall): string {
  let text = dryRun ? ',"dryRun":true' : '';
  if (reserve) text += ',"reserve":true';
  return requestId ? `${text},"requestId":${formatHash(requestId)}` : text;
}

function formatDecision(decision: Decision): string {
  const { allowed, reason, rule, remaining, retryAfterMs, rules, receipt } = decision;
  let text = `,"allowed":${allowed},"reason":"${reason}","rule":${toJson(rule)},"retryAfterMs":${retryAfterMs}`;
  if (remaining !== undefined) text += `,"remaining":${remaining}`;
  let shadowRefusals = '';
  for (const status of rules) {
    if (status.shadow && !status.allowed) shadowRefusals += `${shadowRefusals && ','}${toJson(status.name)}`;
  }
  if (shadowRefusals) text += `,"shadowRefusals":[${shadowRefusals}]`;
  if (decision.degraded) text += ',"degraded":true';
  if (decision.replayed) text += ',"replayed":true';
  return receipt ? `${text},"ref":${formatHash(receipt)}` : text;
}

function buildLoggedMember(member: GroupMember, rules: RuleSet) {
  const { action, cost, limit } = member;
  const combinations = listCombinations(rules, member);
  const listExtraValues = (name: string) =>
    [...new Set(combinations.map((fields) => fields[name]))].slice(1).filter(Boolean);
  const extraValues =
    member.extraValues &&
    Object.fromEntries(Object.keys(member.extraValues).map((name) => [name, listExtraValues(name)]));
  return { fields: combinations[0], extraValues, action, cost, limit };
}

function formatEventBody(event: LoggedEvent, getRules: () => RuleSet): string {
  switch (event.kind) {
    case 'call': {
      const { fields, call, decision, argumentMatch } = event;
      return (
        formatFields(fields) +
        formatCosts(call, getRules) +
        (argumentMatch ? `,"argumentRules":${toJson([...argumentMatch.resolvedRules.values()])}` : '') +
        formatRequestOptions(call) +
        formatDecision(decision) +
        formatTraceId(call) +
        (decision.allowed && !event.dryRun ? formatCallId(event) : '')
      );
    }
    case 'joint': {
      const parts = toJson(event.members.map((member) => buildLoggedMember(member, getRules())));
      return `,"event":"joint"${formatFields(event.fields)},"parts":${parts}${formatDecision(event.decision)}${formatTraceId(event)}`;
    }
    case 'settle': {
      const { settlement, applied } = event;
      const costs = formatCosts(settlement, getRules);
      return `,"event":"settle","ref":${formatHash(settlement.receipt)}${costs},"applied":${applied}${formatTraceId(settlement)}`;
    }
    case 'undo':
      return `,"event":"undo"${formatCallId(event)},"refunded":${event.refunded},"applied":${event.applied}`;
    case 'renew':
      return `,"event":"renew","ref":${formatHash(event.receipt)},"applied":${event.applied}`;
    case 'reset':
      return `,"event":"reset"${formatFields(event.subject)},"rules":${toJson(event.rules)}`;
  }
}

export const formatEventLine = (event: LoggedEvent, getRules: () => RuleSet): string =>
  `${formatLinePrefix(event.timeMs)}${formatEventBody(event, getRules)}}\n`;

/** Formats a `dropped` or `clock_back` line, which describes the log itself rather than a limiter event. */
export const formatMarkerLine = (timeMs: number, marker: { event: string; lines?: number }): string =>
  `${formatLinePrefix(timeMs)},${toJson(marker).slice(1)}\n`;
