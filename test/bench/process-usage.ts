// Reads CPU time and memory. Each function returns NaN if there is no process to measure.
import { readFileSync } from 'node:fs';

const MICROSECONDS_PER_TICK = 10_000;

/** Sums `readValue` over the process `pid` and its children, which are the workers of `--workers`. */
function sumOverProcesses(pid, readValue) {
  if (!pid) return NaN;
  const childPids = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').match(/\d+/g) ?? [];
  return childPids.reduce((sum, childPid) => sum + readValue(childPid), readValue(pid));
}

function readOwnCpuMicroseconds(pid) {
  const statFields = readFileSync(`/proc/${pid}/stat`, 'utf8').split(') ')[1].split(' ');
  const [userTicks, systemTicks] = statFields.slice(11);
  return (Number(userTicks) + Number(systemTicks)) * MICROSECONDS_PER_TICK;
}

/** `field` is one such as VmRSS. */
export const readStatusMegabytes = (pid, field = 'VmRSS') =>
  Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1]) / 1024;

export const readCpuMicroseconds = (pid) => sumOverProcesses(pid, readOwnCpuMicroseconds);
export const readResidentMegabytes = (pid) => sumOverProcesses(pid, readStatusMegabytes);

/** Returns the total CPU time of `nodes`, which are Redis clients. */
export async function readRedisCpuMicroseconds(nodes) {
  const infoReplies = await Promise.all(nodes.map((client) => client.info('cpu')));
  const matches = infoReplies.flatMap((reply) => [...reply.matchAll(/used_cpu_(?:sys|user):([\d.]+)/g)]);
  return nodes.length > 0 ? matches.reduce((sum, [, seconds]) => sum + seconds * 1e6, 0) : NaN;
}
