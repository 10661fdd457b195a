// The programs that test/install-programs installs. It prints which are unavailable.
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { REPO_ROOT } from '../support/toolcap';

export const PROGRAM_DIRECTORY = join(REPO_ROOT, '.programs/bin');

export const getProgramPath = (name) => join(PROGRAM_DIRECTORY, name);

export const hasPrograms = (...names) => names.map(getProgramPath).every(existsSync);

/** Returns `describe`, or `describe.skip` if one of the programs is not installed. */
export const describeWithPrograms = (...names) => (hasPrograms(...names) ? describe : describe.skip);
