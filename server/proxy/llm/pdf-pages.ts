import { inflateSync } from 'node:zlib';

const PAGE_PATTERN = /\/Type\s*\/Page\b/g;
/** From PDF 1.5 on, the page objects are usually inside these compressed streams. */
const OBJECT_STREAM_PATTERN = /\/ObjStm\b.{0,400}?stream\r?\n/gs;
/** These bound the time that decompression takes. */
const MAX_INFLATION_RATIO = 8;
const MAX_INFLATED_BYTES = 16 * 1024 * 1024;
const MIN_BYTES_PER_STREAM = 4096;

function countPageObjects(text: string): number {
  let pageCount = 0;
  while (PAGE_PATTERN.test(text)) pageCount++;
  return pageCount;
}

/** `text` is `bytes` as Latin-1. `isComplete` is false if a stream is encrypted, corrupt or too large. */
export function countPdfPages(bytes: Buffer, text: string): { pageCount: number; isComplete: boolean } {
  let pageCount = countPageObjects(text);
  let maxOutputLength = Math.min(MAX_INFLATION_RATIO * bytes.length, MAX_INFLATED_BYTES);
  try {
    for (const { index, 0: header } of text.matchAll(OBJECT_STREAM_PATTERN)) {
      // Throws if `maxOutputLength` is exceeded or not positive.
      const objects = inflateSync(bytes.subarray(index + header.length), { maxOutputLength });
      pageCount += countPageObjects(objects.toString('latin1'));
      maxOutputLength -= Math.max(objects.length, MIN_BYTES_PER_STREAM);
    }
  } catch {
    return { pageCount, isComplete: false };
  }
  return { pageCount, isComplete: pageCount > 0 };
}
