// Computes the responses that the limiter must return. It favours clarity over speed, and shares no code
// with the limiter.
import { isDeepStrictEqual } from 'node:util';
import { Allowance } from './allowance';
import { HOUR_MS, MINUTE_MS } from './calendar';
import { buildDecision, buildRuleStatus, getRequiredCapacity } from './decision';
import { RuleSet } from './rule-set';

const INVALID_ARGUMENT_RESULT = { error: { code: 3 } };
const REQUEST_ID_TTL_MS = MINUTE_MS;
const MIN_RECEIPT_TTL_MS = HOUR_MS;

const isEnforced = ({ allowance }) => !allowance.rule.isShadow;
const isSlot = ({ allowance, charge }) => allowance.rule.algorithm === 'concurrency' && charge !== undefined;
const getLeaseDurationsMs = (slots) => slots.map(({ allowance }) => allowance.quota.windowMs);
const computeReceiptTtlMs = (slots) => Math.max(MIN_RECEIPT_TTL_MS, ...getLeaseDurationsMs(slots));

const isCostRecordedOnRefusal = (decision, isDryRun, chargedChecks) =>
  !decision.allowed &&
  !isDryRun &&
  chargedChecks.some(({ amount, allowance }) => amount > 0 && allowance.quota.limit > 0);

export class ReferenceModel {
  subjects = new Map();
  idempotencyRecords = new Map();
  reservations = new Map();
  /** Incremented by the tester at the start of each store batch. */
  allowanceClass = Allowance;
  /** The fields of a block without an expiry, if there is one. */
  blockedFields = undefined;

  constructor(rules, clock) {
    this.clock = clock;
    this.setRules(rules);
  }

  setRules(rules) {
    this.ruleSet = new RuleSet(rules);
  }

  decideCall(call) {
    const fields = this.ruleSet.extractFields(call);
    const matchingRules = this.ruleSet.rules.filter((rule) => rule.isMatch(fields));
    if (matchingRules.some((rule) => !rule.isShadow && !rule.getSubject(fields)))
      return INVALID_ARGUMENT_RESULT;
    if (!call.dryRun && !call.reserve && matchingRules.some((rule) => rule.isAmountMissing(call)))
      return INVALID_ARGUMENT_RESULT;
    if (
      this.blockedFields &&
      Object.entries(this.blockedFields).every(([name, value]) => fields[name] === value)
    )
      return { response: { ...buildDecision([], false), reason: 'REASON_BLOCKED' } };
    const checks = matchingRules
      .filter((rule) => rule.getSubject(fields))
      .map((rule) => this.buildCheck(rule, fields, call));

    const isDryRun = call.dryRun || this.shouldRefuseAsUnmatched(checks);
    const isIdempotent = call.requestId && !isDryRun && (checks.length > 0 || call.reserve);
    const idempotencyKey = JSON.stringify([call.caller, call.requestId]);
    const idempotencyRecord = isIdempotent && this.getUnexpiredValue(this.idempotencyRecords, idempotencyKey);
    if (idempotencyRecord) return decideRepeatedRequestId(idempotencyRecord, call, checks);

    const { checkResults, chargedChecks } = evaluateChecks(checks, isDryRun);
    const decision = buildDecision(checkResults, this.ruleSet.shouldAllowUnmatched);
    decision.costRecorded = isCostRecordedOnRefusal(decision, isDryRun, chargedChecks);
    const allowedChecks = chargedChecks.filter(({ isAllowed }) => isAllowed);
    if (decision.allowed && !isDryRun && (call.reserve || allowedChecks.some(isSlot)))
      Object.assign(decision, this.createReservation(allowedChecks));
    if (isIdempotent && (decision.receipt || chargedChecks.some(({ charge }) => charge))) {
      const expiryMs = this.clock.now + REQUEST_ID_TTL_MS;
      this.idempotencyRecords.set(idempotencyKey, { call, decision, expiryMs });
    }
    return { response: decision };
  }

  decideGroup(members) {
    const [checks, credits] = [[], []];
    const checksByMember = members.map(() => []);
    for (const rule of this.ruleSet.rules) {
      const matchingMembers = members.filter(
        ({ fields, action }) => action !== 'refund' && rule.isMatch(fields),
      );
      const hasSubject = matchingMembers.some(({ fields }) => rule.getSubject(fields));
      if (!rule.isShadow && matchingMembers.length > 0 && !hasSubject) return INVALID_ARGUMENT_RESULT;
      for (const [index, { fields, action, cost }] of members.entries()) {
        const isActionSupported = action !== 'refund' || (rule.isPostpaid && rule.counts === 'cost');
        if (!isActionSupported || !rule.isMatch(fields) || !rule.getSubject(fields)) continue;
        if (action === 'charge' && rule.isAmountMissing({})) return INVALID_ARGUMENT_RESULT;
        const check = this.buildCheck(rule, fields, { tool: fields.tool, cost });
        if (action === 'check') check.amount = 0;
        checksByMember[index].push(mergeCheck(action === 'refund' ? credits : checks, check));
      }
    }

    for (const { allowance, amount } of credits) allowance.creditAmount(amount);
    const creditResults = credits.map((check) => ({
      check,
      status: buildRuleStatus(check.allowance, true, 0),
    }));
    const isRefusedAsUnmatched =
      this.shouldRefuseAsUnmatched(checks) && members.some(({ action }) => action !== 'refund');
    const { checkResults, chargedChecks } = evaluateChecks(checks, isRefusedAsUnmatched);
    const decision = buildDecision(checkResults, !isRefusedAsUnmatched);
    decision.costRecorded = isCostRecordedOnRefusal(decision, isRefusedAsUnmatched, chargedChecks);
    const buildMemberDecision = ({ action }, index) => {
      const memberResults = [...creditResults, ...checkResults].filter(({ check }) =>
        checksByMember[index].includes(check),
      );
      const costRecorded = action !== 'refund' && decision.costRecorded;
      return { ...buildDecision(memberResults, action === 'refund' || !isRefusedAsUnmatched), costRecorded };
    };
    return { response: { decision, memberDecisions: members.map(buildMemberDecision) } };
  }

  settleReceipt(settlement) {
    const reservation = this.getUnexpiredValue(this.reservations, settlement.receipt);
    if (!reservation) return { response: { applied: false } };
    reservation.expiryMs = 0;
    for (const { allowance, amount, charge } of reservation.checks) {
      const { rule } = allowance;
      const actualAmount =
        rule.algorithm === 'concurrency' ? 0 : (rule.getExplicitAmount(settlement) ?? amount);
      if (actualAmount > amount) allowance.chargeAmount(actualAmount - amount);
      if (actualAmount < amount) allowance.refundCharge(charge, amount - actualAmount);
    }
    return { response: { applied: true } };
  }

  renewReceipt(receipt) {
    const reservation = this.getUnexpiredValue(this.reservations, receipt);
    const slots = reservation?.checks.filter(isSlot);
    const isSlotActive = ({ allowance, charge }) => allowance.isLeaseActive(charge);
    const isApplied = slots?.every((slot) => slot.allowance.rule.isShadow || isSlotActive(slot)) ?? false;
    if (isApplied) {
      const activeSlots = slots.filter(isSlotActive);
      for (const { allowance, charge } of activeSlots) allowance.renewLease(charge);
      reservation.expiryMs = this.clock.now + computeReceiptTtlMs(activeSlots);
    }
    return { response: { applied: isApplied } };
  }

  /** `query` must have a `tool`. */
  getUsage(query) {
    const fields = this.ruleSet.extractFields(query);
    const { rules } = this.ruleSet;
    const usages = rules
      .filter((rule) => rule.getSubject(fields))
      .map((rule) => {
        const allowance = this.getAllowance(rule, fields);
        const used = allowance.getUsage(allowance.timeMs).ceil();
        return { rule: rule.name, subject: rule.getSubject(fields), used, ...allowance.getStatus() };
      });
    const skippedRules = rules.filter((rule) => !rule.getSubject(fields)).map(({ name }) => name);
    return { response: { usages, skippedRules } };
  }

  resetUsage(query) {
    const fields = this.ruleSet.extractFields(query);
    const rules = this.ruleSet.rules.filter((rule) =>
      query.rule ? rule.name === query.rule : isDeepStrictEqual(rule.per, Object.keys(fields).sort()),
    );
    if (rules.length === 0 || !rules.every((rule) => rule.getSubject(fields))) return INVALID_ARGUMENT_RESULT;
    for (const rule of rules) this.getAllowance(rule, fields).resetUsage();
    return { response: { rules: rules.map(({ name }) => name), subjectCount: 1 } };
  }

  /**
   * Returns the latest expiry that has passed. The clock must not move back before it, because the model
   * would then use state that a store may have deleted.
   */
  getLastExpiryMs() {
    const subjectMaps = [...this.subjects.values()].flatMap(({ records, resets }) => [records, resets]);
    const expiriesMs = [...subjectMaps, this.idempotencyRecords, this.reservations].flatMap((map) =>
      [...map.values()].map(({ expiryMs }) => expiryMs),
    );
    return Math.max(0, ...expiriesMs.filter((expiryMs) => expiryMs <= this.clock.now));
  }

  getUnexpiredValue(map, key) {
    return map.get(key)?.expiryMs > this.clock.now ? map.get(key) : undefined;
  }

  getAllowance(rule, fields) {
    const key = JSON.stringify(rule.getSubject(fields));
    if (!this.subjects.has(key))
      this.subjects.set(key, { lastWriteMs: 0, records: new Map(), resets: new Map() });
    const quota = rule.resolveQuota(fields, this.clock.now);
    return new this.allowanceClass({ rule, quota, subject: this.subjects.get(key), model: this });
  }

  buildCheck(rule, fields, call) {
    const explicitAmount = rule.getExplicitAmount(call);
    const defaultAmount =
      { calls: 1, cost: this.ruleSet.getDefaultCost(call.tool) }[rule.counts] ??
      rule.config.default_amount ??
      0;
    const check = {
      allowance: this.getAllowance(rule, fields),
      amount: explicitAmount ?? defaultAmount,
      shouldChargeOnRefusal: rule.isPostpaid && explicitAmount !== undefined && !call.reserve,
    };
    const msUntilLimitIncrease = rule.getMsUntilLimitIncrease(
      fields,
      this.clock.now,
      getRequiredCapacity(check),
    );
    return { ...check, msUntilLimitIncrease };
  }

  shouldRefuseAsUnmatched(checks) {
    return !this.ruleSet.shouldAllowUnmatched && !checks.some(isEnforced);
  }

  createReservation(checks) {
    const slots = checks.filter(isSlot);
    const receipt = `receipt ${this.reservations.size}`;
    const ttlMs = computeReceiptTtlMs(slots);
    this.reservations.set(receipt, { checks, expiryMs: this.clock.now + ttlMs });
    return { receipt, renewWithinMs: Math.min(ttlMs, ...getLeaseDurationsMs(slots)) };
  }
}

/**
 * An identical call gets the recorded decision. A different call with the same request id is invalid,
 * unless it matches only shadow rules and does not reserve: then it is allowed and not charged.
 */
function decideRepeatedRequestId(idempotencyRecord, call, checks) {
  if (isDeepStrictEqual(idempotencyRecord.call, call))
    return { response: { ...idempotencyRecord.decision, replayed: true } };
  if (call.reserve || checks.some(isEnforced)) return INVALID_ARGUMENT_RESULT;
  // The store evaluates no rule, so it reports no override or grant.
  const withFileQuota = (allowance) =>
    new Allowance({ ...allowance, quota: allowance.fileQuota ?? allowance.quota });
  const unchargedStatus = { allowed: true, remaining: undefined, retryAfterMs: 0, resetAfterMs: 0 };
  const checkResults = checks.map((check) => ({
    check,
    status: { ...buildRuleStatus(withFileQuota(check.allowance), true, 0), ...unchargedStatus },
  }));
  return { response: buildDecision(checkResults, true) };
}

/** Charges all enforced checks or none. `chargedChecks` includes checks that were charged an amount of 0. */
function evaluateChecks(checks, isDryRun) {
  const checksWithCapacity = checks.filter((check) =>
    check.allowance.hasCapacity(getRequiredCapacity(check)),
  );
  const isCallAllowed = checks.filter(isEnforced).every((check) => checksWithCapacity.includes(check));
  const chargedChecks = [];
  const checkResults = checks.map((check) => {
    const isAllowed = isCallAllowed && checksWithCapacity.includes(check);
    const allowance =
      isDryRun && check.shouldChargeOnRefusal ? check.allowance.cloneForDryRun() : check.allowance;
    if ((isAllowed && !isDryRun) || check.shouldChargeOnRefusal)
      chargedChecks.push({ ...check, isAllowed, charge: allowance.chargeAmount(check.amount) });
    const requiredCapacity = getRequiredCapacity(check);
    const hasCapacity = isAllowed || allowance.hasCapacity(requiredCapacity);
    const waitMs = hasCapacity
      ? 0
      : Math.min(allowance.computeWaitMs(requiredCapacity), check.msUntilLimitIncrease);
    return { check, status: buildRuleStatus(check.allowance, hasCapacity, waitMs === Infinity ? 0 : waitMs) };
  });
  return { checkResults, chargedChecks };
}

/**
 * Adds `check` to `checks`, and returns the element that represents it. Two checks of the same rule and
 * subject become one, with the larger amount and the smaller capacity.
 */
function mergeCheck(checks, check) {
  const { rule, subject, quota } = check.allowance;
  const existingCheck = checks.find(
    ({ allowance }) => allowance.rule === rule && allowance.subject === subject,
  );
  if (!existingCheck) {
    checks.push(check);
    return check;
  }
  existingCheck.shouldChargeOnRefusal = [existingCheck, check].some(
    ({ shouldChargeOnRefusal, amount }) => shouldChargeOnRefusal && amount > 0,
  );
  existingCheck.amount = Math.max(existingCheck.amount, check.amount);
  if (quota.capacity < existingCheck.allowance.quota.capacity) {
    existingCheck.allowance = check.allowance;
    existingCheck.msUntilLimitIncrease = check.msUntilLimitIncrease;
  }
  return existingCheck;
}
