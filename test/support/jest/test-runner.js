// Runs jest-circus in the worker's own realm. Jest's sandbox would load, compile and optimize the product and its
// libraries again for each test file, and intercepts every read of a global. Modules in test/ are still reloaded.
const { readFileSync } = require('node:fs');
const { join } = require('node:path');
const { createScriptTransformer } = require('@jest/transform');
const { default: runCircus } = require('jest-circus/runner');

/** Fake timers, spies and module mocks change shared objects, so a file that uses them keeps the sandbox. */
const SANDBOX_API_PATTERN = /\bjest\s*\.(?!fn\b)\w+\(/;

/** The path of each transformed module's source map. */
const sourceMapPaths = new Map();

async function registerTransform(config, runtime) {
  const transformer = await createScriptTransformer(config);
  for (const entry of sourceMapPaths) runtime.getSourceMaps().set(...entry);
  require.extensions['.ts'] = (module, path) => {
    const options = { instrument: false, supportsDynamicImport: false, supportsStaticESM: false };
    const { code, sourceMapPath } = transformer.transformSource(path, readFileSync(path, 'utf8'), options);
    for (const paths of [sourceMapPaths, runtime.getSourceMaps()]) paths.set(path, sourceMapPath);
    module._compile(code, path);
  };
  // Node tries the extensions in insertion order. Like Jest, prefer `name.ts` to `name.json`.
  const loadJson = require.extensions['.json'];
  delete require.extensions['.json'];
  require.extensions['.json'] = loadJson;
}

/** jest-circus keeps the state of a test file in its modules, and its event handlers in a global. */
function unloadTestModules(rootDirectory) {
  const testDirectory = join(rootDirectory, 'test/');
  for (const path of Object.keys(require.cache)) {
    if (path.startsWith(testDirectory) || path.includes('/jest-circus/')) delete require.cache[path];
  }
  delete globalThis[Symbol.for('EVENT_HANDLERS')];
}

module.exports = async function runTestFile(globalConfig, config, environment, runtime, path, sendMessage) {
  const needsSandbox =
    globalConfig.collectCoverage ||
    globalConfig.watch ||
    globalConfig.watchAll ||
    SANDBOX_API_PATTERN.test(readFileSync(path, 'utf8'));
  if (needsSandbox) return runCircus(globalConfig, config, environment, runtime, path, sendMessage);

  unloadTestModules(config.rootDir);
  await registerTransform(config, runtime);
  const nativeRuntime = Object.assign(Object.create(runtime), {
    requireModule: (modulePath) => require(modulePath),
    requireInternalModule: (modulePath) => require(modulePath),
  });
  const { moduleMocker, global: sandboxGlobal } = environment;
  const workerConsole = console;
  Object.assign(globalThis, {
    console: sandboxGlobal.console,
    jest: { fn: moduleMocker.fn.bind(moduleMocker) },
  });
  try {
    return await runCircus(globalConfig, config, { global: globalThis }, nativeRuntime, path, sendMessage);
  } finally {
    globalThis.console = workerConsole;
  }
};
