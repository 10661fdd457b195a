import { pipeline } from 'node:stream';
import { createGunzip } from 'node:zlib';

const GZIP_MAGIC = Buffer.from([0x1f, 0x8b]);

/** Decompresses `input` if it is gzip. A pipe has no file name, so the first bytes decide. */
export async function* decompressInput(input: AsyncIterable<Buffer>): AsyncGenerator<Buffer, void> {
  const iterator = input[Symbol.asyncIterator]();
  let prefix = Buffer.alloc(0);
  while (prefix.length < GZIP_MAGIC.length) {
    const next = await iterator.next();
    if (next.done) break;
    prefix = Buffer.concat([prefix, next.value]);
  }
  async function* readChunks(): AsyncGenerator<Buffer, void> {
    try {
      yield prefix;
      yield* { [Symbol.asyncIterator]: () => iterator };
    } finally {
      await iterator.return?.();
    }
  }
  if (!prefix.subarray(0, GZIP_MAGIC.length).equals(GZIP_MAGIC)) return yield* readChunks();
  try {
    // The iteration of the last stream reports every error of the pipeline.
    yield* pipeline(readChunks(), createGunzip(), () => undefined) as AsyncIterable<Buffer>;
  } catch (cause) {
    throw new Error(`cannot decompress the trace as gzip: ${(cause as Error).message}`, { cause });
  }
}
