// Reads the rules file. This module does not import the parser, so that a server need not load yaml and zod.
import { isUtf8 } from 'node:buffer';
import { createReadStream } from 'node:fs';
import { RulesError } from './parsing/errors';

export const MAX_FILE_BYTES = 8 * 1024 * 1024;
export const FILE_TOO_LARGE_MESSAGE = 'the file exceeds the size limit of 8 MiB';

/** Returns UTF-8. Throws an Error if `path` is unreadable, and a RulesError if it is too large or not UTF-8. */
export async function readTextFile(path: string, fileType: 'rules' | 'config'): Promise<Buffer> {
  const stream = createReadStream(path, { end: MAX_FILE_BYTES });
  const chunks = await stream.toArray().catch((cause: unknown) => {
    const { code, message } = cause as NodeJS.ErrnoException;
    const hint = fileType === 'rules' ? '; run `toolcap init` to create one' : '';
    const reason = code === 'ENOENT' ? `no such file${hint}` : message;
    throw new Error(`cannot read the ${fileType} file ${path}: ${reason}`, { cause });
  });
  const bytes = Buffer.concat(chunks as Buffer[]);
  if (bytes.length > MAX_FILE_BYTES)
    throw new RulesError([{ file: path, line: 1, message: FILE_TOO_LARGE_MESSAGE }]);
  if (isUtf8(bytes)) return bytes;
  const text = bytes.toString();
  const line = text.slice(0, text.indexOf('\uFFFD')).split('\n').length;
  throw new RulesError([{ file: path, line, message: 'invalid UTF-8; save the file as UTF-8' }]);
}

export const readRulesFile = (path: string): Promise<Buffer> => readTextFile(path, 'rules');
