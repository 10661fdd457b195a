// Describes the MCP server or the LLM API that `toolcap init` writes rules for.
import { setTimeout as sleep } from 'node:timers/promises';
import { groupToolsByKind, type ToolsByKind } from './rule-generator';
import { ServerProcess } from '../proxy/mcp/stdio/server-process';
import { routeSchema } from '../rules/parsing/proxy-schema';
import type { ProxyProtocol } from '../rules/proxy-config';
import { readSecret } from '../runtime/secrets';
import { HttpConnection } from './http-connection';
import { listTools, type McpConnection } from './list-tools';

/** Long enough for a launcher such as npx to install the server first. */
const LIST_TOOLS_TIMEOUT_MS = 60_000;

const PROVIDERS = {
  openai: { upstream: 'https://api.openai.com/v1', keyVariable: 'OPENAI_API_KEY' },
  anthropic: { upstream: 'https://api.anthropic.com', keyVariable: 'ANTHROPIC_API_KEY' },
};
export type LlmProtocol = keyof typeof PROVIDERS;

/** An item of `proxy.routes`, without its path. */
interface RouteTarget {
  protocol: ProxyProtocol;
  upstream: string;
  api_key_env?: string;
}

export interface Upstream {
  /** Unvalidated, because an MCP server reports it. */
  suggestedName: string;
  /** Set for an MCP server. */
  toolsByKind?: ToolsByKind;
  /** Set for a stdio MCP server. */
  command?: string[];
  /** Set for any other upstream. */
  route?: RouteTarget;
}

function buildRouteTarget(protocol: ProxyProtocol, url: string, keyVariable?: string): RouteTarget {
  const { data: upstream, error: urlError } = routeSchema.shape.upstream.safeParse(url);
  if (urlError) throw new Error(`the URL ${urlError.issues[0]!.message}`);
  const { error: keyError } = routeSchema.shape.api_key_env.safeParse(keyVariable);
  if (keyError) throw new Error(`--api-key-env ${keyError.issues[0]!.message}`);
  return { protocol, upstream, api_key_env: keyVariable };
}

async function describeMcpServer(connection: McpConnection, transportName: string): Promise<Upstream> {
  const toolList = await Promise.race([
    listTools(connection),
    sleep(LIST_TOOLS_TIMEOUT_MS, null, { ref: false }),
  ]);
  if (!toolList) {
    throw new Error(
      `tools/list timed out after ${LIST_TOOLS_TIMEOUT_MS / 1000} s; check that the MCP server uses ${transportName}`,
    );
  }
  return { suggestedName: toolList.serverName ?? 'mcp', toolsByKind: groupToolsByKind(toolList.tools) };
}

export async function describeStdioServer(command: string[]): Promise<Upstream> {
  const server = await ServerProcess.start(command);
  try {
    return { ...(await describeMcpServer(server, 'stdio')), command };
  } finally {
    server.dispose();
  }
}

export async function describeHttpServer(url: string, keyVariable?: string): Promise<Upstream> {
  const route = buildRouteTarget('mcp', url, keyVariable);
  const token = keyVariable && readSecret(keyVariable);
  if (keyVariable && !token) throw new Error(`--api-key-env: ${keyVariable} is not set`);
  const connection = new HttpConnection(route.upstream, token);
  try {
    return { ...(await describeMcpServer(connection, 'Streamable HTTP')), route };
  } finally {
    await connection.close();
  }
}

/** The provider's key is a default only for the provider's own origin, so that no other host receives it. */
export function describeLlmApi(protocol: LlmProtocol, url?: string, keyVariable?: string): Upstream {
  const provider = PROVIDERS[protocol];
  const upstream = url ?? provider.upstream;
  if (URL.parse(upstream)?.origin === new URL(provider.upstream).origin) keyVariable ??= provider.keyVariable;
  return { suggestedName: protocol, route: buildRouteTarget(protocol, upstream, keyVariable) };
}
