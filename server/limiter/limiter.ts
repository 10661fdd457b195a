import { randomUUID } from 'node:crypto';
import { formatBatchReference } from '../../proto/typescript/call-reference';
import type { Applied, ReceivedCall, Decision, Result, Settlement } from '../../proto/typescript/messages';
import { validateSettlement } from '../../proto/typescript/validation';
import type { RuleSet } from '../rules/types';
import type { Operation, OperationResult, Store } from '../store/types';
import { addAlertSettings } from './alert-settings';
import { validateSettledAmounts } from './amounts';
import { BlockList } from './block-list';
import { buildMemberDecisions, getDecidingFields, planGroup } from './call-group';
import type { GroupDecision } from './call-group';
import { CallUndoer, type UndoFunction } from './call-undoer';
import { buildDecision } from './decision';
import { DegradedCalls } from './degraded-calls';
import type { LimiterEvent, Observer, ResetTarget } from './events';
import { applyFailurePolicy } from './failure-policy';
import type { GroupMember } from './group-member';
import { KnownOverrides } from './known-overrides';
import { LongSubjectIndex } from './long-subjects';
import { buildOperation, createEmptyResult, needsStore, runOperations } from './operation';
import { planDecision, type DecisionPlan } from './plan';
import { isLocalReceipt, parseReceiptOperation } from './receipt';
import { RecentCharges, type BatchSource } from './recent-charges';
import { CALL_CANCELLED, createInvalidResult, STORE_UNAVAILABLE } from './result';
import { findExceededChecks } from './storage-checks';
import { StorageLimiter } from './storage-limiter';
import { UsageWriteBack } from './write-back';
import { WriteBackLedger, type Ledger } from './write-back-ledger';

export interface LimiterOptions {
  rules: RuleSet;
  store: Store;
  /** Counts `on_store_failure: local` rules while `store` is unavailable. Without it they refuse. */
  fallback?: Store;
  /** Set if other processes share `fallback`. */
  sharedLedger?: Ledger;
  observers?: readonly Observer[];
}

export interface DecideOptions {
  deadlineMs?: number;
  /** If false, concurrency rules issue no receipt, and a slot is released when its lease expires. */
  canSettle?: boolean;
  /** Returns true if the client can no longer receive the decisions. Their charges are then undone. */
  isCancelled?: () => boolean;
  /** If set, the client can undo each call by settling its call reference. */
  source?: BatchSource;
  /** Receives a function that undoes `calls[index]`. That is cheaper than a receipt. */
  onUndoable?: (undoCall: UndoFunction, index: number) => void;
}

/**
 * The entry point of every API. Methods reject only if `store.run` does. `deadlineMs` is epoch time.
 *
 * Each method emits its events directly after `runOperations` resolves. That keeps events in the
 * store's order, which a replay of the decision log depends on.
 */
export class Limiter {
  rules: RuleSet;
  readonly store: Store;
  readonly fallback: Store | undefined;
  private readonly writeBack: UsageWriteBack | undefined;
  private readonly observers: readonly Observer[];
  /** These two identify the batches that have `onUndoable`, as a stream's id and batch index do. */
  private readonly streamId = randomUUID();
  private batchCount = 0;
  private readonly recentCharges = new RecentCharges();
  private readonly undoer: CallUndoer;
  private readonly knownOverrides = new KnownOverrides();
  /** Its mirror must be polled for the blocks of other replicas. */
  readonly blockList: BlockList;
  /** Undefined if the store cannot be searched. */
  readonly longSubjects: LongSubjectIndex | undefined;
  readonly storageLimiter = new StorageLimiter();

  constructor({ rules, store, fallback, sharedLedger, observers = [] }: LimiterOptions) {
    this.rules = rules;
    this.store = store;
    this.fallback = fallback;
    this.writeBack = fallback && new UsageWriteBack(store, fallback, sharedLedger ?? new WriteBackLedger());
    if (sharedLedger) this.writeBack?.recordChanges([]);
    this.observers = observers;
    this.undoer = new CallUndoer(store, this.recentCharges, (event) => this.emitEvent(event));
    this.blockList = new BlockList(store, rules);
    this.longSubjects = store.scanSubjects && new LongSubjectIndex(store);
  }

  /** Decides each call independently, in order. */
  async decide(calls: readonly ReceivedCall[], options: DecideOptions = {}): Promise<Result<Decision>[]> {
    const { deadlineMs, canSettle = true, isCancelled, source, onUndoable } = options;
    const { rules } = this;
    const startMs = performance.now();
    const nowMs = this.store.getTimeMs();
    const results = new Array<Result<Decision>>(calls.length);
    const hasBlocks = !this.blockList.isEmpty;
    const plans = calls.map((call, index) => {
      const { response: plan, error } = planDecision(this.rules, call, nowMs, canSettle);
      if (error) {
        results[index] = this.rejectInvalidCall({ error });
        return undefined;
      }
      const blockedPlan = hasBlocks && this.blockList.buildBlockedPlan(rules, plan, [plan.fields], nowMs);
      if (blockedPlan) return blockedPlan;
      this.storageLimiter.addStorageChecks(this.rules, plan, nowMs);
      return plan;
    });

    const operations = plans.map((plan) => plan && buildOperation(plan));
    const degradedCalls = new DegradedCalls(this.store, this.writeBack, plans);
    const storeResults = await runOperations(this.store, operations, deadlineMs, degradedCalls);
    const isClientGone = isCancelled?.() === true;
    if (source && !isClientGone) this.recentCharges.recordBatch(source, rules, nowMs, plans, storeResults);
    const elapsedMs = performance.now() - startMs;
    const batchReference = onUndoable
      ? formatBatchReference(this.streamId, this.batchCount++)
      : source?.reference;
    await this.completePlans(plans, storeResults, nowMs, (plan, storeResult, index) => {
      const result = (results[index] = buildDecision(plan, storeResult));
      const { response: decision } = result;
      const degradedBatch = storeResults[index] ? undefined : degradedCalls;
      if (operations[index])
        degradedBatch?.recordPolicyDecision(index, plan, storeResult, !!decision?.allowed);
      if (isClientGone && this.undoer.undoCancelledCall(plan, storeResult, degradedBatch, index)) {
        results[index] = CALL_CANCELLED;
        return;
      }
      if (onUndoable) {
        const location = { batchReference: batchReference!, callIndex: index };
        const undoCall = this.undoer.createUndoFunction(plan, storeResult, degradedBatch, location);
        if (undoCall) onUndoable(undoCall, index);
      }
      if (!decision) {
        this.recordInvalidCall();
        return;
      }
      if (plan.storageChecks) this.emitStorageEvents(plan, storeResult);
      const { isDryRun, fields } = plan;
      const { timeMs } = storeResult;
      this.emitEvent({
        kind: 'call',
        timeMs,
        elapsedMs,
        dryRun: isDryRun,
        call: calls[index]!,
        batchReference,
        callIndex: index,
        argumentMatch: plan.argumentMatch,
        fields,
        decision,
      });
    });
    if (source && degradedCalls.hasAllowedCall)
      this.recentCharges.recordDegradedBatch(source, degradedCalls, calls.length);
    return results;
  }

  /** Allows all `members` or none. The result is an error only if they are invalid. */
  async decideGroup(
    members: readonly GroupMember[],
    deadlineMs?: number,
    traceparent?: string,
  ): Promise<Result<GroupDecision>> {
    const startMs = performance.now();
    const nowMs = this.store.getTimeMs();
    const { response: plannedGroup, error } = planGroup(this.rules, members, nowMs);
    if (error) return this.rejectInvalidCall({ error });
    const group = this.blockList.applyToGroup(this.rules, plannedGroup, nowMs);
    if (group === plannedGroup)
      this.storageLimiter.addStorageChecks(this.rules, group.plan, nowMs, group.members);

    const operations = [group.refund, buildOperation(group.plan)];
    const degradedCalls = new DegradedCalls(this.store, this.writeBack, [undefined, group.plan]);
    const [refundResult, storeResult] = await runOperations(
      this.store,
      operations,
      deadlineMs,
      degradedCalls,
    );
    let response!: GroupDecision;
    await this.completePlans(
      [group.plan],
      [storeResult],
      refundResult?.timeMs ?? this.store.getTimeMs(),
      (plan, result) => {
        const decision = buildDecision(plan, result).response!;
        if (!storeResult) degradedCalls.recordPolicyDecision(1, plan, result, decision.allowed);
        if (plan.storageChecks) this.emitStorageEvents(plan, result);
        const fields = getDecidingFields(group, decision);
        const elapsedMs = performance.now() - startMs;
        const { timeMs } = result;
        this.emitEvent({
          kind: 'joint',
          timeMs,
          elapsedMs,
          dryRun: plan.isDryRun,
          members,
          traceparent,
          fields,
          decision,
        });
        response = { decision, memberDecisions: buildMemberDecisions(group, decision, result, refundResult) };
      },
    );
    return { response };
  }

  settle(settlements: readonly Settlement[], deadlineMs?: number): Promise<Result<Applied>[]> {
    return this.runReceiptOperations('settle', settlements, deadlineMs);
  }

  async renew(receipt: string, deadlineMs?: number): Promise<Result<Applied>> {
    return (await this.runReceiptOperations('renew', [{ receipt }], deadlineMs))[0]!;
  }

  /** Runs a reset operation in both stores. Returns false if `store` did not confirm it. */
  async runReset(operation: Operation, target: ResetTarget): Promise<boolean> {
    const [result] = await runOperations(this.store, [operation]);
    const timeMs = result?.timeMs ?? this.store.getTimeMs();
    this.emitEvent({ kind: result ? 'reset' : 'unconfirmed_reset', timeMs, ...target });
    if (result) await this.fallback?.run([{ ...operation, kind: 'reset', command: undefined }]);
    return result !== undefined;
  }

  /** Also for a request that an API could not parse into a call. */
  recordInvalidCall(): void {
    this.emitEvent({ kind: 'invalid', timeMs: this.store.getTimeMs() });
  }

  /** Calls `onResult` once per plan: synchronously, or after the failure policy if the store failed. */
  private async completePlans(
    plans: readonly (DecisionPlan | undefined)[],
    storeResults: readonly (OperationResult | undefined)[],
    nowMs: number,
    onResult: (plan: DecisionPlan, result: OperationResult, index: number) => void,
  ): Promise<void> {
    const failedIndexes: number[] = [];
    plans.forEach((plan, index) => {
      if (!plan) return;
      const result = needsStore(plan) ? storeResults[index] : createEmptyResult(nowMs);
      if (!result) {
        failedIndexes.push(index);
        return;
      }
      this.knownOverrides.recordResult(plan, result);
      this.longSubjects?.recordResult(plan, result);
      onResult(plan, result, index);
    });
    if (failedIndexes.length === 0) return;

    const failedPlans = failedIndexes.map((index) =>
      this.knownOverrides.applyOverrides(plans[index]!, nowMs),
    );
    const policyResults = await applyFailurePolicy(failedPlans, this.fallback);
    const timeMs = this.store.getTimeMs();
    policyResults.forEach(([plan, result], i) => onResult(plan, { ...result, timeMs }, failedIndexes[i]!));
  }

  private async runReceiptOperations(
    kind: 'settle' | 'renew',
    settlements: readonly Settlement[],
    deadlineMs: number | undefined,
  ): Promise<Result<Applied>[]> {
    const errors = settlements.map(validateSettlement);
    const undoResults = settlements.map((settlement, index) =>
      kind === 'settle' && !errors[index] ? this.undoer.undoReferencedCall(settlement) : undefined,
    );
    const parseOperations = (isLocal: boolean) =>
      settlements.map((settlement, index) =>
        errors[index] || undoResults[index] || isLocalReceipt(settlement.receipt) !== isLocal
          ? undefined
          : parseReceiptOperation(kind, settlement),
      );
    const local = this.fallback ? addAlertSettings(parseOperations(true), this.rules, this.store) : [];
    const shared = addAlertSettings(parseOperations(false), this.rules, this.store);
    const localResults = local.some(Boolean)
      ? await this.writeBack!.runReceiptOperations(
          local,
          settlements.map(({ receipt }) => receipt),
        )
      : [];
    const sharedResults = await runOperations(this.store, shared, deadlineMs);

    return settlements.map((settlement, index) => {
      if (errors[index]) return createInvalidResult(errors[index]);
      if (undoResults[index]) return undoResults[index];
      const result = localResults[index] ?? sharedResults[index];
      if (!result && (local[index] ?? shared[index])) return STORE_UNAVAILABLE;
      const { succeeded: applied = false, timeMs = this.store.getTimeMs() } = result ?? {};
      this.emitEvent(
        kind === 'settle'
          ? { kind, timeMs, settlement, applied }
          : { kind, timeMs, receipt: settlement.receipt, applied },
      );
      // Checked after the settlement, because a client does not resend it, and its slots must be released.
      const amountError = applied && validateSettledAmounts(this.rules, settlement);
      return amountError ? createInvalidResult(amountError) : { response: { applied } };
    });
  }

  private emitStorageEvents({ checks, storageChecks = [] }: DecisionPlan, result: OperationResult): void {
    if (result.replayedPayload !== undefined) return;
    for (const { check } of findExceededChecks(storageChecks, result.checkResults, checks.length)) {
      const { limitName, subject } = check;
      this.emitEvent({ kind: 'storage_limit', timeMs: result.timeMs, limitName, subject });
    }
  }

  private rejectInvalidCall(result: Result<never>): Result<never> {
    this.recordInvalidCall();
    return result;
  }

  private emitEvent(event: LimiterEvent): void {
    for (const observer of this.observers) observer(event);
  }
}
