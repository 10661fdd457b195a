const { readdirSync } = require('node:fs');
const js = require('@eslint/js');
const { defineConfig } = require('eslint/config');
const globals = require('globals');
const typescript = require('typescript-eslint');

// The directories of server/ that each directory may import, besides common/. See docs/architecture.md.
const allowedImports = {
  common: [],
  auth: ['rules'],
  rules: [],
  store: ['rules'],
  admin: ['auth', 'rules', 'store', 'limiter'],
  limiter: ['rules', 'store'],
  observability: ['rules', 'store', 'limiter'],
  alerts: ['rules', 'store', 'limiter', 'admin', 'observability'],
  analysis: ['rules', 'store', 'limiter'],
  simulation: ['rules', 'store', 'limiter', 'admin', 'observability', 'analysis'],
  api: ['auth', 'rules', 'limiter', 'admin', 'observability'],
  proxy: ['auth', 'rules', 'store', 'limiter', 'admin', 'observability', 'analysis', 'api'],
  console: ['rules', 'store', 'limiter', 'admin', 'observability', 'analysis', 'api'],
  'envoy-import': ['rules', 'limiter'],
  init: ['rules', 'proxy', 'runtime'],
  runtime: [
    'auth',
    'rules',
    'store',
    'limiter',
    'admin',
    'observability',
    'api',
    'proxy',
    'console',
    'alerts',
  ],
};
const layers = [...Object.keys(allowedImports), 'cli'];
for (const entry of readdirSync(`${__dirname}/server`, { withFileTypes: true })) {
  if (entry.isDirectory() && !layers.includes(entry.name))
    throw new Error(`Add server/${entry.name} to allowedImports and to docs/architecture.md.`);
}

const forbidImports = (files, ...patterns) => ({
  files,
  rules: { 'no-restricted-imports': ['error', { patterns }] },
});
const clientImports = {
  regex: '^(\\.\\./)+clients(/|$)|^toolcap/',
  message: 'Only server/cli and server/proxy may import a client. Move shared code to proto/typescript.',
};

module.exports = defineConfig(
  { ignores: ['dist', '.venv', 'proto/typescript/generated'] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  {
    files: ['{proto,server,clients}/**/*.ts'],
    extends: [typescript.configs.strictTypeChecked],
    // Unlike `projectService`, this builds each program once for the whole run.
    languageOptions: { parserOptions: { project: ['tsconfig.json', 'server/console/page/tsconfig.json'] } },
    rules: {
      '@typescript-eslint/restrict-template-expressions': ['error', { allowNumber: true }],
      '@typescript-eslint/no-confusing-void-expression': ['error', { ignoreArrowShorthand: true }],
      // The hot path indexes parallel arrays, whose elements are known to exist.
      '@typescript-eslint/no-non-null-assertion': 'off',
    },
  },
  {
    files: ['test/**/*.ts'],
    extends: [typescript.configs.recommended],
    languageOptions: { globals: globals.jest },
  },
  Object.entries(allowedImports).map(([layer, allowed]) => {
    const forbidden = layers.filter((other) => ![layer, 'common', ...allowed].includes(other));
    const message = `server/${layer} may import only from: ${['common', ...allowed].join(', ')}.`;
    const layerImports = { regex: `^(\\.\\./)+(${forbidden.join('|')})/`, message };
    return forbidImports([`server/${layer}/**`], layerImports, ...(layer === 'proxy' ? [] : [clientImports]));
  }),
  forbidImports(['clients/**'], { regex: '/server/', message: 'A client must not import server code.' }),
  forbidImports(['proto/**'], {
    regex: '/(server|clients)/',
    message: 'proto/ must not import server or client code.',
  }),
);
