// How long a receipt or a subject counts toward its storage limit.
import { IDEMPOTENCY_TTL_MS, RECEIPT_TTL_MS } from '../store/protocol/constants';
import { isConcurrencyQuota, type PlannedCheck } from './check';
import { computeWindowMs } from './decision';
import type { DecisionPlan } from './plan';
import { MAX_SUBJECT_WINDOW_MS } from './storage-checks';

/** How long a counted receipt without `reserve` outlasts its lease: with only slots, and with other charges. */
const SLOT_GRACE_PERIOD_MS = 1000;
const CHARGE_GRACE_PERIOD_MS = IDEMPOTENCY_TTL_MS;

/** The TTL of a counted receipt. Without `reserve`, it expires shortly after the longest lease. */
export function computeReceiptTtlMs({ receiptReason, checks }: DecisionPlan): number {
  if (receiptReason === 'reserve') return RECEIPT_TTL_MS;
  const leasesMs = checks
    .filter(({ quota }) => isConcurrencyQuota(quota))
    .map(({ quota }) => quota.window.ms);
  const gracePeriodMs = leasesMs.length === checks.length ? SLOT_GRACE_PERIOD_MS : CHARGE_GRACE_PERIOD_MS;
  return Math.min(Math.max(...leasesMs) + gracePeriodMs, RECEIPT_TTL_MS);
}

/** The time for which the subject of `check` is counted once. Debt keeps a token bucket's key for longer. */
export function computeLifetimeMs(
  { quota, rule, chargeMode }: PlannedCheck,
  { receipt }: DecisionPlan,
): number {
  const canIncurDebt =
    quota.algorithm === 'token_bucket' &&
    rule.counts !== 'calls' &&
    (receipt !== '' || chargeMode !== 'prepaid');
  return Math.max(quota.window.ms, computeWindowMs(quota), canIncurDebt ? MAX_SUBJECT_WINDOW_MS : 0);
}
