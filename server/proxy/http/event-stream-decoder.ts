import { StringDecoder } from 'node:string_decoder';

const BYTE_ORDER_MARK = '\ufeff';

export const isEventStreamType = (contentType: unknown): boolean =>
  /^text\/event-stream/i.test(String(contentType));

/**
 * Decodes the chunks of an event stream for eventsource-parser, which does not remove a decoded byte order
 * mark, and does not end a line at a carriage return until it has the next character.
 */
export class EventStreamDecoder {
  private readonly decoder = new StringDecoder();
  /** Removed if the next text starts with it. */
  private optionalPrefix: string | undefined = BYTE_ORDER_MARK;

  decodeChunk(chunk: Buffer): string {
    let text = this.decoder.write(chunk);
    if (text === '') return text;
    if (text[0] === this.optionalPrefix) text = text.slice(1);
    this.optionalPrefix = text.endsWith('\r') ? '\n' : undefined;
    return this.optionalPrefix ? `${text}\n` : text;
  }
}
