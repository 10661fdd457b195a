// Opens the trace file of `toolcap simulate`, or standard input.
import { randomUUID } from 'node:crypto';
import { createReadStream } from 'node:fs';
import { open, stat, unlink, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';

export interface TraceSource {
  readonly path: string;
  /** Reads from the start. */
  openInput(): { input: AsyncIterable<Buffer>; formatProgress(): string };
  close?(): Promise<void>;
}

function addProgress(input: ReturnType<typeof createReadStream>, byteCount: number) {
  const formatProgress = () =>
    byteCount > 0 ? `, ${Math.floor((100 * input.bytesRead) / byteCount)}% read` : '';
  return { input, formatProgress };
}

/** The file is unlinked at once, so that no exit leaves a copy of the trace. */
async function copyToTempFile(path: string, input: AsyncIterable<Buffer>): Promise<TraceSource> {
  const tempPath = join(tmpdir(), `toolcap-trace-${randomUUID()}`);
  const file = await open(tempPath, 'wx+', 0o600);
  await unlink(tempPath);
  await writeFile(file, input);
  const { size } = await file.stat();
  return {
    path,
    openInput: () => addProgress(file.createReadStream({ start: 0, autoClose: false }), size),
    close: () => file.close(),
  };
}

/** Unless `isReadTwice`, `openInput` may be called only once. */
export async function openTraceSource(path: string, isReadTwice: boolean): Promise<TraceSource> {
  if (path === '-') {
    if (isReadTwice) return copyToTempFile(path, process.stdin);
    return { path, openInput: () => ({ input: process.stdin, formatProgress: () => '' }) };
  }
  const stats = await stat(path).catch(() => undefined);
  if (!stats || stats.isDirectory()) {
    throw new Error(`cannot read the trace ${path}: ${stats ? 'it is a directory' : 'no such file'}`);
  }
  if (isReadTwice && !stats.isFile()) return copyToTempFile(path, createReadStream(path));
  return { path, openInput: () => addProgress(createReadStream(path), stats.size) };
}
