interface SplitLinesOptions {
  /** If true, a carriage return without a line feed also ends a line. */
  readonly splitsAtCarriageReturn: boolean;
  readonly maxLineBytes: number;
  /** Creates the error for a line that exceeds `maxLineBytes`. `lineNumber` starts at 1. */
  readonly createLengthError: (lineNumber: number) => Error;
  /** Decodes each line separately: a substring of a decoded chunk would keep the whole chunk in memory. */
  readonly decodeLine: (bytes: Buffer, lineNumber: number) => string;
}

const LINE_END_PATTERN = /\r\n?|\n/;

/**
 * Yields the complete lines of each chunk, without line terminators. `readline` is unsuitable: it has no line
 * length limit, and from Node 24 it also splits at U+2028.
 */
export async function* splitLines(
  input: AsyncIterable<Buffer>,
  { splitsAtCarriageReturn, maxLineBytes, createLengthError, decodeLine }: SplitLinesOptions,
): AsyncGenerator<string[], void> {
  let lineCount = 0;
  const decodeNextLine = (line: string) => decodeLine(Buffer.from(line, 'latin1'), ++lineCount);
  // Latin-1 strings, with one character per byte.
  let [partialLine, lastByte] = ['', ''];
  for await (const chunk of input) {
    const bytes = chunk.toString('latin1');
    const lines = splitsAtCarriageReturn
      ? (lastByte === '\r' ? bytes.replace(/^\n/, '') : bytes).split(LINE_END_PATTERN)
      : bytes.split('\n');
    lastByte = bytes.at(-1) ?? lastByte;
    lines[0] = partialLine + lines[0]!;
    const oversizedIndex = lines.findIndex(({ length }) => length > maxLineBytes);
    if (oversizedIndex >= 0) throw createLengthError(lineCount + oversizedIndex + 1);
    partialLine = lines.pop()!;
    yield lines.map(decodeNextLine);
  }
  yield [decodeNextLine(partialLine)];
}
