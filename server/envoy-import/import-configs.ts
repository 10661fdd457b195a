// Converts the config files of Envoy's rate limit service to a rules file that makes the same decisions.
import { escapeControlCharacters, quoteString } from '../common/format';
import { groupBy } from '../common/group-by';
import { MAX_FILE_BYTES } from '../rules/file';
import { RulesError } from '../rules/parsing/errors';
import {
  ConfigReader,
  type ConfigDescriptor,
  type ConfigFile,
  type ImportWarning,
  type SourceLocation,
} from './config-reader';
import { validateDescriptorCount } from './descriptor-count';
import { formatRule } from './rule-format';
import { assignRuleNames } from './rule-names';

const HEADER = `# Imported from Envoy ratelimit. "kind: cheap" is a fixed window, which each replica
# enforces by itself while Redis is unavailable.
rules:
`;

interface ImportOptions {
  /** No rule is enforced. */
  readonly isShadow?: boolean;
  /** Every rule records a cost that exceeds its remaining capacity. */
  readonly isPostpaid?: boolean;
}

interface ImportResult {
  readonly rulesText: string;
  /** The keys that affect no decision, and are not in `rulesText`. */
  readonly warnings: readonly ImportWarning[];
}

function validateOutputSize(size: number, { file, line }: SourceLocation): void {
  if (size <= MAX_FILE_BYTES) return;
  const message = 'with this descriptor, the rules file would exceed its size limit of 8 MiB';
  throw new RulesError([{ file, line, message }]);
}

/** Each rule repeats its path, so this check keeps the later steps linear in the size limit. */
function validatePathSizes(descriptors: readonly ConfigDescriptor[]): void {
  let size = 0;
  for (const descriptor of descriptors) {
    size += descriptor.domain.length;
    for (const { key, value } of descriptor.entries) size += key.length + value.length;
    validateOutputSize(size, descriptor);
  }
}

/** Throws a RulesError for the first of `files` that has a problem. */
export function importEnvoyConfigs(
  files: readonly ConfigFile[],
  { isShadow = false, isPostpaid = false }: ImportOptions = {},
): ImportResult {
  validateDescriptorCount(files);
  const reader = new ConfigReader();
  for (const { file, text } of files) reader.readConfig(text, file);
  const { descriptors } = reader;
  validatePathSizes(descriptors);
  const ruleNames = assignRuleNames(descriptors);
  const descriptorsByName = groupBy(
    descriptors.filter(({ name }) => name),
    ({ domain, name }) => JSON.stringify([domain, name]),
  );
  const warnings = [...reader.ignoredKeyWarnings.values()];

  function listReplacedNames({ file, domain, replaces }: ConfigDescriptor): string[] {
    const linesByName = new Map(replaces.map(({ name, line }) => [name, line]));
    return [...linesByName].flatMap(([name, line]) => {
      const replacedDescriptors = descriptorsByName.get(JSON.stringify([domain, name]));
      if (replacedDescriptors) return replacedDescriptors.map((descriptor) => ruleNames.get(descriptor)!);
      const message = `replaces has no effect, because no limit of this domain is named ${quoteString(name)}`;
      warnings.push({ file, line, message });
      return [];
    });
  }

  const chunks = [HEADER];
  let byteCount = HEADER.length;
  for (const [i, descriptor] of descriptors.entries()) {
    const { file, domain, entries, rate } = descriptor;
    const comment = file === descriptors[i - 1]?.file ? '' : `  # ${escapeControlCharacters(file)}\n`;
    const name = ruleNames.get(descriptor)!;
    const replacedNames = listReplacedNames(descriptor);
    const chunk =
      comment +
      formatRule({
        name,
        domain,
        entries,
        rate,
        replacedNames,
        isPostpaid,
        isShadow: isShadow || descriptor.isShadow,
      });
    validateOutputSize((byteCount += Buffer.byteLength(chunk)), descriptor);
    chunks.push(chunk);
  }
  return { rulesText: chunks.join(''), warnings };
}
