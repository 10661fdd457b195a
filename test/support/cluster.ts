import { waitForReplication, startNode } from './replication';
import { findFreePort, isPortFree } from './temp-resources';
import { waitUntil } from './wait';

const SLOT_COUNT = 16384;
const BUS_PORT_OFFSET = 10_000;

/** Finds a free port whose cluster bus port is also free. */
export async function findFreeClusterPort() {
  const port = await findFreePort();
  return (await isPortFree(port + BUS_PORT_OFFSET)) ? port : findFreeClusterPort();
}

async function startClusterNode({ port = undefined, args, hasProxy }) {
  port ??= await findFreeClusterPort();
  const clusterArgs = [
    '--cluster-enabled',
    'yes',
    '--cluster-announce-bus-port',
    `${port + BUS_PORT_OFFSET}`,
  ];
  const node = await startNode({ port, args: [...clusterArgs, ...args], hasProxy });
  return { ...node, id: await node.client.cluster('MYID') };
}

/**
 * Starts three primaries with a third of the slots each. Each of `nodes` has a `client`, a `pid` and a `port`.
 * The first primary listens on `seedPort`, and has a `replica` if `hasReplica` is set.
 */
export async function startCluster({
  hasReplica = false,
  hasProxy = false,
  seedPort = undefined,
  args = [],
} = {}) {
  const ports = [seedPort, ...Array(hasReplica ? 3 : 2)];
  const nodes = await Promise.all(ports.map((port) => startClusterNode({ port, args, hasProxy })));
  const [primaries, replica] = [nodes.slice(0, 3), nodes[3]];
  const slots = [...Array(SLOT_COUNT).keys()];
  for (const [i, { client }] of nodes.entries()) {
    await client.cluster('SET-CONFIG-EPOCH', i + 1);
    const nodeSlots = slots.filter((slot) => Math.floor((slot * 3) / SLOT_COUNT) === i);
    if (nodeSlots.length > 0) await client.cluster('ADDSLOTS', nodeSlots);
  }
  for (const [i, { client }] of nodes.entries()) {
    for (const { port, announcedPort } of nodes.slice(i + 1)) {
      await client.cluster('MEET', '127.0.0.1', announcedPort, port + BUS_PORT_OFFSET);
    }
  }
  if (replica) {
    await waitUntil(() => replica.client.cluster('REPLICATE', primaries[0].id));
    await waitForReplication(replica, primaries[0]);
  }
  for (const { client } of nodes) {
    await waitUntil(async () => (await client.cluster('INFO')).includes('cluster_state:ok'));
    if (replica) await waitUntil(async () => (await client.cluster('REPLICAS', primaries[0].id)).length);
  }
  return {
    url: `redis+cluster://${primaries.map(({ port }) => `127.0.0.1:${port}`).join()}`,
    nodes,
    primaries,
    replica,
    stop: () => Promise.all(nodes.map((node) => node.stop())),
  };
}
