// Reads and validates the config files of Envoy's rate limit service.
import { formatList, quoteString } from '../common/format';
import { LIMIT_UNITS, type LimitUnit } from '../limiter/descriptor-limit';
import {
  formatCompositeKey,
  formatEntry,
  MAX_DESCRIPTOR_ENTRIES,
  type DescriptorEntry,
} from '../rules/descriptors/descriptor-pattern';
import { readDocument, type Entry, type YamlDialect } from '../rules/parsing/document';
import { ErrorCollector } from '../rules/parsing/errors';
import { ConfigMap } from './config-map';

const ROOT_KEYS = ['domain', 'descriptors'] as const;
const METRIC_KEYS = ['detailed_metric', 'value_to_metric'] as const;
const DESCRIPTOR_KEYS = [
  'key',
  'value',
  'rate_limit',
  'descriptors',
  'shadow_mode',
  'share_threshold',
  'quota_mode',
  'metadata',
  ...METRIC_KEYS,
] as const;
const LIMIT_KEYS = ['unit', 'requests_per_unit', 'unlimited', 'name', 'replaces'] as const;

const GO_YAML_DIALECT: YamlDialect = {
  // Each descriptor adds a list and a map. The rest is for the deepest `replaces`.
  maxDepth: 2 * MAX_DESCRIPTOR_ENTRIES + 8,
  emptyFileHint: 'expected a map with "domain"',
  isGoYaml: true,
};

export interface ConfigFile {
  readonly file: string;
  readonly text: string;
}

export interface SourceLocation {
  readonly file: string;
  readonly line: number;
}

interface ConfigEntry extends DescriptorEntry {
  /** `share_threshold`. */
  readonly isShared: boolean;
}

interface ConfigLimit {
  /** Undefined if the descriptor is unlimited. */
  readonly rate: { readonly requestsPerUnit: number; readonly unit: LimitUnit } | undefined;
  readonly name: string;
  readonly replaces: readonly { readonly name: string; readonly line: number }[];
}

/** A descriptor that has a `rate_limit`, or no children. */
export interface ConfigDescriptor extends SourceLocation, ConfigLimit {
  readonly domain: string;
  /** From the top level to this descriptor. Empty for a domain without descriptors. */
  readonly entries: readonly ConfigEntry[];
  readonly isShadow: boolean;
}

export interface ImportWarning extends SourceLocation {
  readonly message: string;
}

type DescriptorKey = (typeof DESCRIPTOR_KEYS)[number];
type DescriptorMap = ConfigMap<DescriptorKey>;
type LocationsByKey = Map<string, SourceLocation>;

interface FileContext {
  readonly file: string;
  readonly domain: string;
  readonly errors: ErrorCollector;
}

const NO_LIMIT: ConfigLimit = { rate: undefined, name: '', replaces: [] };

function readLimit(entry: Entry, errors: ErrorCollector): ConfigLimit {
  const map = new ConfigMap(entry, LIMIT_KEYS, errors);
  const name = map.readString('name');
  const replaces = map.readList('replaces').map((item) => {
    const replacedName = new ConfigMap(item, ['name'], errors).readRequiredString('name');
    if (name && replacedName === name)
      errors.addError(item.line, `the limit ${quoteString(name)} replaces itself`);
    return { name: replacedName, line: item.line };
  });
  const requestsPerUnit = map.readUint32('requests_per_unit');
  const isUnlimited = map.readBoolean('unlimited');
  const unitText = isUnlimited ? map.readString('unit') : map.readRequiredString('unit');
  const unit = LIMIT_UNITS.find((candidate) => candidate === unitText.toLowerCase());
  if (isUnlimited && unit) map.reportError('unit', 'cannot be used with "unlimited: true"');
  if (!isUnlimited && unitText && !unit) {
    map.reportError('unit', `${quoteString(unitText)} is unknown; use ${formatList(LIMIT_UNITS, 'or')}`);
  }
  return { rate: unit && { requestsPerUnit, unit }, name, replaces };
}

function readEntry(map: DescriptorMap): ConfigEntry {
  const key = map.readRequiredString('key');
  const value = map.readString('value');
  const isShared = map.readBoolean('share_threshold');
  if (key.includes('='))
    map.reportError('key', `${quoteString(key)} cannot be imported, because it has a "="`);
  if (isShared && (!value.includes('*') || key.includes('*'))) {
    map.reportError('share_threshold', 'requires a * in the value, and none in the key');
  }
  return { key, value, isShared };
}

/** Lists each key of `map` that has no equivalent and affects no decision, with a hint. */
function listIgnoredKeys(map: DescriptorMap): [key: DescriptorKey, hint: string][] {
  const ignoredKeys = METRIC_KEYS.filter((key) => map.readBoolean(key)).map(
    (key): [DescriptorKey, string] => [key, 'metrics are per rule, and the decision log has the values'],
  );
  const metadata = map.getEntry('metadata')?.value;
  if (metadata && !(metadata instanceof Map && metadata.size === 0)) {
    ignoredKeys.push([
      'metadata',
      'toolcap returns no dynamic metadata, unlike RESPONSE_DYNAMIC_METADATA=true',
    ]);
  }
  return ignoredKeys;
}

/** Files with the same domain are merged, as under `MERGE_DOMAIN_CONFIG`. */
export class ConfigReader {
  /** Parents precede their children, and siblings keep their order, which decides between wildcards. */
  readonly descriptors: ConfigDescriptor[] = [];
  /** At most one for each file and key. */
  readonly ignoredKeyWarnings = new Map<string, ImportWarning>();
  private readonly topLevelKeysByDomain = new Map<string, LocationsByKey>();

  /** Throws a RulesError that lists every problem in `text`. */
  readConfig(text: string, file: string): void {
    const errors = new ErrorCollector(file);
    const root = new ConfigMap(readDocument(text, errors, GO_YAML_DIALECT), ROOT_KEYS, errors);
    const domain = root.readRequiredString('domain');
    const items = root.readList('descriptors');
    const knownKeys = this.topLevelKeysByDomain.get(domain);
    // Even an empty domain enables the limits that descriptors carry.
    if (items.length === 0 && !knownKeys) {
      this.descriptors.push({ ...NO_LIMIT, file, line: root.line, domain, entries: [], isShadow: false });
    }
    const topLevelKeys = knownKeys ?? new Map<string, SourceLocation>();
    this.topLevelKeysByDomain.set(domain, topLevelKeys);
    for (const item of items) this.readDescriptor({ file, domain, errors }, item, [], topLevelKeys);
    errors.throwCollectedErrors();
  }

  private readDescriptor(
    context: FileContext,
    item: Entry,
    parentEntries: readonly ConfigEntry[],
    siblingKeys: LocationsByKey,
  ): void {
    const { file, domain, errors } = context;
    const { line } = item;
    const map = new ConfigMap(item, DESCRIPTOR_KEYS, errors);
    const entry = readEntry(map);
    const entries = [...parentEntries, entry];
    if (entries.length > MAX_DESCRIPTOR_ENTRIES) {
      errors.throwFatalError(line, `descriptors are nested more than ${MAX_DESCRIPTOR_ENTRIES} levels deep`);
    }
    const duplicate = siblingKeys.get(formatCompositeKey(entry));
    if (duplicate) {
      errors.addError(
        line,
        `the descriptor ${quoteString(formatEntry(entry))} duplicates the one at ${duplicate.file}:${duplicate.line}`,
      );
    } else if (entry.key) siblingKeys.set(formatCompositeKey(entry), { file, line });
    this.recordIgnoredKeys(map, file);

    const limitEntry = map.getEntry('rate_limit');
    const limit = limitEntry ? readLimit(limitEntry, errors) : NO_LIMIT;
    // Envoy's service reads `quota_mode` only beside a limit. Children do not inherit it.
    if (map.readBoolean('quota_mode') && limit.rate) {
      map.reportError(
        'quota_mode',
        'cannot be imported: toolcap refuses a request if any descriptor is over its limit; remove it to accept that',
      );
    }
    const isShadow = map.readBoolean('shadow_mode');
    const children = map.readList('descriptors');
    if (limitEntry || children.length === 0)
      this.descriptors.push({ file, line, domain, entries, isShadow, ...limit });
    const childKeys: LocationsByKey = new Map();
    for (const child of children) this.readDescriptor(context, child, entries, childKeys);
  }

  private recordIgnoredKeys(map: DescriptorMap, file: string): void {
    for (const [key, hint] of listIgnoredKeys(map)) {
      if (this.ignoredKeyWarnings.has(`${key} ${file}`)) continue;
      const message = `${key} affects no decision, and has no equivalent: ${hint}`;
      this.ignoredKeyWarnings.set(`${key} ${file}`, { file, line: map.getLine(key), message });
    }
  }
}
