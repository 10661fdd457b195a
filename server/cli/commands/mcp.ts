import { Option, type Command } from 'commander';
import type { Attributes } from '../../../proto/typescript/messages';
import { validateCall } from '../../../proto/typescript/validation';
import { escapeControlCharacters } from '../../common/format';
import { loadTracing } from '../../observability/tracing/load-tracing';
import type { Tracing } from '../../observability/tracing/tracing';
import { createAttributeOption } from '../options/call-options';
import { addConnectOptions, buildConnectionOptions, type ConnectFlags } from '../options/connect-options';
import {
  addLocalOptions,
  buildLocalConfig,
  getDefaultCaller,
  type LocalFlags,
} from '../options/local-options';
import type { CallIdentity, Decider } from '../../proxy/mcp/stdio/decider';
import { runStdioProxy } from '../../proxy/mcp/stdio/proxy';
import { COMMAND_HINT, ServerProcess } from '../../proxy/mcp/stdio/server-process';
import { createTracedDecider } from '../../proxy/mcp/stdio/traced-decider';

interface McpFlags extends ConnectFlags, LocalFlags {
  caller?: string;
  attr?: Attributes;
  allowUnreachable?: boolean;
}

const HELP_FOOTER = `
Exits with the MCP server's exit code. The MCP server does not inherit the TOOLCAP_ variables.

Examples:
  toolcap mcp --rules /home/ada/toolcap.yaml -- node tickets-server.js
  toolcap mcp --caller agent-7 -- node tickets-server.js`;

const FORWARDED_SIGNALS = ['SIGINT', 'SIGTERM', 'SIGHUP'] as const;

const printWarning = ({ message }: Error): void =>
  console.error(`toolcap: ${escapeControlCharacters(message)}`);

/** Each kind is loaded on demand, to keep startup fast. */
async function createDecider(
  flags: McpFlags,
  identity: CallIdentity,
  tracing: Tracing | undefined,
): Promise<Decider> {
  const localConfig = buildLocalConfig(flags);
  if (localConfig) {
    const { createLocalDecider } = await import('../../proxy/mcp/stdio/local-decider.js');
    const { openLocalLimiter } = await import('../../runtime/local-limiter.js');
    const { limiter, closeLimiter } = await openLocalLimiter(localConfig, {
      dispatchesAlerts: true,
      tracing,
    });
    return createLocalDecider(limiter, closeLimiter, identity);
  }
  const { createRemoteDecider } = await import('../../proxy/mcp/stdio/remote-decider.js');
  const onUnreachable = flags.allowUnreachable ? 'allow' : 'refuse';
  const connectionOptions = buildConnectionOptions(flags, 'TOOLCAP_TOKEN');
  return createRemoteDecider({ ...connectionOptions, onUnreachable, onError: printWarning }, identity);
}

async function runMcp(command: string[], flags: McpFlags): Promise<void> {
  const identity = { caller: flags.caller ?? getDefaultCaller(), attributes: flags.attr };
  const validationError = validateCall({ ...identity, tool: 'any' });
  if (validationError) throw new Error(validationError);
  const tracing = await loadTracing(async () =>
    (await import('../../observability/logger.js')).createLogger('warn'),
  );
  let decider = await createDecider(flags, identity, tracing);
  if (tracing) decider = createTracedDecider(decider, tracing);
  let server: ServerProcess | undefined;
  try {
    server = await ServerProcess.start(command);
    for (const signal of FORWARDED_SIGNALS) process.on(signal, () => server!.kill(signal));
    await runStdioProxy(server, decider.reserveCall, printWarning);
    process.exitCode = await server.exitCode;
  } finally {
    server?.dispose();
    await decider.close();
  }
  // The exporter's retries would keep the process alive.
  if (tracing) process.stdout.write('', () => process.exit());
}

export function defineCommand(command: Command): void {
  command
    .description('Run a stdio MCP server, and check each tool call before forwarding it')
    .usage('[options] -- <command...>')
    .argument('<command...>', 'the MCP server and its arguments')
    .option('--caller <name>', "the caller to charge for each tool call (default: the user's name)")
    .addOption(createAttributeOption())
    .option('--allow-unreachable', 'allow calls while the toolcap server is unreachable')
    .showHelpAfterError(COMMAND_HINT);
  const webhookOption = new Option('--webhook-url <url>', 'post the events of alert_at here, as for serve');
  addLocalOptions(command, [webhookOption.env('TOOLCAP_WEBHOOK_URL')]);
  addConnectOptions(command, 'TOOLCAP_TOKEN').addHelpText('after', HELP_FOOTER).action(runMcp);
}
