export const WRITE_LIMIT = 8;
export const SLOT_LIMIT = 6;
export const ALERT_THRESHOLDS = [50, 100];
/** Micro-dollars per token. */
export const PRICE = { input: 1, output: 4 };
export const MODEL = 'soak-model';

const UNREACHABLE_LIMIT = 1e9;
/** Exceeds the time from a caller's first call to its verification, so no usage or lease expires before that. */
const WINDOW = '3m';

/** Each `revision` changes the window of two rules, which must keep their usage, and replaces a rule. */
export function buildRules({ mcpUrl, llmUrl }, revision = 0) {
  const buildRule = (name, tool, keys) => ({
    name,
    match: { tool },
    limit: UNREACHABLE_LIMIT,
    window: WINDOW,
    ...keys,
  });
  const changingWindow = `${3 + (revision % 3)}m`;
  return JSON.stringify({
    amounts: ['tokens', 'usd_micros'],
    proxy: {
      identity: { api_keys: true },
      prices: { [MODEL]: PRICE },
      routes: [
        { path: '/mcp', protocol: 'mcp', upstream: mcpUrl, timeout: '2s' },
        { path: '/v1', protocol: 'openai', upstream: `${llmUrl}/v1`, timeout: '2s' },
        { path: '/anthropic', protocol: 'anthropic', upstream: llmUrl, timeout: '2s' },
      ],
    },
    rules: [
      buildRule('writes', 'write', {
        limit: WRITE_LIMIT,
        alert_at: ALERT_THRESHOLDS.map((threshold) => `${threshold}%`),
      }),
      buildRule('reads', 'read', { window: changingWindow, on_store_failure: 'local' }),
      buildRule('slots', ['job', 'slow', MODEL], { algorithm: 'concurrency', limit: SLOT_LIMIT }),
      buildRule('job-tokens', 'job', { counts: 'tokens', window: changingWindow }),
      buildRule('llm-tokens', MODEL, { counts: 'tokens' }),
      buildRule('llm-dollars', MODEL, { counts: 'usd_micros' }),
      buildRule(`revision-${revision % 5}`, `unused-${revision % 5}`, { renamed_from: false }),
    ],
  });
}
