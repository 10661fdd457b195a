// The official MCP server and client, for both sides of a gateway.
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { localhostHostValidation, toNodeHandler } from '@modelcontextprotocol/node';
import { McpServer, createMcpHandler } from '@modelcontextprotocol/server';
import { startHttpServer } from '../../support/http-api';

/** Each tool awaits `runTool(name)`, then returns the text `done`. */
export function startMcpServer(toolNames, runTool) {
  function createMcpServer() {
    const server = new McpServer({ name: 'test', version: '1' });
    for (const name of toolNames) {
      server.registerTool(name, {}, async () => {
        await runTool(name);
        return { content: [{ type: 'text', text: 'done' }] };
      });
    }
    return server;
  }
  const handleRequest = toNodeHandler(createMcpHandler(createMcpServer));
  const validateHost = localhostHostValidation();
  return startHttpServer((request, response) => {
    if (validateHost(request, response)) handleRequest(request, response);
  });
}

export async function connectMcpClient(port, headers = {}) {
  const client = new Client({ name: 'agent', version: '1' }, { versionNegotiation: { mode: 'auto' } });
  const url = new URL(`http://127.0.0.1:${port}/mcp`);
  await client.connect(new StreamableHTTPClientTransport(url, { requestInit: { headers } }));
  return client;
}
