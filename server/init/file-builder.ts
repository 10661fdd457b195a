// Builds the text of a rules file for one upstream, or adds an upstream to an existing file.
import { USD_AMOUNT } from '../../proto/typescript/dollars';
import { readDocument, toPlainValue } from '../rules/parsing/document';
import { ErrorCollector } from '../rules/parsing/errors';
import { parseRules } from '../rules/parsing/parse';
import type { Rule, RuleSet } from '../rules/types';
import { generateRuleItems, generateRules } from './rule-generator';
import type { Upstream } from './upstream';
import { formatFlowValue, YamlEditor } from './yaml-editor';

/** Distinguishes the stdio servers of one file, as `route` does the others. */
const SERVER_ATTRIBUTE = 'server';
const MAX_NAME_LENGTH = 32;
const NAME_PATTERN = /^[a-z][a-z\d-]{0,31}$/;
const LLM_CONDITION = { protocol: ['openai', 'anthropic'] };
/** The rules that `init` writes for a file's first server. They match the calls of every upstream. */
const UNSCOPED_RULE_PATTERN = /^(reads|cheap|((idempotent|daily|repeated)-)?writes)$/;

const LLM_FILE_HEADER = `# Rules for toolcap. A request is allowed only if it is within every matching rule's limit.
# toolcap reloads edits automatically.

unmatched: refuse

rules:`;

const LLM_RULE_TEMPLATES = {
  [USD_AMOUNT]: (prefix: string) => `
  # For each caller, across all models. A model without a known price is refused: add it to proxy.prices.
  - name: ${prefix}monthly-spend
    match: { protocol: [openai, anthropic] }
    algorithm: fixed_window
    counts: usd_micros
    limit: $50
    window: 1mo
    on_store_failure: refuse
`,
  tokens: (prefix: string) => `
  # Slows an agent that loops. A request reserves its input and its maximum output, so keep it above their sum.
  - name: ${prefix}tokens-per-minute
    match: { protocol: [openai, anthropic] }
    kind: read
    counts: tokens
    limit: 1_000_000
    window: 1m
    burst: 1_000_000
`,
};

export interface RulesFile {
  text: string;
  name: string;
  routePath?: string;
  /** The `--attr` value that selects the rules of a stdio server. */
  attribute?: string;
  /** The existing rules that also match the upstream's calls. */
  sharedRuleNames: string[];
}

export function validateUpstreamName(name: string): void {
  if (NAME_PATTERN.test(name)) return;
  throw new Error(
    `--name must be at most ${MAX_NAME_LENGTH} lower-case letters, digits or hyphens, and start with a letter`,
  );
}

function chooseName({ suggestedName }: Upstream, isTaken: (name: string) => boolean): string {
  const words = /[a-z].*/.exec(suggestedName.slice(0, 200).toLowerCase())?.[0].match(/[a-z\d]+/g) ?? ['mcp'];
  const baseName = words.join('-').slice(0, MAX_NAME_LENGTH).replace(/-$/, '');
  let name = baseName;
  for (let suffix = 2; isTaken(name); suffix++) name = `${baseName}-${suffix}`;
  return name;
}

const formatProxySection = (routeItem: string): string => `
proxy:
  identity: { api_keys: true } # Create a key for each caller with \`toolcap key create\`.
  routes:
    ${routeItem}
`;

const formatRouteItem = (path: string, { route }: Upstream): string =>
  `- ${formatFlowValue({ path, ...route })}`;

const removeIndentation = (ruleItems: string): string => ruleItems.replace(/^ {2}/gm, '');

export function buildNewFile(upstream: Upstream, requestedName?: string): RulesFile {
  const { toolsByKind, route } = upstream;
  const name = requestedName ?? route?.protocol ?? chooseName(upstream, () => false);
  const rulesText = toolsByKind
    ? generateRules(toolsByKind)
    : [LLM_FILE_HEADER, ...Object.values(LLM_RULE_TEMPLATES).map((formatRule) => formatRule(''))].join('');
  if (!route) return { text: rulesText, name, sharedRuleNames: [] };
  const routePath = `/${name}`;
  const text = rulesText + formatProxySection(formatRouteItem(routePath, upstream));
  return { text, name, routePath, sharedRuleNames: [] };
}

function findOverlappingRules(
  rules: RuleSet,
  { toolsByKind }: Upstream,
  fields: Record<string, string>,
): Rule[] {
  const tools = ['unnamed tool', ...Object.values(toolsByKind ?? {}).flat()];
  return [...new Set(tools.flatMap((tool) => rules.findMatchingRules({ ...fields, caller: 'any', tool })))];
}

/** Omits a rule if an existing one counts the same amount, so that all APIs share one budget. */
function generateMissingLlmRules(rules: RuleSet, overlappingRules: Rule[], name: string): string {
  return Object.entries(LLM_RULE_TEMPLATES)
    .filter(([amount]) => !overlappingRules.some(({ counts, isShadow }) => counts === amount && !isShadow))
    .map(([, formatRule]) => {
      const isNameTaken = rules.rules.some((rule) => formatRule('').includes(`name: ${rule.name}\n`));
      return formatRule(isNameTaken ? `${name}-` : '');
    })
    .join('');
}

/** The index in the file's `rules` list of each element of `RuleSet.rules`, which omits the `unlimited` items. */
function listItemIndexes(text: string, fileName: string): number[] {
  const { rules } = toPlainValue(readDocument(text, new ErrorCollector(fileName))) as { rules: object[] };
  return rules.flatMap((item, index) => ('unlimited' in item ? [] : index));
}

/** False if an edit would change another rule through an anchor, or replace an `unless` from a merge key. */
function canExtendUnless(editor: YamlEditor, rulePath: (string | number)[], { unless }: Rule): boolean {
  if (editor.findNode(rulePath)?.anchor) return false;
  const unlessNode = editor.findNode([...rulePath, 'unless']);
  return unlessNode ? !unlessNode.anchor : !unless;
}

/** Only inserts text. The rules that `init` wrote for the first server get an `unless` for the new upstream. */
export function extendFile(
  text: string,
  fileName: string,
  upstream: Upstream,
  requestedName?: string,
): RulesFile {
  const { toolsByKind, route } = upstream;
  const rules = parseRules(text, fileName);
  const routes = rules.proxy?.routes ?? [];
  const duplicateRoute = routes.find(
    (other) => other.upstream === route?.upstream && other.protocol === route.protocol && !requestedName,
  );
  if (duplicateRoute) {
    throw new Error(
      `${fileName} already has this upstream at ${duplicateRoute.path}; to add it again, pass --name`,
    );
  }
  const isTaken = (name: string) =>
    name === 'toolcap' ||
    text.includes(`&${name}-`) ||
    routes.some(({ path }) => `${path}/`.startsWith(`/${name}/`)) ||
    rules.rules.some((rule) => `${rule.name}-`.startsWith(`${name}-`));
  if (requestedName && isTaken(requestedName))
    throw new Error(`--name: "${requestedName}" is reserved, or already used in ${fileName}`);
  const name = requestedName ?? chooseName(upstream, isTaken);
  const routePath = `/${name}`;
  const [field, value] = route ? ['route', routePath] : [SERVER_ATTRIBUTE, name];

  const editor = new YamlEditor(text);
  const overlappingRules = findOverlappingRules(rules, upstream, {
    protocol: route?.protocol ?? 'mcp',
    [field]: value,
  });
  const itemIndexes = listItemIndexes(text, fileName);
  const sharedRuleNames: string[] = [];
  for (const rule of overlappingRules) {
    const rulePath = ['rules', itemIndexes[rules.rules.indexOf(rule)]!];
    if (UNSCOPED_RULE_PATTERN.test(rule.name) && canExtendUnless(editor, rulePath, rule))
      editor.appendValue(rulePath, 'unless', toolsByKind ? { [field]: value } : LLM_CONDITION);
    else sharedRuleNames.push(rule.name);
  }
  const ruleItems = toolsByKind
    ? generateRuleItems(toolsByKind, { prefix: `${name}-`, condition: `${field}: ${formatFlowValue(value)}` })
    : generateMissingLlmRules(rules, overlappingRules, name);
  if (ruleItems) editor.appendEntries(['rules'], removeIndentation(ruleItems));

  if (!route) {
    if (!rules.attributes.has(SERVER_ATTRIBUTE)) editor.appendValue([], 'attributes', SERVER_ATTRIBUTE);
    return { text: editor.text, name, attribute: `${field}=${value}`, sharedRuleNames };
  }
  const routeItem = formatRouteItem(routePath, upstream);
  if (rules.proxy) editor.appendEntries(['proxy', 'routes'], routeItem);
  else editor.appendEntries([], formatProxySection(routeItem));
  return { text: editor.text, name, routePath, sharedRuleNames };
}
