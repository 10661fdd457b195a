// Decodes the strings of protobuf messages. Tools, rule names and attribute names repeat in every batch.
// Reusing their strings saves the allocation, and the hashing in each later Map or property lookup.

const WORD_BYTES = 4;
const MAX_CACHED_BYTES = 32;
/** A string's byte count, then its words. The last word overlaps the one before unless the count is a multiple of 4. */
const SLOT_SIZE = 1 + MAX_CACHED_BYTES / WORD_BYTES;
const SLOT_BITS = 10;
const HASH_MULTIPLIER = 0x9e3779b1;

// A direct-mapped cache. Comparing words is several times faster than comparing a string's characters.
const cachedStrings = new Array<string>(2 ** SLOT_BITS).fill('');
const cachedWords = new Int32Array(SLOT_SIZE * 2 ** SLOT_BITS);

/** Equal to `bytes.toString('utf8', start, end)`. `view` covers `bytes`, whose length `end` must not exceed. */
export function decodeString(bytes: Buffer, view: DataView, start: number, end: number): string {
  const byteCount = end - start;
  if (byteCount < WORD_BYTES || byteCount > MAX_CACHED_BYTES) return bytes.toString('utf8', start, end);
  const lastOffset = end - WORD_BYTES;
  const lastWord = view.getInt32(lastOffset);
  let hash = lastWord;
  for (let offset = start; offset < lastOffset; offset += WORD_BYTES)
    hash = Math.imul(hash, HASH_MULTIPLIER) ^ view.getInt32(offset);
  const slot = Math.imul(hash, HASH_MULTIPLIER) >>> (32 - SLOT_BITS);

  let index = slot * SLOT_SIZE;
  let changedBits = replaceWord(index++, byteCount) | replaceWord(index++, lastWord);
  for (let offset = start; offset < lastOffset; offset += WORD_BYTES)
    changedBits |= replaceWord(index++, view.getInt32(offset));
  return changedBits === 0
    ? cachedStrings[slot]!
    : (cachedStrings[slot] = bytes.toString('utf8', start, end));
}

/** Returns the bits that differ from the previous word. */
function replaceWord(index: number, word: number): number {
  const changedBits = cachedWords[index]! ^ word;
  cachedWords[index] = word;
  return changedBits;
}
