// The MCP and LLM upstreams of the soak. They record what they ran, independently of the proxy.
import { setTimeout as sleep } from 'node:timers/promises';
import { formatLlmEvent, startLlmUpstream } from '../../support/llm-upstream';
import { buildToolResult, formatEvent, startScriptedUpstream } from '../../support/proxy';

export const OUTPUT_TOKEN_COUNT = 20;
const STREAM_PAUSE_MS = 40;

/**
 * `runsById` has an entry for each request that arrived, until the client deletes it. `fault` is undefined,
 * `reset` or `stall`, and applies in the middle of a response.
 */
export async function startUpstreams() {
  const [mcp, llm] = [await startScriptedUpstream(), await startLlmUpstream()];
  const upstreams = {
    mcpUrl: `${mcp.url}/mcp`,
    llmUrl: llm.url,
    runsById: new Map(),
    fault: undefined,
    stop: () => [mcp, llm].forEach((server) => server.close()),
  };

  async function sendStream(response, firstPart, lastPart) {
    response.writeHead(200, { 'content-type': 'text/event-stream' }).write(firstPart);
    await sleep(STREAM_PAUSE_MS);
    if (upstreams.fault === 'reset') response.socket?.resetAndDestroy();
    else if (!upstreams.fault) response.end(lastPart);
  }

  mcp.respond = (response, { id }) => {
    mcp.requests.pop();
    upstreams.runsById.set(id, {});
    void sendStream(response, ': started\n\n', formatEvent(buildToolResult(id)));
  };
  llm.respond = (response, { events, terminator = '' }) => {
    const { bodyText, inputTokens, outputTokens } = llm.requests.pop();
    upstreams.runsById.set(JSON.parse(bodyText).metadata.user_id, { inputTokens, outputTokens });
    const texts = events.map(formatLlmEvent);
    const firstPart = texts.splice(0, OUTPUT_TOKEN_COUNT / 2).join('');
    void sendStream(response, firstPart, texts.join('') + terminator);
  };
  return upstreams;
}
