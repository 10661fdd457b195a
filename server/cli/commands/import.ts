import type { Command } from 'commander';
import { escapeControlCharacters } from '../../common/format';
import type { ConfigFile } from '../../envoy-import/config-reader';
import { importEnvoyConfigs } from '../../envoy-import/import-configs';
import { readTextFile } from '../../rules/file';
import { RulesError } from '../../rules/parsing/errors';

const HELP_FOOTER = `
Exit status: 0 imported, 1 a config is invalid or cannot be imported, 2 error.

Examples:
  toolcap import envoy config/*.yaml > rules.yaml
  toolcap import envoy --shadow config/*.yaml > rules.yaml`;

async function runEnvoyImport(
  paths: string[],
  options: { shadow?: boolean; postpaid?: boolean },
): Promise<void> {
  try {
    const files: ConfigFile[] = [];
    for (const file of paths) files.push({ file, text: (await readTextFile(file, 'config')).toString() });
    const { rulesText, warnings } = importEnvoyConfigs(files, {
      isShadow: options.shadow,
      isPostpaid: options.postpaid,
    });
    for (const { file, line, message } of warnings) {
      console.error(`${escapeControlCharacters(file)}:${line}: warning: ${message}`);
    }
    console.log(rulesText.trimEnd());
  } catch (error) {
    if (!(error instanceof RulesError)) throw error;
    console.error(error.message);
    process.exitCode = 1;
  }
}

export function defineCommand(command: Command): void {
  command
    .description("Print a rules file that decides as another rate limiter's configs do")
    .command('envoy')
    .description("Convert the configs of Envoy's rate limit service (envoyproxy/ratelimit)")
    .argument('<files...>', 'the YAML configs; those with the same domain are merged')
    .option('--shadow', 'make every rule a shadow rule, for a trial beside the old service')
    .option('--postpaid', 'required if Envoy reports costs after the response (apply_on_stream_done)')
    .addHelpText('after', HELP_FOOTER)
    .action(runEnvoyImport);
}
