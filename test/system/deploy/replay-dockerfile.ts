// Executes the Dockerfile without a container engine. Each stage's root is a new directory, and the
// host's Node replaces the base image. An unsupported instruction throws.
import { cpSync, mkdirSync, readFileSync, statSync, symlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import { execFileAsync } from '../../support/child-process';
import { NPM_ENV } from '../../support/package-install';
import { REPO_ROOT } from '../../support/toolcap';

/** The checkout has the result of this command, which takes a minute. */
const FULL_INSTALL_COMMAND = 'npm ci --ignore-scripts --no-audit --no-fund';

const readInstructionLines = (file) =>
  readFileSync(join(REPO_ROOT, file), 'utf8')
    .replaceAll('\\\n', '')
    .split('\n')
    .filter((line) => /^[^#\s]/.test(line));

const copyTree = (source, target) => cpSync(source, target, { recursive: true, verbatimSymlinks: true });

function createBuildContext(directory) {
  const [firstPattern, ...negatedPatterns] = readInstructionLines('.dockerignore');
  if (firstPattern !== '*')
    throw new Error(`the first .dockerignore pattern must be "*", not "${firstPattern}"`);
  for (const path of negatedPatterns.map((line) => line.slice(1)))
    copyTree(join(REPO_ROOT, path), join(directory, path));
  return directory;
}

/** Builds in `directory`. Returns the last stage: `root`, `workdir`, `env`, and the arguments of USER, CMD etc. */
export async function replayDockerfile(directory) {
  const context = createBuildContext(join(directory, 'context'));
  // The build must not inherit the test run's npm variables, such as the project directory.
  const inheritedEnv = Object.entries(process.env).filter(
    ([name]) => !/^npm_(?!config_(cache|registry)$)/.test(name),
  );
  const hostPath = process.env.PATH.split(':')
    .filter((entry) => !entry.startsWith(REPO_ROOT))
    .join(':');
  const hostEnv = {
    ...Object.fromEntries(inheritedEnv),
    PATH: hostPath,
    NODE_ENV: undefined,
    ...NPM_ENV,
  };
  const stages = {};
  let stage;

  const instructionHandlers = {
    FROM([baseImage, , name = 'last']) {
      stage = stages[name] = { baseImage, root: join(directory, name), env: {} };
    },
    WORKDIR([path]) {
      mkdirSync((stage.workdir = join(stage.root, path)), { recursive: true });
    },
    COPY(args) {
      const sourceRoot = args[0].startsWith('--from=') ? stages[args.shift().split('=')[1]].root : context;
      const target = join(stage.workdir, args.pop());
      for (const source of args.map((arg) => join(sourceRoot, arg))) {
        copyTree(
          source,
          statSync(source).isFile() && target.endsWith('/') ? join(target, basename(source)) : target,
        );
      }
    },
    RUN(args) {
      const command = args.join(' ');
      if (command === FULL_INSTALL_COMMAND)
        return symlinkSync(join(REPO_ROOT, 'node_modules'), join(stage.workdir, 'node_modules'));
      return execFileAsync('sh', ['-c', command], { cwd: stage.workdir, env: { ...hostEnv, ...stage.env } });
    },
    ENV(pairs) {
      for (const [name, value] of pairs.map((pair) => pair.split('='))) {
        stage.env[name] = value.replace(/^\//, `${stage.root}/`).replace('$PATH', hostPath);
      }
    },
  };
  for (const name of ['USER', 'EXPOSE', 'HEALTHCHECK', 'ENTRYPOINT', 'CMD']) {
    instructionHandlers[name] = (args) => (stage[name] = args.join(' '));
  }

  for (const [name, ...args] of readInstructionLines('Dockerfile').map((line) => line.split(/\s+/))) {
    await instructionHandlers[name](args);
  }
  return stage;
}
