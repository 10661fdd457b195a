import assert from 'node:assert/strict';
import { resetUsage } from '../../server/admin/reset';
import { getUsage } from '../../server/admin/usage';
import { createVirtualLimiter } from '../support/virtual';
import { ReferenceModel } from './reference-model';

const REPORTED_STEP_COUNT = 20;

/** Removes prototypes and undefined properties, which the comparison ignores. */
const toPlainJson = (value) => JSON.parse(JSON.stringify(value));

/** The model does not scan, so the rules that it skips are not compared. */
function selectModelUsage({ response, error }, { response: { skippedRules } }) {
  if (error) return { error };
  const usages = response.usages
    .filter(({ rule }) => !skippedRules.includes(rule))
    .map(({ rule, subject, limit, used, remaining, resetAfterMs }) => ({
      rule,
      subject,
      limit,
      used,
      remaining,
      resetAfterMs,
    }));
  return { response: { usages, skippedRules } };
}

/** Sends each request to both the limiter and the model, and throws at the first response that differs. */
export class DifferentialTester {
  /** Maps the model's receipts, which tests use, to the limiter's. */
  receipts = new Map();
  history = [];

  static async create({ rules, redis, startMs }) {
    const systemUnderTest = await createVirtualLimiter({ rules, redis, startMs });
    return new DifferentialTester(systemUnderTest, rules);
  }

  constructor(
    readonly systemUnderTest,
    rules,
  ) {
    this.clock = systemUnderTest.clock;
    this.limiter = systemUnderTest.limiter;
    this.model = new ReferenceModel(rules, systemUnderTest.clock);
    this.recordStep('rules', rules);
  }

  setRules(rules) {
    this.recordStep('rules', rules);
    this.systemUnderTest.setRules(rules);
    this.model.setRules(rules);
  }

  async decideCalls(calls) {
    const expectedResults = calls.map((call) => this.model.decideCall(call));
    const actualResults = (await this.limiter.decide(calls)).map((result, index) =>
      this.translateReceipt(result, expectedResults[index].response?.receipt),
    );
    return calls.map((call, index) =>
      this.compareResults('decide', call, actualResults[index], expectedResults[index]),
    );
  }

  async decideGroup(members) {
    const expected = this.model.decideGroup(members);
    return this.compareResults('decide group', members, await this.limiter.decideGroup(members), expected);
  }

  async settleReceipts(settlements) {
    const expectedResults = settlements.map((settlement) => this.model.settleReceipt(settlement));
    const actualResults = await this.limiter.settle(
      settlements.map((settlement) => ({ ...settlement, receipt: this.receipts.get(settlement.receipt) })),
    );
    return settlements.map((settlement, index) =>
      this.compareResults('settle', settlement, actualResults[index], expectedResults[index]),
    );
  }

  async renewReceipt(receipt) {
    const expected = this.model.renewReceipt(receipt);
    const actual = await this.limiter.renew(this.receipts.get(receipt));
    return this.compareResults('renew', receipt, actual, expected);
  }

  async getUsage(query) {
    const expected = this.model.getUsage(query);
    return this.compareResults(
      'usage',
      query,
      selectModelUsage(await getUsage(this.limiter, query), expected),
      expected,
    );
  }

  async resetUsage(query) {
    const expected = this.model.resetUsage(query);
    return this.compareResults('reset', query, await resetUsage(this.limiter, query), expected);
  }

  /** Starts all `steps` in one event-loop iteration, so that Redis receives them in one script invocation. */
  runInOneBatch(steps) {
    return Promise.all(steps.map((runStep) => runStep()));
  }

  close() {
    return this.systemUnderTest.close();
  }

  /** Replaces the limiter's receipt in `result` with `modelReceipt`, so that the results can be compared. */
  translateReceipt(result, modelReceipt) {
    const receipt = result.response?.receipt;
    if (!receipt || !modelReceipt) return result;
    if (!this.receipts.has(modelReceipt)) this.receipts.set(modelReceipt, receipt);
    // A replayed decision must have the original receipt. A different one is kept, and fails the comparison.
    if (this.receipts.get(modelReceipt) !== receipt) return result;
    return { response: { ...result.response, receipt: modelReceipt } };
  }

  recordStep(...step) {
    this.history.push([this.clock.now, ...step]);
  }

  /** Throws if the results differ, and otherwise returns the response. Errors are compared by code only. */
  compareResults(stepName, request, actual, expected) {
    this.recordStep(stepName, request, expected.response?.allowed ?? '', expected.response?.receipt ?? '');
    const comparableResult = actual.error ? { error: { code: actual.error.code } } : actual;
    try {
      assert.deepEqual(toPlainJson(comparableResult), toPlainJson(expected));
    } catch (error) {
      const steps = this.history.slice(-REPORTED_STEP_COUNT).map((step) => JSON.stringify(step));
      const rules = JSON.stringify(this.model.ruleSet.config);
      throw new Error([error.message, actual.error?.message, rules, 'Last steps:', ...steps].join('\n'), {
        cause: error,
      });
    }
    return expected.response;
  }
}
