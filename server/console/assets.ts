// Routes for the console's static files. They contain no data, so they need no token.
import { existsSync, readdirSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { extname } from 'node:path';
import { resolvePackagePath } from '../../proto/typescript/package-root';
import type { Route } from '../api/http/route';

const MODULE_ROOT = 'dist/browser';
const PAGE_DIRECTORY = 'server/console/page';
const SHARED_MODULES = ['proto/typescript/dollars.js'];
const CONTENT_TYPES: Record<string, string> = {
  '.html': 'text/html',
  '.css': 'text/css',
  '.js': 'text/javascript',
};

const CONTENT_SECURITY_POLICY = [
  "default-src 'none'",
  "script-src 'self'",
  "style-src 'self'",
  "connect-src 'self'",
  'img-src data:',
  "base-uri 'none'",
  "form-action 'none'",
  "frame-ancestors 'none'",
  // Trusted Types: the browser throws if a string is assigned to an HTML sink such as `innerHTML`.
  "require-trusted-types-for 'script'",
].join('; ');

const createAssetRoute = (path: string, filePath: string): Route => ({
  method: 'GET',
  path,
  access: 'public',
  async handle(_request, response) {
    const content = await readFile(filePath);
    response.writeHead(200, {
      'content-type': `${CONTENT_TYPES[extname(filePath)]!}; charset=utf-8`,
      'content-security-policy': CONTENT_SECURITY_POLICY,
      'x-content-type-options': 'nosniff',
      'cache-control': 'no-cache',
    });
    response.end(content);
  },
});

/** Returns paths relative to MODULE_ROOT. Empty if only the server has been built. */
function listPageModules(): string[] {
  const directory = resolvePackagePath(`${MODULE_ROOT}/${PAGE_DIRECTORY}`);
  if (!existsSync(directory)) return [];
  const names = readdirSync(directory).filter((name) => name.endsWith('.js'));
  return [...names.map((name) => `${PAGE_DIRECTORY}/${name}`), ...SHARED_MODULES];
}

export const createAssetRoutes = (): Route[] => [
  createAssetRoute('/console', resolvePackagePath('server/console/page/index.html')),
  createAssetRoute('/console/style.css', resolvePackagePath('server/console/page/style.css')),
  createAssetRoute('/console/uplot.js', require.resolve('uplot/dist/uPlot.iife.min.js')),
  createAssetRoute('/console/uplot.css', require.resolve('uplot/dist/uPlot.min.css')),
  ...listPageModules().map((path) =>
    createAssetRoute(`/console/modules/${path}`, resolvePackagePath(`${MODULE_ROOT}/${path}`)),
  ),
  {
    method: 'GET',
    path: '/console/',
    access: 'public',
    handle: (_request, response) => void response.writeHead(308, { location: '../console' }).end(),
  },
];
