// The rows of the `features` and `matrix` suites. Each differs from THREE_WINDOWS_ROW in one feature.
import { randomUUID } from 'node:crypto';
import { findFreePort, writeTempFile } from '../support/temp-resources';
import { startClusterStore } from './resources';
import { createToolcapRow } from './rows';
import { buildTracingRows } from './tracing';
import {
  buildExtraRules,
  buildOnePercentRefusedWorkload,
  buildPastThresholdWorkload,
  buildShardedWorkload,
  buildThreeWindowsWorkload,
} from './workloads';

const ATTRIBUTES = Object.fromEntries(
  Array.from({ length: 32 }, (_, index) => [`field${index}`, `value-${index}`]),
);
const SETTLEMENT_OPTIONS = { buildCallFields: () => ({ cost: 3, reserve: true }), settledCost: 1 };

// `startToolcap` gives each server a temporary state directory.
const getEmbeddedStore = () => ({ url: 'embedded', nodes: [] });
const getUnreachableStore = async () => ({ url: `redis://127.0.0.1:${await findFreePort()}`, nodes: [] });

const createFeatureRow = (name, workloadOptions, rowOptions = {}) =>
  createToolcapRow(name, buildThreeWindowsWorkload(workloadOptions), rowOptions);

export const THREE_WINDOWS_ROW = createFeatureRow('three windows', {});

export const SHARDED_ROWS = [
  createToolcapRow('shard_by, one node', buildShardedWorkload()),
  createToolcapRow('shard_by, Cluster', buildShardedWorkload(), {
    getStore: startClusterStore,
    referenceRowName: 'shard_by, one node',
  }),
];

export const buildFeatureRows = () => [
  ...['token_bucket', 'sliding_window', 'sliding_log'].map((algorithm) =>
    createFeatureRow(`${algorithm} (2 rules)`, { callerRuleOptions: { algorithm } }),
  ),
  createFeatureRow('calendar month (2 rules)', {
    callerRuleOptions: { window: '1mo', timezone: 'Europe/Berlin' },
  }),
  createFeatureRow('shadow (2 rules)', { callerRuleOptions: { shadow: true } }),
  createFeatureRow('alert_at (2 rules)', { callerRuleOptions: { alert_at: ['80%', '100%'] } }),
  createToolcapRow('alert_at, past a threshold', buildPastThresholdWorkload()),
  createToolcapRow('1% refused', buildOnePercentRefusedWorkload()),
  createFeatureRow('dry runs', { buildCallFields: () => ({ dryRun: true }), chargePerCall: 0 }),
  createFeatureRow('request ids', { buildCallFields: () => ({ requestId: randomUUID() }) }),
  createFeatureRow('reserve and settle', SETTLEMENT_OPTIONS),
  createFeatureRow('concurrency (2 rules), settled', {
    ...SETTLEMENT_OPTIONS,
    callerRuleOptions: { algorithm: 'concurrency', limit: 100 },
  }),
  createFeatureRow('decision log', {}, { args: ['--decision-log', writeTempFile('decisions.jsonl', '')] }),
  ...buildTracingRows(),
  createFeatureRow('TLS', {}, { hasTls: true }),
  createFeatureRow('memory store', {}, { getStore: () => ({ url: 'memory', nodes: [] }) }),
  createFeatureRow('embedded store', {}, { getStore: getEmbeddedStore }),
  createFeatureRow(
    'local fallback',
    { callerRuleOptions: { kind: 'read' }, toolRuleOptions: { kind: 'read' } },
    { getStore: getUnreachableStore, isDegraded: true },
  ),
  // Inputs for which the server has no fast path.
  createFeatureRow('names of 1,000 bytes', {
    formatCallerName: (index) => `${index}`.padStart(1000, 'agent-'),
  }),
  createFeatureRow('non-Latin names', { formatCallerName: (index) => `研究部のエージェント-${index}` }),
  createFeatureRow('32 attributes', {
    fileOptions: { attributes: Object.keys(ATTRIBUTES) },
    buildCallFields: () => ({ attributes: ATTRIBUTES }),
  }),
  createFeatureRow('20 matching rules', { extraRules: buildExtraRules(17, () => ({})) }),
  createFeatureRow('a million callers', { callerCount: 1e6 }),
  ...SHARDED_ROWS,
];
