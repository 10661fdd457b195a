import { splitLines } from '../../common/split-lines';
import { TraceError } from './types';

export const MAX_LINE_BYTES = 4 * 1024 * 1024;

const utf8Decoder = new TextDecoder('utf-8', { fatal: true });

export const createEncodingError = (lineNumber: number): TraceError =>
  new TraceError(lineNumber, 'invalid UTF-8; decompress the file, or convert it to UTF-8');

function throwEncodingError(lineNumber: number): never {
  throw createEncodingError(lineNumber);
}

/** If `onInvalidLine` returns, the line's invalid UTF-8 sequences become U+FFFD. */
export const readLines = (
  input: AsyncIterable<Buffer>,
  onInvalidLine: (lineNumber: number) => void = throwEncodingError,
): AsyncGenerator<string[], void> =>
  splitLines(input, {
    splitsAtCarriageReturn: true,
    maxLineBytes: MAX_LINE_BYTES,
    createLengthError: (lineNumber) => new TraceError(lineNumber, 'the line exceeds 4 MiB'),
    decodeLine(bytes, lineNumber) {
      try {
        return utf8Decoder.decode(bytes);
      } catch {
        onInvalidLine(lineNumber);
        return bytes.toString();
      }
    },
  });
