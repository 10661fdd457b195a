import { execFileSync } from 'node:child_process';

/** Builds `dist` for the tests that start the `toolcap` command. `test/run` builds it itself, with type checks. */
export default function buildProject() {
  if (process.env.TEST_SKIP_BUILD) return;
  execFileSync(process.execPath, [require.resolve('typescript/bin/tsc'), '--noCheck'], { stdio: 'inherit' });
  execFileSync('npm', ['run', '-s', 'build:descriptors'], { stdio: 'inherit' });
}
