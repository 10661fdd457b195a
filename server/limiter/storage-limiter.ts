// Decides which calls need storage checks. A check in the store is exact on every replica, but costs as
// much as a rule. So a replica adds it only after a caller has used a small share of the limit there.
import { MAX_AMOUNT } from '../../proto/typescript/messages';
import type { Fields, RuleSet, StorageLimitName } from '../rules/types';
import { IDEMPOTENCY_TTL_MS, RECEIPT_TTL_MS } from '../store/protocol/constants';
import type { GroupPlan } from './call-group';
import { isEnforced, type PlannedCheck } from './check';
import { HashedCounter } from './hashed-counter';
import { buildIdempotencyRecord } from './idempotency';
import { dependsOnStore, isCharging, needsReceipt, type DecisionPlan } from './plan';
import { createReceipt } from './receipt';
import { buildStorageCheck, getReceiptQuota, getRequestIdQuota } from './storage-checks';
import { getSubjectCounterQuota, getSubjectMarkerQuota, MAX_SUBJECT_WINDOW_MS } from './storage-checks';
import type { StorageCheck } from './storage-checks';
import { computeLifetimeMs, computeReceiptTtlMs } from './storage-lifetimes';
import { buildSenderTotal, findDescriptorSender, listSources, OwnerResolver } from './storage-owners';
import type { CheckSource, Owner, Sender } from './storage-owners';
import { SubjectExemptions } from './subject-exemptions';

/** The share of each limit that a replica allows without a check, per caller and period. */
const UNCHECKED_SHARE = 1 / 20;
/** A larger receipt or idempotency record counts as several, so that the limits bound memory. */
const RULES_PER_RECEIPT_UNIT = 8;
const BYTES_PER_REQUEST_ID_UNIT = 512;

const hasAmount = ({ amount }: PlannedCheck): boolean => amount > 0;

/** The checks whose subjects may be new, and the owners that they count toward. */
interface CountedSubjects {
  readonly checks: PlannedCheck[];
  readonly owners: readonly Owner[];
}

export class StorageLimiter {
  private rules!: RuleSet;
  private ownerResolver!: OwnerResolver;
  /** The first resources that this replica saw. Their number is bounded, so their subjects need no check. */
  private readonly exemptResources = new Set<string>();
  /** `exemptResources` and the tools that the rules name. */
  private knownResources = new Set<string>();
  private readonly receiptCounter = new HashedCounter(RECEIPT_TTL_MS);
  private readonly requestIdCounter = new HashedCounter(IDEMPOTENCY_TTL_MS);
  private readonly resourceCounter = new HashedCounter(Infinity);
  private readonly subjectExemptions = new SubjectExemptions();

  /**
   * Sets the `storageChecks` of `plan` if it needs any, and its `receipt`, which depends on them. `members` are
   * those of a call group.
   */
  addStorageChecks(rules: RuleSet, plan: DecisionPlan, nowMs: number, members?: GroupPlan['members']): void {
    if (rules !== this.rules) this.setRules(rules);
    const hasResourceRule = this.ownerResolver.resourceFields.length > 0;
    const sources = hasResourceRule ? members && listSources(members) : undefined;
    const hasUnknownResource =
      hasResourceRule && (sources ? sources.some(this.isUnknownResource) : this.isUnknownResource(plan));
    // A descriptor's own limit is not among `rules`.
    const attributeSubjects =
      this.ownerResolver.hasAttributeRule || members || plan.argumentMatch
        ? this.findAttributeSubjects(plan, nowMs, members)
        : undefined;
    const hasReceipt = needsReceipt(plan);
    if (!(hasUnknownResource || attributeSubjects || hasReceipt || plan.call?.requestId)) return;
    if (!isCharging(plan) || (!hasReceipt && !plan.checks.some(hasAmount))) return;
    const owners = this.ownerResolver.listOwners(sources ?? [plan]);

    const receiptChecks = hasReceipt ? this.buildReceiptChecks(plan, owners, nowMs) : undefined;
    // The receipt includes the checks, so that settling it on any replica subtracts it from the counts.
    if (hasReceipt) {
      plan.receipt = createReceipt(
        'shared',
        plan.shard,
        receiptChecks ? [...plan.checks, ...receiptChecks] : plan.checks,
      );
    }
    const resourceSubjects =
      hasUnknownResource && owners.length > 0
        ? this.findResourceSubjects(plan, sources ?? [plan], owners, nowMs)
        : undefined;
    const subjectChecks =
      (resourceSubjects ?? attributeSubjects) &&
      this.buildSubjectChecks(plan, [resourceSubjects ?? [], attributeSubjects ?? []].flat());
    const requestIdChecks = this.buildRequestIdChecks(plan, owners, nowMs);
    if (receiptChecks || subjectChecks || requestIdChecks) {
      plan.storageChecks = [...(receiptChecks ?? []), ...(subjectChecks ?? []), ...(requestIdChecks ?? [])];
    }
  }

  /** The checks that reset the longest counter of `limitName`: that of `fields`, and the caller's total. */
  buildResetChecks(rules: RuleSet, limitName: StorageLimitName, fields: Fields): StorageCheck[] {
    if (rules !== this.rules) this.setRules(rules);
    const limit = rules.storageLimits[limitName];
    const quota = {
      receipts: getReceiptQuota(limit, RECEIPT_TTL_MS),
      request_ids: getRequestIdQuota(limit),
      subjects: getSubjectCounterQuota(limit, MAX_SUBJECT_WINDOW_MS),
    }[limitName];
    const names = this.ownerResolver.ownerFields.filter((field) => fields[field] !== undefined);
    const owners = names.length > 0 ? [this.ownerResolver.buildOwner(names, fields)] : [];
    const sender = names.length === 1 ? this.ownerResolver.findSender([{ fields }]) : undefined;
    if (sender) owners.push(buildSenderTotal(sender));
    return owners.map(({ subject }) => buildStorageCheck(limitName, quota, subject, 0, false));
  }

  private setRules(rules: RuleSet): void {
    this.rules = rules;
    this.ownerResolver = new OwnerResolver(rules);
    this.knownResources = new Set([...this.exemptResources, ...rules.namedTools]);
  }

  private readonly isUnknownResource = ({ fields, checks }: CheckSource): boolean =>
    !this.knownResources.has(this.ownerResolver.getResource(fields)) &&
    checks.some(this.ownerResolver.isPerResource);

  private buildReceiptChecks(plan: DecisionPlan, owners: Owner[], nowMs: number): StorageCheck[] | undefined {
    const limit = this.rules.storageLimits.receipts;
    const checkedOwners = selectCheckedOwners(this.receiptCounter, owners, limit, nowMs);
    if (!checkedOwners) return undefined;
    const amount = Math.ceil(plan.checks.length / RULES_PER_RECEIPT_UNIT) || 1;
    const isShadow = plan.receiptReason === 'shadow_slot';
    const ttlMs = computeReceiptTtlMs(plan);
    // A record has one window, so each TTL has its own subject.
    const prefix = ttlMs === RECEIPT_TTL_MS ? 'storage:' : `storage:${ttlMs}ms:`;
    return checkedOwners.map(({ subject, multiplier }) => {
      const quota = getReceiptQuota(scaleLimit(limit, multiplier), ttlMs);
      return buildStorageCheck('receipts', quota, subject.replace('storage:', prefix), amount, isShadow);
    });
  }

  private buildRequestIdChecks(
    plan: DecisionPlan,
    owners: Owner[],
    nowMs: number,
  ): StorageCheck[] | undefined {
    if (!plan.call?.requestId) return undefined;
    const limit = this.rules.storageLimits.request_ids;
    const checkedOwners = selectCheckedOwners(this.requestIdCounter, owners, limit, nowMs);
    if (!checkedOwners) return undefined;
    plan.idempotency = buildIdempotencyRecord(plan.call, plan);
    const payloadBytes = Buffer.byteLength(plan.idempotency!.payload);
    const amount = Math.ceil(payloadBytes / BYTES_PER_REQUEST_ID_UNIT);
    return checkedOwners.map(({ subject, multiplier }) => {
      const quota = getRequestIdQuota(scaleLimit(limit, multiplier));
      return buildStorageCheck('request_ids', quota, subject, amount, !dependsOnStore(plan));
    });
  }

  /** The subjects of unknown resources, which count toward each of `owners`. */
  private findResourceSubjects(
    plan: DecisionPlan,
    sources: readonly CheckSource[],
    owners: Owner[],
    nowMs: number,
  ): CountedSubjects | undefined {
    const checks = sources
      .filter(
        (source) => this.isUnknownResource(source) && !this.tryExemptResource(source.fields, owners, nowMs),
      )
      .flatMap((source) => source.checks)
      .filter((check) => this.ownerResolver.isPerResource(check) && canCreateSubject(check, plan));
    return checks.length > 0 ? { checks, owners } : undefined;
  }

  /** The subjects with a field that is neither a resource nor the sender. They count toward the sender's total. */
  private findAttributeSubjects(
    plan: DecisionPlan,
    nowMs: number,
    members: GroupPlan['members'] | undefined,
  ): CountedSubjects | undefined {
    let sender: Sender | undefined;
    let subjects: CountedSubjects | undefined;
    for (const check of plan.checks) {
      if (
        !this.ownerResolver.isPerAttribute(check, 'caller') ||
        this.subjectExemptions.hasSubject(check.subject)
      )
        continue;
      if (!canCreateSubject(check, plan) || !isCharging(plan)) continue;
      sender ??= members
        ? (this.ownerResolver.findSender(listSources(members)) ?? findDescriptorSender(members))
        : this.ownerResolver.findSender([plan]);
      if (!sender) return undefined;
      if (!this.ownerResolver.isPerAttribute(check, sender.per[0])) continue;
      const total = buildSenderTotal(sender);
      const maxCount = computeUncheckedCount(this.rules.storageLimits.subjects * total.multiplier);
      if (this.subjectExemptions.tryAddSubject(check.subject, total.subject, maxCount, nowMs)) continue;
      (subjects ??= { checks: [], owners: [total] }).checks.push(check);
    }
    return subjects;
  }

  /** One marker for each subject, then the counters of the unmarked subjects. */
  private buildSubjectChecks(plan: DecisionPlan, subjectSets: readonly CountedSubjects[]): StorageCheck[] {
    const checks = subjectSets.flatMap((subjectSet) => subjectSet.checks);
    const multipliers = new Map(
      subjectSets.flatMap(({ owners }) =>
        owners.map(({ subject, multiplier }) => [subject, multiplier] as const),
      ),
    );
    const lifetimeMs = checks.reduce((maxMs, check) => Math.max(maxMs, computeLifetimeMs(check, plan)), 0);
    const isShadow = !checks.some(isEnforced);
    const counterChecks = Array.from(multipliers, ([subject, multiplier]) => {
      const quota = getSubjectCounterQuota(
        scaleLimit(this.rules.storageLimits.subjects, multiplier),
        lifetimeMs,
      );
      return buildStorageCheck('subjects', quota, subject, 0, isShadow);
    });
    return [...new Set(checks.map(({ subject }) => subject))]
      .map((subject) =>
        buildStorageCheck('subjects', getSubjectMarkerQuota(lifetimeMs), subject, 1, isShadow),
      )
      .concat(counterChecks);
  }

  /** One caller adds only a few resources, so that it cannot leave the others' tools on the slower path. */
  private tryExemptResource(fields: Fields, owners: Owner[], nowMs: number): boolean {
    const limit = this.rules.storageLimits.subjects;
    if (this.exemptResources.size >= limit / 2) return false;
    if (!tryConsumeUncheckedShare(this.resourceCounter, owners.at(-1)!.subject, limit, nowMs)) return false;
    const resource = this.ownerResolver.getResource(fields);
    this.exemptResources.add(resource);
    this.knownResources.add(resource);
    return true;
  }
}

/** A settlement can charge a subject for which the call reserved 0. */
const canCreateSubject = (check: PlannedCheck, plan: DecisionPlan): boolean =>
  hasAmount(check) || needsReceipt(plan);

const computeUncheckedCount = (limit: number): number => Math.floor(limit * UNCHECKED_SHARE);

const tryConsumeUncheckedShare = (
  counter: HashedCounter,
  owner: string,
  limit: number,
  nowMs: number,
): boolean => counter.tryIncrement(owner, computeUncheckedCount(limit), nowMs);

/** A receipt cannot encode a limit above MAX_AMOUNT. */
const scaleLimit = (limit: number, multiplier: number): number => Math.min(limit * multiplier, MAX_AMOUNT);

/** Counts the call for each of `owners`. Returns those past their unchecked share, or undefined if none is. */
function selectCheckedOwners(
  counter: HashedCounter,
  owners: Owner[],
  limit: number,
  nowMs: number,
): Owner[] | undefined {
  let checkedOwners: Owner[] | undefined;
  for (const owner of owners) {
    if (!tryConsumeUncheckedShare(counter, owner.subject, limit * owner.multiplier, nowMs))
      (checkedOwners ??= []).push(owner);
  }
  return checkedOwners;
}
