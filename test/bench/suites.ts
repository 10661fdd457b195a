// A suite has `rows`, which are measured under each of its `loads`. With `rewarmSeconds`, each measurement
// is preceded by an unmeasured run of that duration.
import { createPythonDriver, driveGoClient, driveTypescriptClient } from './client-driver';
import { buildEnvoySuite } from './envoy';
import { buildFeatureRows, SHARDED_ROWS, THREE_WINDOWS_ROW } from './features';
import { buildLongLogWorkload } from './long-log';
import { createPeerRow, createToolcapRow } from './rows';
import {
  startEmptyGrpcServer,
  startEmptyHttpServer,
  startMinimalScriptServer,
  startRateLimiterFlexible,
} from './servers';
import { driveEnvoyRls, driveForwardAuth, driveHttpJson, driveUnaryGrpc } from './wire-driver';
import {
  buildExtraRules,
  buildHotCallerWorkload,
  buildStarterWorkload,
  buildThreeWindowsWorkload,
} from './workloads';

const FULL_LOAD = { inFlightCount: 512 };
const ALL_LOADS = [{ inFlightCount: 1 }, { inFlightCount: 64 }, FULL_LOAD, { rate: 5000 }];
const EMPTY_HTTP_ROW_NAME = 'empty node:http handler';

const createDriverRow = (name, driver, referenceRowName = undefined) =>
  createToolcapRow(name, buildThreeWindowsWorkload(), { driver, referenceRowName });

/** Cycles through exact, prefix and suffix patterns, none of which matches a workload's tools. */
const formatToolPattern = (index) => [`tool-${index}`, `tool-${index}-*`, `*-tool-${index}`][index % 3];

function createNonMatchingRulesRow(ruleCount) {
  const extraRules = buildExtraRules(ruleCount, (index) => ({ match: { tool: formatToolPattern(index) } }));
  return createToolcapRow(`${ruleCount} non-matching rules`, buildThreeWindowsWorkload({ extraRules }));
}

/** Keyed by the suite's name on the command line. */
export const SUITE_BUILDERS = {
  peers: ({ peers }) => ({
    loads: ALL_LOADS,
    rows: [
      createPeerRow('empty grpc-js handler', driveUnaryGrpc, startEmptyGrpcServer),
      createPeerRow('rate-limiter-flexible', driveUnaryGrpc, startRateLimiterFlexible),
      createPeerRow('minimal script', driveUnaryGrpc, startMinimalScriptServer),
      ...peers.map((peer) => createPeerRow(peer.name, driveEnvoyRls, () => peer)),
      createDriverRow('toolcap, unary', driveUnaryGrpc),
      createDriverRow('toolcap, client', driveTypescriptClient),
      createToolcapRow('toolcap, starter rules', buildStarterWorkload()),
    ],
  }),
  workloads: () => ({
    loads: ALL_LOADS,
    rows: [
      THREE_WINDOWS_ROW,
      createToolcapRow('starter rules', buildStarterWorkload()),
      createToolcapRow('one hot caller, refused', buildHotCallerWorkload()),
      createToolcapRow('a million callers', buildThreeWindowsWorkload({ callerCount: 1e6 })),
    ],
  }),
  apis: () => ({
    rewarmSeconds: 1,
    loads: [{ inFlightCount: 64 }, FULL_LOAD],
    rows: [
      createDriverRow('TypeScript client', driveTypescriptClient),
      createDriverRow('Go client', driveGoClient),
      ...['unary', 'asyncio', 'sync'].map((mode) =>
        createDriverRow(`Python, ${mode}`, createPythonDriver(mode), 'Python, unary'),
      ),
      createDriverRow('unary', driveUnaryGrpc, 'unary'),
      createDriverRow('Envoy RLS', driveEnvoyRls, 'unary'),
      createPeerRow(EMPTY_HTTP_ROW_NAME, driveHttpJson, startEmptyHttpServer, EMPTY_HTTP_ROW_NAME),
      createDriverRow('HTTP JSON', driveHttpJson, EMPTY_HTTP_ROW_NAME),
      createDriverRow('forward-auth', driveForwardAuth, EMPTY_HTTP_ROW_NAME),
    ],
  }),
  features: () => ({
    rewarmSeconds: 1,
    loads: [FULL_LOAD],
    rows: [THREE_WINDOWS_ROW, ...buildFeatureRows()],
  }),
  scale: () => ({
    loads: [FULL_LOAD],
    rows: [THREE_WINDOWS_ROW, ...[5000, 50_000].map(createNonMatchingRulesRow)],
  }),
  logs: () => ({
    loads: [{ inFlightCount: 1 }, FULL_LOAD],
    rows: [
      THREE_WINDOWS_ROW,
      // The longest log is first, so that the shorter ones do not expire while it is being filled.
      ...[2_000_000, 100_000, 100].map((entryCount) =>
        createToolcapRow(`shared log of ${entryCount} entries`, buildLongLogWorkload(entryCount)),
      ),
    ],
  }),
  envoy: buildEnvoySuite,
  cluster: () => ({ loads: [FULL_LOAD], rows: SHARDED_ROWS }),
};
