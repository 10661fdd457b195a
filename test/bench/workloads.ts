// A workload has:
//
//   rules                  a rules file, as an object or as YAML
//   buildCall(index)       an infinite sequence of calls
//   getAllowedRange(sentCount, elapsedSeconds)
//                          the minimum and maximum number of calls that a correct server has allowed
//   ledger                 optional: a rule that every allowed call charges by `chargePerCall`, and one
//                          call for each of that rule's subjects
//   settledCost            optional: the cost at which each call is settled
import { readFileSync } from 'node:fs';
import { join } from 'node:path';

export const UNREACHABLE_LIMIT = 1e9;
const TOOLS = [
  'search',
  'get_user',
  'list_files',
  'ping',
  'create_ticket',
  'send_email',
  'charge_card',
  'delete_file',
];
/** Coprime with every `period`, so a period contains each caller and tool pair once, in scattered order. */
const STRIDE = 7919;

/** `buildCallFields` returns fields to add to a call's `caller` and `tool`. */
function createCallSequence(
  callerCount,
  { formatCallerName = (index) => `agent-${index}`, tools = TOOLS, buildCallFields = undefined } = {},
) {
  const period = callerCount * tools.length;
  let callerNames;
  const buildCall = (callIndex) => {
    callerNames ??= Array.from({ length: callerCount }, (_, index) => formatCallerName(index));
    const pairIndex = (callIndex * STRIDE) % period;
    const call = {
      caller: callerNames[pairIndex % callerCount],
      tool: tools[Math.floor(pairIndex / callerCount)],
    };
    return buildCallFields ? Object.assign(call, buildCallFields(callIndex)) : call;
  };
  return { callerCount, period, buildCall };
}

const buildWindowRule = (name, per, options = {}) => ({
  name,
  per,
  algorithm: 'fixed_window',
  limit: UNREACHABLE_LIMIT,
  window: '1h',
  ...options,
});

/**
 * Three fixed windows that allow every call: per caller, per caller and tool, and per tool.
 * `callerRuleOptions` apply to the first two, and `toolRuleOptions` to the third, which is the ledger.
 */
export function buildThreeWindowsWorkload({
  callerCount = 10_000,
  callerRuleOptions = {},
  toolRuleOptions = {},
  extraRules = [],
  fileOptions = {},
  chargePerCall = 1,
  settledCost = undefined,
  ...sequenceOptions
} = {}) {
  const rules = [
    buildWindowRule('caller', ['caller'], callerRuleOptions),
    buildWindowRule('pair', ['caller', 'tool'], callerRuleOptions),
    buildWindowRule('tool', ['tool'], toolRuleOptions),
  ];
  return {
    rules: { ...fileOptions, rules: [...rules, ...extraRules] },
    ...createCallSequence(callerCount, sequenceOptions),
    ledger: { ruleName: 'tool', calls: TOOLS.map((tool) => ({ caller: '-', tool })) },
    chargePerCall,
    settledCost,
    getAllowedRange: (sentCount) => [sentCount, sentCount],
  };
}

/** Every hundredth call is from a caller that a fourth rule limits to one call. */
export function buildOnePercentRefusedWorkload() {
  const ruleOptions = { match: { caller: 'spent-*' }, limit: 1, window: '24h', align: 'first_call' };
  const workload = buildThreeWindowsWorkload({
    formatCallerName: (index) => `${index % 100 ? 'agent' : 'spent'}-${index}`,
    extraRules: [buildWindowRule('once', ['caller'], ruleOptions)],
  });
  const getAllowedRange = (sentCount) => {
    const refusedCount = Math.max(0, Math.ceil(sentCount / 100) - workload.callerCount / 100);
    return [sentCount - refusedCount, sentCount - refusedCount];
  };
  return { ...workload, getAllowedRange };
}

/** The warm-up takes every caller past the first threshold of one rule. A trial can have 8 million calls. */
export function buildPastThresholdWorkload() {
  const workload = buildThreeWindowsWorkload();
  Object.assign(workload.rules.rules[0], { limit: 800, alert_at: ['1%', '100%'] });
  return workload;
}

/** Every rule has `caller` in `per`, as `shard_by: caller` requires. */
export function buildShardedWorkload() {
  const workload = buildThreeWindowsWorkload();
  const rules = [
    buildWindowRule('caller', ['caller']),
    buildWindowRule('pair', ['caller', 'tool']),
    buildWindowRule('day', ['caller'], { window: '24h' }),
  ];
  const calls = Array.from({ length: workload.callerCount }, (_, index) => workload.buildCall(index));
  return { ...workload, rules: { shard_by: 'caller', rules }, ledger: { ruleName: 'caller', calls } };
}

export const buildExtraRules = (ruleCount, buildRuleOptions) =>
  Array.from({ length: ruleCount }, (_, index) =>
    buildWindowRule(`extra-${index}`, index % 2 ? ['caller'] : ['caller', 'tool'], buildRuleOptions(index)),
  );

/** How many calls the starter rules allow one caller that has called each of TOOLS `periodCount` times. */
function countStarterAllowedCalls(periodCount, elapsedSeconds) {
  const readCount = Math.min(3 * periodCount, 50 + Math.floor((elapsedSeconds * 200) / 3600));
  const cheapCount = periodCount;
  const writeCount = 4 * Math.min(periodCount, 20);
  return readCount + cheapCount + writeCount;
}

export function buildStarterWorkload() {
  const sequence = createCallSequence(10_000);
  const { callerCount, period } = sequence;
  return {
    // An earlier commit may reject this tree's file.
    readRules: ({ bin }) => readFileSync(join(bin, '../../../../server/rules/starter.yaml'), 'utf8'),
    ...sequence,
    getAllowedRange: (sentCount, elapsedSeconds) => [
      callerCount * countStarterAllowedCalls(Math.floor(sentCount / period), 0),
      Math.min(
        sentCount,
        callerCount * countStarterAllowedCalls(Math.ceil(sentCount / period), elapsedSeconds),
      ),
    ],
  };
}

export const buildHotCallerWorkload = () => ({
  ...buildStarterWorkload(),
  ...createCallSequence(1, { tools: ['create_ticket'] }),
  getAllowedRange: (sentCount) => [Math.min(sentCount, 20), Math.min(sentCount, 20)],
});
