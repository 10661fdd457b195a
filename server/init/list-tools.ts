import { z } from 'zod';
import {
  METHOD_NOT_FOUND,
  buildErrorResponse,
  isRequest,
  type Message,
} from '../../proto/typescript/mcp/json-rpc';
import type { McpTool } from './rule-generator';
import { escapeControlCharacters } from '../common/format';

const MAX_TOOLS = 10_000;
const MAX_PAGES = 1000;

const INITIALIZE_PARAMS = {
  protocolVersion: '2025-11-25',
  capabilities: {},
  clientInfo: { name: 'toolcap-init', version: '1' },
};
/** Later MCP revisions have no handshake; each request carries this metadata instead. */
export const STATELESS_VERSION = '2026-07-28';
const STATELESS_PARAMS = {
  _meta: {
    'io.modelcontextprotocol/protocolVersion': STATELESS_VERSION,
    'io.modelcontextprotocol/clientCapabilities': {},
  },
};

const initializeResultSchema = z.object({ serverInfo: z.object({ name: z.string() }) });
const toolsPageSchema = z.object({
  tools: z.array(z.object({ name: z.string(), annotations: z.record(z.string(), z.unknown()).nullish() })),
  nextCursor: z.string().nullish(),
});

export interface McpConnection {
  send(message: object): Promise<void>;
  readMessages(): AsyncIterator<Message>;
}

export async function listTools(server: McpConnection): Promise<{ serverName?: string; tools: McpTool[] }> {
  const messages = server.readMessages();
  let lastId = 0;

  async function sendRequest(method: string, params: object): Promise<Message> {
    const id = ++lastId;
    await server.send({ jsonrpc: '2.0', id, method, params });
    for (;;) {
      const nextMessage = await messages.next();
      if (nextMessage.done) throw new Error(`the MCP server exited before responding to ${method}`);
      const message = nextMessage.value;
      if (!isRequest(message) && message.id === id) return message;
      if (!isRequest(message)) continue;
      const pingResponse = { jsonrpc: '2.0', id: message.id, result: {} };
      await server.send(
        message.method === 'ping'
          ? pingResponse
          : buildErrorResponse(message.id, METHOD_NOT_FOUND, 'Not supported'),
      );
    }
  }

  const initializeResponse = await sendRequest('initialize', INITIALIZE_PARAMS);
  const isStateless = initializeResponse.error !== undefined;
  const serverName = initializeResultSchema.safeParse(initializeResponse.result).data?.serverInfo.name;
  if (!isStateless) await server.send({ jsonrpc: '2.0', method: 'notifications/initialized' });

  const tools: McpTool[] = [];
  let cursor: string | undefined;
  let hasFollowedEmptyCursor = false;
  for (let pageCount = 0; pageCount < MAX_PAGES && tools.length <= MAX_TOOLS; pageCount++) {
    const { result, error } = await sendRequest('tools/list', {
      ...(isStateless && STATELESS_PARAMS),
      cursor,
    });
    const { data: page } = toolsPageSchema.safeParse(result);
    if (!page) {
      const cause = error === undefined ? 'the result is not a list of tools' : JSON.stringify(error);
      throw new Error(`tools/list failed on the MCP server: ${escapeControlCharacters(cause)}`);
    }
    for (const tool of page.tools) tools.push(tool);
    cursor = page.nextCursor ?? undefined;
    // In MCP an empty cursor is valid, so follow it once. A server that uses it to mark the last page
    // restarts the list, so stop at the second one.
    const isLastPage = cursor === undefined || (cursor === '' && hasFollowedEmptyCursor);
    if (isLastPage && tools.length <= MAX_TOOLS) return { serverName, tools };
    hasFollowedEmptyCursor ||= cursor === '';
  }
  throw new Error(`the MCP server lists over ${MAX_TOOLS} tools or ${MAX_PAGES} pages`);
}
