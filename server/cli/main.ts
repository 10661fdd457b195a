#!/usr/bin/env node
import { Command, CommanderError } from 'commander';
import { readPackageVersion } from '../../proto/typescript/package-root';
import { escapeControlCharacters } from '../common/format';

/** Each key is a module in commands/. Only the invoked one is loaded, to keep startup fast. */
const COMMAND_SUMMARIES = {
  serve: 'run the server',
  ask: 'request a decision from a running server',
  init: 'write a starter rules file',
  import: "convert the configs of Envoy's rate limit service to a rules file",
  check: 'validate a rules file, and show its worst cases',
  explain: 'show which rules match a call, and why',
  simulate: 'replay a trace of calls against a rules file',
  usage: 'show the usage of a caller or tenant',
  top: 'list the subjects nearest to the limit of a rule',
  reset: 'reset the usage of one or many subjects to 0',
  override: 'set, delete, list and import per-subject limits',
  grant: 'give a subject extra units once',
  block: 'refuse every call of a caller, tool or attribute',
  unblock: 'delete a block',
  audit: 'list the changes made through the admin API',
  alerts: 'list recent threshold alerts',
  key: 'create, list and revoke API keys for the proxy',
  spend: 'list the LLM spend of each caller and model',
  mcp: 'rate-limit the tools of a stdio MCP server',
};

const ERROR_EXIT_CODE = 2;

interface CommandModule {
  defineCommand(command: Command): void;
}

async function main(args: string[]): Promise<void> {
  const program = new Command('toolcap')
    .description("An exact rate limiter for gateways in front of AI agents' tools.")
    .version(readPackageVersion())
    .enablePositionalOptions()
    .showHelpAfterError('Add --help to see the usage.')
    .exitOverride();

  const commandName = args[0] === 'help' ? args[1] : args[0];
  for (const [name, summary] of Object.entries(COMMAND_SUMMARIES)) {
    const command = program.command(name).summary(summary);
    if (name !== commandName) continue;
    const commandModule = (await import(`./commands/${name}.js`)) as CommandModule;
    commandModule.defineCommand(command);
  }
  await program.parseAsync(args, { from: 'user' });
}

main(process.argv.slice(2)).catch((error: unknown) => {
  if (error instanceof CommanderError) {
    process.exitCode = error.exitCode && ERROR_EXIT_CODE;
  } else {
    const message = (error as Error).message.split('\n').map(escapeControlCharacters).join('\n');
    // Exit explicitly once output is flushed: a failed command may have left a listener or connection open.
    process.stderr.write(`${message}\n`, () => process.stdout.write('', () => process.exit(ERROR_EXIT_CODE)));
  }
});
