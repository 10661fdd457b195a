// Reads the dimensions in the header of a PNG, JPEG or WebP image. A GIF's frames can exceed those in its header.

export type ImageSize = readonly [width: number, height: number];

/** The metadata of a JPEG precedes its dimensions. */
const MAX_HEADER_BASE64_LENGTH = 256 * 1024;
const MIN_HEADER_BYTES = 30;
const JPEG_MARKER_PREFIX = 0xff;
const JPEG_FRAME_MARKERS = new Set<unknown>([0xc0, 0xc1, 0xc2]);
const JPEG_FRAME_HEADER_BYTES = 9;
const WEBP_DIMENSION_MASK = 0x3fff;

function readJpegSize(bytes: Buffer): ImageSize | undefined {
  let offset = 2;
  while (offset + JPEG_FRAME_HEADER_BYTES <= bytes.length && bytes[offset] === JPEG_MARKER_PREFIX) {
    const marker = bytes[offset + 1];
    if (JPEG_FRAME_MARKERS.has(marker))
      return [bytes.readUInt16BE(offset + 7), bytes.readUInt16BE(offset + 5)];
    // A repeated prefix is padding.
    offset += marker === JPEG_MARKER_PREFIX ? 1 : 2 + bytes.readUInt16BE(offset + 2);
  }
  return undefined;
}

function readWebpSize(bytes: Buffer, chunkType: string): ImageSize {
  if (chunkType === 'VP8X') return [bytes.readUIntLE(24, 3) + 1, bytes.readUIntLE(27, 3) + 1];
  if (chunkType === 'VP8L') {
    const bits = bytes.readUInt32LE(21);
    return [(bits & WEBP_DIMENSION_MASK) + 1, ((bits >>> 14) & WEBP_DIMENSION_MASK) + 1];
  }
  return [bytes.readUInt16LE(26) & WEBP_DIMENSION_MASK, bytes.readUInt16LE(28) & WEBP_DIMENSION_MASK];
}

/** Returns undefined for any other format, and for a truncated header. */
export function readImageSize(base64: string): ImageSize | undefined {
  const bytes = Buffer.from(base64.slice(0, MAX_HEADER_BASE64_LENGTH), 'base64');
  if (bytes.length < MIN_HEADER_BYTES) return undefined;
  const signature = bytes.toString('latin1', 0, 16);
  if (/^\x89PNG.*IHDR$/s.test(signature)) return [bytes.readUInt32BE(16), bytes.readUInt32BE(20)];
  if (/^RIFF.{4}WEBPVP8[ LX]$/s.test(signature)) return readWebpSize(bytes, signature.slice(12));
  return signature.startsWith('\xff\xd8') ? readJpegSize(bytes) : undefined;
}
