import { join } from 'node:path';
import { Client } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport } from '@modelcontextprotocol/sdk/client/stdio.js';
import { TOOLCAP_BIN } from './toolcap';

export const TICKETS_SERVER_COMMAND = [process.execPath, join(__dirname, 'tickets-server.js')];

/** Connects an SDK client to `toolcap` with `args`. The client gains `output.stderr` and `protocolErrors`. */
export async function connectStdioClient(args, options) {
  const { env, cwd, bin = TOOLCAP_BIN, ...sdk } = { Client, StdioClientTransport, ...options };
  const parameters = { command: process.execPath, args: [bin, ...args], env, cwd, stderr: 'pipe' };
  const transport = new sdk.StdioClientTransport(parameters);
  const output = { stderr: '' };
  transport.stderr.on('data', (text) => (output.stderr += text));
  const protocolErrors = [];
  const client = new sdk.Client({ name: 'host', version: '1' });
  client.onerror = (error) => protocolErrors.push(error);
  await client.connect(transport);
  return Object.assign(client, { output, protocolErrors });
}

/** Makes `callCount` concurrent calls with distinct arguments. */
export async function countAllowedCalls(client, name, callCount = 1) {
  const calls = Array.from({ length: callCount }, (_, index) =>
    client.callTool({ name, arguments: { index } }),
  );
  return (await Promise.all(calls)).filter(({ isError }) => !isError).length;
}
