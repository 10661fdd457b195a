import { readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';

const packageRoot = dirname(require.resolve('toolcap/package.json'));

/** Resolves a file that tsc does not copy into `dist`. Works from both the source tree and `dist`. */
export const resolvePackagePath = (...segments: string[]): string => join(packageRoot, ...segments);

export const readPackageVersion = (): string =>
  (JSON.parse(readFileSync(resolvePackagePath('package.json'), 'utf8')) as { version: string }).version;
