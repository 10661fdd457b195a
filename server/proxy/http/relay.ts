// Streams one upstream response to the client, with backpressure.
import type { IncomingHttpHeaders, ServerResponse } from 'node:http';
import type { Dispatcher } from 'undici';
import { isEventStreamType } from './event-stream-decoder';
import { filterResponseHeaders, type HeaderMap } from './headers';
import { ProxyError } from './proxy-error';
import type { Route } from './router';

const MAX_CLIENT_STALL_MS = 60_000;
const MAX_ERROR_BODY_BYTES = 1024 * 1024;
const TIMEOUT_CODES = new Set<unknown>(['UND_ERR_HEADERS_TIMEOUT', 'UND_ERR_BODY_TIMEOUT']);
const ABORT_REASON = new Error('the proxy aborted the upstream request');

export interface ResponseHead {
  status: number;
  readonly headers: HeaderMap;
}

/** Bytes for the client. A promise, which must not reject, delays them and all later output. */
export type Output = Buffer | string | undefined | Promise<Buffer | string | undefined>;

/** Observes or rewrites a response. If it has `onData` or `onEnd`, the response has no Content-Length. */
export interface ResponseFilter {
  /** May modify `head`. Its output precedes the body. */
  onHead?(head: ResponseHead): Output;
  /** Its output replaces `chunk`. */
  onData?(chunk: Buffer): Output;
  /** Called only if the upstream's response is complete. Its output follows the body. */
  onEnd?(): Output;
}

export interface RelayResult {
  readonly end: 'complete' | 'client_closed' | 'upstream_failed' | 'shutdown';
  /** False only if the upstream cannot have received the request. */
  readonly wasSent: boolean;
  /** The upstream's status, if it sent one. */
  readonly status: number | undefined;
  /** Set for `upstream_failed` and `shutdown`. */
  readonly error: ProxyError | undefined;
}

export class Relay implements Dispatcher.DispatchHandler {
  private readonly startMs = performance.now();
  private controller: Dispatcher.DispatchController | undefined;
  private status: number | undefined;
  private isFinished = false;
  private delayedOutput: Promise<void> | undefined;
  /** The chunks of the current socket read. Filtering and writing them together is several times faster. */
  private pendingChunks: Buffer[] = [];
  private stallTimer: NodeJS.Timeout | undefined;
  /** An error response can quote the upstream's key, so it is buffered and redacted. */
  private errorResponse: { head: ResponseHead; text: string } | undefined;

  constructor(
    private readonly route: Route,
    private readonly response: ServerResponse,
    private readonly filter: ResponseFilter,
    private readonly onFinish: (result: RelayResult) => void,
  ) {
    route.metrics.openStreamCount++;
    response.on('close', () => this.finishRelay('client_closed'));
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    this.controller = controller;
    if (this.isFinished) controller.abort(ABORT_REASON);
  }

  onResponseStart(_controller: unknown, status: number, upstreamHeaders: IncomingHttpHeaders): void {
    if (status < 200) return;
    const { metrics, apiKey, apiKeyEnv = '' } = this.route;
    this.status = status;
    metrics.upstreamLatency.observe((performance.now() - this.startMs) / 1000);
    const head = { status, headers: filterResponseHeaders(upstreamHeaders, apiKey) };
    if (status >= 300 && status < 400 && status !== 304) {
      // A client that followed it would bypass the proxy, and send its credential to the upstream.
      this.failRelay(502, `the upstream redirected with status ${status}; correct the route's upstream URL`);
    } else if (apiKey && status === 401) {
      this.failRelay(502, `the upstream rejected the key in ${apiKeyEnv}`, { 'x-should-retry': 'false' });
    } else if (apiKey && status >= 400) this.errorResponse = { head, text: '' };
    else this.writeHead(head);
  }

  onResponseData(_controller: unknown, chunk: Buffer): void {
    if (this.isFinished) return;
    if (!this.errorResponse) {
      if (this.pendingChunks.push(chunk) === 1) process.nextTick(this.flushChunks);
    } else if ((this.errorResponse.text += chunk.toString('latin1')).length > MAX_ERROR_BODY_BYTES) {
      this.failRelay(502, "the upstream's error response is over 1 MiB");
    }
  }

  onResponseEnd(): void {
    if (this.isFinished) return;
    this.flushChunks();
    if (this.errorResponse) {
      const { head, text } = this.errorResponse;
      delete head.headers['content-length'];
      this.writeHead(head);
      this.writeChunk(Buffer.from(text.replaceAll(this.route.apiKey!, '[redacted]'), 'latin1'));
    }
    this.writeOutput(this.filter.onEnd?.());
    this.finishRelay('complete');
  }

  onResponseError(_controller: unknown, { code = 'invalid response' }: NodeJS.ErrnoException): void {
    if (TIMEOUT_CODES.has(code)) {
      this.failRelay(504, `the upstream sent nothing for ${this.route.timeoutMs} ms`);
    } else this.failRelay(502, `the upstream request failed (${code})`);
  }

  abortForShutdown(): void {
    this.finishRelay('shutdown', new ProxyError(503, 'the proxy is shutting down', { 'retry-after': '1' }));
  }

  private failRelay(status: number, message: string, headers?: HeaderMap): void {
    if (!this.isFinished) this.finishRelay('upstream_failed', new ProxyError(status, message, headers));
  }

  private writeHead(head: ResponseHead): void {
    const { filter, response } = this;
    const output = filter.onHead?.(head);
    const { status, headers } = head;
    if (filter.onData ?? filter.onEnd ?? output) delete headers['content-length'];
    // `headers` would replace the Vary header that `handleCors` set.
    if (headers.vary && response.hasHeader('vary')) headers.vary = `${String(headers.vary)}, origin`;
    response.writeHead(status, headers);
    const isStream = isEventStreamType(headers['content-type']);
    // A response that is complete within this iteration of the event loop then takes one system call.
    // Unless it is a stream, it is of no use before its end, which follows the settlement.
    response.cork();
    setImmediate(() => response.writableEnded || (this.isFinished && !isStream) || response.uncork());
    // The first event of a stream can be minutes away.
    if (isStream) response.flushHeaders();
    this.writeOutput(output);
  }

  private readonly flushChunks = (): void => {
    const chunks = this.pendingChunks;
    if (chunks.length === 0) return;
    this.pendingChunks = [];
    this.writeChunk(chunks.length === 1 ? chunks[0]! : Buffer.concat(chunks));
  };

  private writeChunk(chunk: Buffer): void {
    this.writeOutput(this.filter.onData ? this.filter.onData(chunk) : chunk);
  }

  private writeOutput(output: Output): void {
    if (!this.delayedOutput && !(output instanceof Promise)) {
      this.writeBytes(output);
      return;
    }
    this.controller?.pause();
    const delayedOutput = Promise.all([output, this.delayedOutput]).then(([bytes]) => {
      this.writeBytes(bytes);
      if (this.delayedOutput !== delayedOutput) return;
      this.delayedOutput = undefined;
      this.resumeUpstream();
    });
    this.delayedOutput = delayedOutput;
  }

  private writeBytes(bytes: Buffer | string | undefined): void {
    const { response } = this;
    if (!bytes?.length || response.write(bytes) || this.stallTimer || this.isFinished) return;
    this.controller?.pause();
    const timeoutMs = Math.min(this.route.timeoutMs, MAX_CLIENT_STALL_MS);
    this.stallTimer = setTimeout(() => response.destroy(), timeoutMs);
    response.once('drain', () => {
      clearTimeout(this.stallTimer);
      this.stallTimer = undefined;
      this.resumeUpstream();
    });
  }

  private resumeUpstream(): void {
    if (!this.delayedOutput && !this.stallTimer) this.controller?.resume();
  }

  private finishRelay(end: RelayResult['end'], error?: ProxyError): void {
    if (this.isFinished) return;
    this.flushChunks();
    this.isFinished = true;
    this.route.metrics.openStreamCount--;
    // After `complete`, the timer still disconnects a client that does not read the remaining output.
    if (end !== 'complete') {
      clearTimeout(this.stallTimer);
      this.controller?.abort(ABORT_REASON);
    }
    const result = { end, wasSent: this.controller !== undefined, status: this.status, error };
    if (this.delayedOutput) void this.delayedOutput.then(() => this.onFinish(result));
    else this.onFinish(result);
  }
}
