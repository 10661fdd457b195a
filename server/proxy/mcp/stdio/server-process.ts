import { spawn, type ChildProcessByStdio } from 'node:child_process';
import { once } from 'node:events';
import { constants } from 'node:os';
import type { Readable, Writable } from 'node:stream';
import type { Message } from '../../../../proto/typescript/mcp/json-rpc';
import { isObject } from '../../../../proto/typescript/validation';
import { escapeControlCharacters } from '../../../common/format';
import { parseExactJson } from '../exact-json';
import { readLines, writeLine } from './framing';

/** Without `--`, the MCP server's flags are parsed as toolcap's. */
export const COMMAND_HINT = "Put -- before the MCP server's command. Add --help to see the usage.";

/** Returns undefined if `line` is not a JSON-RPC message or batch. */
function parseMessages(line: string): Message[] | undefined {
  try {
    const payload = parseExactJson(line);
    const messages: unknown[] = Array.isArray(payload) ? payload : [payload];
    const isMessage = (value: unknown) => isObject(value) && value.jsonrpc === '2.0';
    return messages.length > 0 && messages.every(isMessage) ? (messages as Message[]) : undefined;
  } catch {
    return undefined;
  }
}

/** An MCP server that runs as a child process and inherits standard error. */
export class ServerProcess {
  /** Resolves to the exit code, or to 128 plus the signal number, as in a shell. */
  readonly exitCode: Promise<number>;

  private constructor(private readonly child: ChildProcessByStdio<Writable, Readable, null>) {
    this.exitCode = new Promise((resolve) => {
      child.once('exit', (code, signal) => resolve(code ?? 128 + constants.signals[signal!]));
    });
    child.stdin.on('error', () => undefined); // Ignore EPIPE: `exitCode` reports the failure.
  }

  static async start([program, ...args]: string[]): Promise<ServerProcess> {
    // Remove the TOOLCAP_ variables: with those tokens, a tool could use or reset any caller's allowance.
    const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^TOOLCAP_/i.test(name)));
    const child = spawn(program!, args, { env, stdio: ['pipe', 'pipe', 'inherit'] });
    try {
      await once(child, 'spawn');
    } catch (error) {
      const { code, message } = error as NodeJS.ErrnoException;
      const cause =
        code === 'ENOENT' ? 'no such program; pass the program and each argument separately' : message;
      throw new Error(escapeControlCharacters(`cannot start ${program!}: ${cause}`), { cause: error });
    }
    return new ServerProcess(child);
  }

  /**
   * Yields the JSON-RPC messages on its standard output. Other lines, such as a banner, go to standard error.
   */
  async *readMessages(): AsyncGenerator<Message> {
    for await (const line of readLines(this.child.stdout)) {
      const messages = parseMessages(line);
      if (messages) yield* messages;
      else console.error(escapeControlCharacters(line));
    }
  }

  send(message: object): Promise<void> {
    return writeLine(this.child.stdin, message);
  }

  /** Requests a graceful shutdown, as the MCP stdio transport specifies. */
  closeStdin(): void {
    this.child.stdin.end();
  }

  kill(signal: NodeJS.Signals): void {
    this.child.kill(signal);
  }

  /** Sends SIGTERM and destroys the pipes, which a grandchild process may be holding open. */
  dispose(): void {
    this.child.kill();
    this.child.stdin.destroy();
    this.child.stdout.destroy();
    this.child.unref();
  }
}
