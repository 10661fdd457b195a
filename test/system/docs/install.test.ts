import { cpSync, existsSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import manifest from '../../../package.json';
import { verifyPackageInstall, INSTALL_TIMEOUT_MS, runProgram } from '../../support/package-install';
import { createTempDirectory } from '../../support/temp-resources';
import { REPO_ROOT } from '../../support/toolcap';

const GIT_IDENTITY_ARGS = ['-c', 'user.name=test', '-c', 'user.email=test@example.com'];

/** npm installs every development package to prepare a git dependency. The others would take over a minute. */
const BUILD_PACKAGE_PATTERN = /^(typescript|@bufbuild\/buf|@types\/.*)$/;

function removeTestPackages(checkout) {
  const entries = Object.entries(manifest.devDependencies).filter(([name]) =>
    BUILD_PACKAGE_PATTERN.test(name),
  );
  const json = JSON.stringify({ ...manifest, devDependencies: Object.fromEntries(entries) });
  writeFileSync(join(checkout, 'package.json'), json);
}

const runGit = (directory, ...args) => runProgram(directory, 'git', ...args);

/** Commits the current working tree, without ignored files such as build output, to a new repository. */
async function createFreshCheckout() {
  const checkout = createTempDirectory();
  const fileList = await runGit(REPO_ROOT, 'ls-files', '-z', '--cached', '--others', '--exclude-standard');
  for (const file of fileList.split('\0').filter((name) => name && existsSync(join(REPO_ROOT, name)))) {
    cpSync(join(REPO_ROOT, file), join(checkout, file));
  }
  removeTestPackages(checkout);
  await runGit(checkout, 'init', '--quiet');
  await runGit(checkout, 'add', '.');
  await runGit(checkout, ...GIT_IDENTITY_ARGS, 'commit', '--quiet', '-m', 'test');
  return checkout;
}

// deploy/image.test.ts covers installation from `npm pack`, because the image build creates that tarball.
(process.env.TEST_GIT_INSTALL ? test : test.skip)(
  'the command and the client work outside the checkout when installed from a git URL',
  async () => verifyPackageInstall(`git+file://${await createFreshCheckout()}`),
  INSTALL_TIMEOUT_MS,
);
