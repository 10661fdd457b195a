// Posts one threshold event as a Standard Webhooks message.
import { DateTime } from 'luxon';
import { Webhook } from 'standardwebhooks';
import { Agent, request } from 'undici';
import type { AttemptFailure, ThresholdEvent } from '../store/alerts/outbox';

/** Shorter than ALERT_LEASE_MS, so that no other replica sends an event during an attempt. */
const ATTEMPT_TIMEOUT_MS = 15_000;
/** The minimum of Standard Webhooks, which its library does not enforce. */
const MIN_SECRET_BYTES = 24;

/** Errors omit the URL, whose path or query can be a secret. */
function parseWebhookUrl(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.protocol !== 'http:' && url?.protocol !== 'https:')
    throw new Error('--webhook-url must be an http:// or https:// URL.');
  if (url.username || url.password)
    throw new Error(
      '--webhook-url must not have a user name or password. The signature authenticates a message.',
    );
  return url;
}

function createSigner(secret: string | undefined): Webhook {
  const hint = 'Generate one with: echo "whsec_$(openssl rand -base64 32)"';
  if (!secret) throw new Error(`--webhook-url requires TOOLCAP_WEBHOOK_SECRET. ${hint}`);
  const error = new Error(
    `TOOLCAP_WEBHOOK_SECRET must be whsec_ followed by at least ${MIN_SECRET_BYTES} bytes in base64. ${hint}`,
  );
  if (Buffer.from(secret.trim().replace(/^whsec_/, ''), 'base64').length < MIN_SECRET_BYTES) throw error;
  try {
    return new Webhook(secret);
  } catch {
    throw error;
  }
}

/** `header` is a number of seconds or an HTTP date. Returns 0 if it is absent or invalid. */
function parseRetryAfterMs(header: unknown): number {
  const text = String(header);
  const delayMs = /^\d+$/.test(text) ? Number(text) * 1000 : DateTime.fromHTTP(text).toMillis() - Date.now();
  return delayMs > 0 ? Math.min(delayMs, Number.MAX_SAFE_INTEGER) : 0;
}

export class WebhookSender {
  private readonly url: URL;
  private readonly signer: Webhook;
  private readonly agent = new Agent();

  /** Throws if `url` or `secret` is invalid. */
  constructor(
    url: string,
    secret: string | undefined,
    private readonly timeoutMs = ATTEMPT_TIMEOUT_MS,
  ) {
    this.url = parseWebhookUrl(url);
    this.signer = createSigner(secret);
  }

  /** Resolves to undefined if the status is 2xx. A redirect is a failure. */
  async sendEvent({ id, timeMs, data }: ThresholdEvent): Promise<AttemptFailure | undefined> {
    const timestamp = new Date(timeMs).toISOString();
    const body = JSON.stringify({ type: 'quota.threshold_reached', timestamp, data });
    const attemptTime = new Date();
    const headers = {
      'content-type': 'application/json',
      'user-agent': 'toolcap',
      'webhook-id': id,
      'webhook-timestamp': String(Math.floor(attemptTime.getTime() / 1000)),
      'webhook-signature': this.signer.sign(id, attemptTime, body),
    };
    const signal = AbortSignal.timeout(this.timeoutMs);
    try {
      const response = await request(this.url, {
        method: 'POST',
        headers,
        body,
        signal,
        dispatcher: this.agent,
      });
      await response.body.dump();
      return response.statusCode >= 200 && response.statusCode < 300
        ? undefined
        : {
            cause: `HTTP ${response.statusCode}`,
            retryAfterMs: parseRetryAfterMs(response.headers['retry-after']),
          };
    } catch (error) {
      const cause = signal.aborted ? 'timeout' : ((error as NodeJS.ErrnoException).code ?? 'request failed');
      return { cause, retryAfterMs: 0 };
    }
  }

  /** Fails the attempts in flight. */
  close(): Promise<void> {
    return this.agent.destroy();
  }
}
