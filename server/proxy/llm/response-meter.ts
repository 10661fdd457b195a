// Reads the usage of a response while it is relayed. In a stream, only usage and error events are parsed.
import { createParser, type EventSourceMessage, type EventSourceParser } from 'eventsource-parser';
import { EventStreamDecoder, isEventStreamType } from '../http/event-stream-decoder';
import type { Output, ResponseFilter, ResponseHead } from '../http/relay';
import type { Api } from './endpoints';
import { isObject, parseObject, toArray } from './json-fields';
import { ReasoningTimer } from './reasoning-timer';
import { UsageReport } from './usage-report';

const MAX_BUFFERED_LENGTH = 16 * 1024 * 1024;
/** Of a longer JSON response, only the end is kept. */
const TAIL_BYTES = 16 * 1024;
const BYTES_PER_TOKEN = 4;
const BLANK_LINE_PATTERN = /\n\n|[\n\r]\r\n?/g;
/** Quotes inside a JSON string are escaped, so generated text cannot match these patterns. */
const REPORT_PATTERN = /"(?:usage|error)"\s*:\s*[{"]|"type"\s*:\s*"error"/;
const USAGE_OBJECT_PATTERN = /^"usage"\s*:\s*\{(?:[^{}]|\{[^{}]*\})*\}/;
const TEXT_KEY_PATTERN =
  /"(?:content|text|arguments|refusal|reasoning|reasoning_content|thinking|partial_json)"\s*:\s*"(?!")/g;
/** The other events of the Responses API repeat the text of these. */
const DELTA_KEY_PATTERN = /"delta"\s*:\s*"(?!")/g;
/** The model still reasons while it streams a summary of its reasoning. */
const SUMMARY_EVENT_PATTERN = /"type"\s*:\s*"(?:thinking_delta"|response\.reasoning_summary)/;
/** Some models reason by default, which only the start of such a block or item reveals. */
const REASONING_START_PATTERN = /"type"\s*:\s*"(?:thinking|reasoning)"/;

export interface MeterOptions {
  readonly api: Api;
  readonly hasHiddenOutput: boolean;
  /** True if the proxy requested the usage chunk, and the client did not. */
  readonly shouldDropUsageChunk: boolean;
  /** The output that contains `ids` is delayed until this resolves. It must not reject. */
  readonly recordObjectIds: ((ids: string[]) => Promise<void>) | undefined;
}

function estimateGeneratedTokens(data: string, keyPattern: RegExp): number {
  let tokenCount = 0;
  keyPattern.lastIndex = 0;
  while (keyPattern.test(data)) {
    const startIndex = keyPattern.lastIndex;
    let index = startIndex;
    while (index < data.length && data[index] !== '"') index += data[index] === '\\' ? 2 : 1;
    tokenCount += Math.ceil(Buffer.byteLength(data.slice(startIndex, index)) / BYTES_PER_TOKEN);
    keyPattern.lastIndex = index;
  }
  return tokenCount;
}

/** Returns -1 if `text` has no blank line. */
function findLastBlankLineEnd(text: string): number {
  let endIndex = -1;
  while (BLANK_LINE_PATTERN.test(text)) endIndex = BLANK_LINE_PATTERN.lastIndex;
  return endIndex;
}

const formatEvent = ({ event, id, data }: EventSourceMessage): string =>
  `${event ? `event: ${event}\n` : ''}${id ? `id: ${id}\n` : ''}data: ${data.replaceAll('\n', '\ndata: ')}\n\n`;

export class ResponseMeter implements ResponseFilter {
  readonly report: UsageReport;
  isEventStream = false;
  /** An estimate from the text of the deltas. */
  streamedTokenCount = 0;
  /** True if a part of the body could not be read. */
  hasUnreadOutput = false;
  /** Undefined after an event over MAX_BUFFERED_LENGTH. The rest of the stream is then relayed unread. */
  private parser: EventSourceParser | undefined;
  private readonly decoder = new EventStreamDecoder();
  private rewrittenText = '';
  /** The text since the last blank line, which the parser discards if it is too long. */
  private incompleteEventText = '';
  private lastCharacter = '';
  private chunks: Buffer[] = [];
  private bufferedByteCount = 0;
  private isTruncated = false;
  private reasoningTimer: ReasoningTimer | undefined;

  constructor(private readonly options: MeterOptions) {
    this.report = new UsageReport(options.api);
    this.reasoningTimer = options.hasHiddenOutput ? new ReasoningTimer(performance.now()) : undefined;
  }

  get reasoningMs(): number {
    return this.reasoningTimer?.getReasoningMs(performance.now()) ?? 0;
  }

  onHead({ status, headers }: ResponseHead): Output {
    const isEncoded = (headers['content-encoding'] ?? 'identity') !== 'identity';
    this.isEventStream = status < 300 && !isEncoded && isEventStreamType(headers['content-type']);
    if (!this.isEventStream) return undefined;
    this.parser = createParser({
      maxBufferSize: MAX_BUFFERED_LENGTH,
      onEvent: (event) => this.readEvent(event),
      onComment: (comment) => this.rewriteText(`: ${comment}\n\n`),
      onError: ({ type }) => {
        if (type !== 'max-buffer-size-exceeded') return;
        this.parser = undefined;
        this.hasUnreadOutput = true;
      },
    });
    return undefined;
  }

  onData(chunk: Buffer): Output {
    if (this.isEventStream) return this.readStreamText(this.decoder.decodeChunk(chunk), chunk);
    this.bufferChunk(chunk);
    return chunk;
  }

  onEnd(): Output {
    // The last event may lack its blank line.
    if (this.isEventStream) return this.readStreamText('\n\n', undefined);
    const text = Buffer.concat(this.chunks.splice(0)).toString();
    const usageText = this.isTruncated && USAGE_OBJECT_PATTERN.exec(text.slice(text.lastIndexOf('"usage"')));
    this.report.readMessage(parseObject(usageText ? `{${usageText[0]}}` : text));
    this.report.isFinal = true;
    return this.delayUntilRecorded(undefined);
  }

  private bufferChunk(chunk: Buffer): void {
    const { chunks } = this;
    this.hasUnreadOutput = true;
    chunks.push(chunk);
    this.bufferedByteCount += chunk.length;
    this.isTruncated ||=
      this.bufferedByteCount > (this.options.api === 'embeddings' ? TAIL_BYTES : MAX_BUFFERED_LENGTH);
    while (this.isTruncated && this.bufferedByteCount - chunks[0]!.length >= TAIL_BYTES) {
      this.bufferedByteCount -= chunks.shift()!.length;
    }
  }

  private readStreamText(text: string, chunk: Buffer | undefined): Output {
    this.parser?.feed(text);
    return this.delayUntilRecorded(this.options.shouldDropUsageChunk ? this.takeRewrittenText(text) : chunk);
  }

  /** Returns the output for `text`, which the parser has just read. */
  private takeRewrittenText(text: string): string {
    const { rewrittenText, incompleteEventText } = this;
    this.rewrittenText = this.incompleteEventText = '';
    if (!this.parser) return rewrittenText + incompleteEventText + text;
    const recentText = this.lastCharacter + text;
    const endIndex = findLastBlankLineEnd(recentText);
    this.incompleteEventText = endIndex < 0 ? incompleteEventText + text : recentText.slice(endIndex);
    this.lastCharacter = recentText.slice(-1);
    return rewrittenText;
  }

  private readEvent(event: EventSourceMessage): void {
    const { data } = event;
    const keyPattern = this.options.api === 'responses' ? DELTA_KEY_PATTERN : TEXT_KEY_PATTERN;
    const tokenCount = estimateGeneratedTokens(data, keyPattern);
    this.streamedTokenCount += tokenCount;
    if (!this.reasoningTimer && tokenCount === 0 && REASONING_START_PATTERN.test(data)) {
      this.reasoningTimer = new ReasoningTimer(performance.now());
    }
    if (this.reasoningTimer && tokenCount > 0 && !SUMMARY_EVENT_PATTERN.test(data)) {
      this.reasoningTimer.recordOutput(performance.now());
    }
    if (REPORT_PATTERN.test(data)) {
      const message = parseObject(data);
      this.report.readMessage(message);
      if (isObject(message.usage) && toArray(message.choices).length === 0 && !message.error) return;
    }
    if (this.options.shouldDropUsageChunk) this.rewriteText(formatEvent(event));
  }

  private rewriteText(text: string): void {
    this.rewrittenText += text;
  }

  private delayUntilRecorded(output: Buffer | string | undefined): Output {
    const { recordObjectIds } = this.options;
    const { objectIds } = this.report;
    if (!recordObjectIds || objectIds.length === 0) return output;
    return recordObjectIds(objectIds.splice(0)).then(() => output);
  }
}
