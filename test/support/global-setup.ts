import { createTempDirectory } from './temp-resources';

/** Creates the temporary directory in the parent process, so that all workers share it. */
export default function setUpRun() {
  // No server that a test starts may use the real user's state directory.
  process.env.TOOLCAP_STATE_DIR = createTempDirectory();
  // With this variable, Node 20 parses every root certificate at startup, which takes longer than the rest of it.
  // Only npm needs the host's certificates: see `NPM_ENV`.
  process.env.TEST_HOST_CA_CERTS ??= process.env.NODE_EXTRA_CA_CERTS ?? '';
  delete process.env.NODE_EXTRA_CA_CERTS;
}
