import { randomInt } from 'node:crypto';
import { chmodSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

/**
 * Returns the directory for all temporary files of a test run. Child processes inherit it, and the process
 * that created it removes it on exit.
 */
function getTempRoot() {
  if (!process.env.TEST_SCRATCH_ROOT) {
    const root = mkdtempSync(join(tmpdir(), 'toolcap-'));
    chmodSync(root, 0o711); // Some tests start programs as another user.
    process.on('exit', () => rmSync(root, { recursive: true, force: true, maxRetries: 3 }));
    process.env.TEST_SCRATCH_ROOT = root;
  }
  return process.env.TEST_SCRATCH_ROOT;
}

export const createTempDirectory = () => mkdtempSync(`${getTempRoot()}/`);

export function writeTempFile(name, content) {
  const path = join(createTempDirectory(), name);
  writeFileSync(path, content);
  return path;
}

export const isPortFree = (port) =>
  new Promise((resolve) => {
    const server = createServer().on('error', () => resolve(false));
    server.listen(port, '127.0.0.1', () => server.close(() => resolve(true)));
  });

// Each worker has its own range below the ephemeral ports, so nothing takes a port before its server has started.
const PORTS_PER_WORKER = 500;
const FIRST_PORT = 10_000 + (Number(process.env.JEST_WORKER_ID ?? 0) % 20) * PORTS_PER_WORKER;
let portIndex = randomInt(PORTS_PER_WORKER);

export async function findFreePort() {
  for (let attempt = 0; attempt < PORTS_PER_WORKER; attempt++) {
    const port = FIRST_PORT + (portIndex++ % PORTS_PER_WORKER);
    if (await isPortFree(port)) return port;
  }
  throw new Error(`all ${PORTS_PER_WORKER} ports from ${FIRST_PORT} are in use`);
}
