import { createParser } from 'eventsource-parser';
import type { Message } from '../../../../proto/typescript/mcp/json-rpc';
import { isObject } from '../../../../proto/typescript/validation';
import { EventStreamDecoder, isEventStreamType } from '../../http/event-stream-decoder';
import { parseWithExactIds } from '../exact-json';

/** A larger message passes through unread, so that the memory of a response is bounded. */
const MAX_MESSAGE_LENGTH = 4 * 1024 * 1024;

/** Extracts the JSON-RPC messages from an upstream's response body, which is JSON or an event stream. */
export class MessageReader {
  readonly isEventStream: boolean;
  /** Whether the stream had an event id, with which a client can resume it. */
  isResumable = false;
  hasOverflowed = false;
  /** Also for JSON, in which its changes affect only white space. */
  private readonly decoder = new EventStreamDecoder();
  private readonly eventParser;
  private jsonText = '';

  constructor(
    contentType: unknown,
    private readonly onMessage: (message: Message) => void,
  ) {
    this.isEventStream = isEventStreamType(contentType);
    if (!this.isEventStream) return;
    this.eventParser = createParser({
      maxBufferSize: MAX_MESSAGE_LENGTH,
      onEvent: ({ id, data }) => {
        this.isResumable ||= id !== undefined;
        this.parsePayload(data);
      },
      onError: ({ type }) => (this.hasOverflowed ||= type === 'max-buffer-size-exceeded'),
    });
  }

  readChunk(chunk: Buffer): void {
    if (this.hasOverflowed) return;
    const text = this.decoder.decodeChunk(chunk);
    if (this.eventParser) this.eventParser.feed(text);
    else if ((this.jsonText += text).length > MAX_MESSAGE_LENGTH) {
      this.hasOverflowed = true;
      this.jsonText = '';
    }
  }

  readEnd(): void {
    this.parsePayload(this.jsonText);
  }

  private parsePayload(text: string): void {
    if (text === '') return;
    let payload: unknown;
    try {
      payload = parseWithExactIds(text, JSON.parse(text));
    } catch {
      // The client receives the bytes unchanged, and reports the error itself.
      return;
    }
    for (const message of Array.isArray(payload) ? payload : [payload]) {
      if (isObject(message)) this.onMessage(message);
    }
  }
}
