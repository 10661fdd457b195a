const defineProject = (displayName, directories, options) => ({
  displayName,
  testMatch: directories.map((directory) => `<rootDir>/test/${directory}/**/*.test.ts`),
  modulePathIgnorePatterns: ['<rootDir>/.venv'],
  transform: { '\\.ts$': ['@swc/jest', { jsc: { target: 'es2023' } }] },
  testRunner: '<rootDir>/test/support/jest/test-runner.js',
  ...options,
});
const withBuild = { globalSetup: '<rootDir>/test/support/build-setup.ts' };

module.exports = {
  projects: [
    // Needs only the npm packages.
    defineProject('unit', ['unit']),
    // Needs redis-server, openssl and curl.
    defineProject('integration', ['integration', 'model', 'store'], withBuild),
    // Needs every program that test/run installs.
    defineProject('system', ['system'], withBuild),
  ],
  globalSetup: '<rootDir>/test/support/global-setup.ts',
  testSequencer: '<rootDir>/test/support/jest/sequencer.js',
  testTimeout: 60_000,
  // Many tests wait for timers and other processes, so one worker per core would leave the cores partly idle.
  maxWorkers: require('node:os').availableParallelism() + 1,
};
