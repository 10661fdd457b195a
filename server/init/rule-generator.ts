// Generates a rules file from the tool annotations of an MCP server.
import { patternSchema } from '../rules/parsing/values';

/** An entry of an MCP `tools/list` result. */
export interface McpTool {
  name: string;
  annotations?: Record<string, unknown> | null;
}

export type ToolsByKind = Record<'read' | 'idempotent_write' | 'write', string[]>;

/** MCP's default annotations are conservative: not read-only, destructive and not idempotent. */
function classifyTool({ annotations }: McpTool): keyof ToolsByKind {
  if (annotations?.readOnlyHint === true) return 'read';
  // A deletion is also idempotent, but a burst of deletions destroys data, and does not only add load.
  const isSafeToRepeat = annotations?.idempotentHint === true && annotations.destructiveHint === false;
  return isSafeToRepeat ? 'idempotent_write' : 'write';
}

/**
 * Whether `name` is safe to write as a pattern. A `*` would match other tools, and invisible characters
 * cannot be reviewed.
 */
const isSafePattern = (name: string): boolean =>
  patternSchema.safeParse(name).success && name === name.trim() && !/[*\p{C}\p{Zl}\p{Zp}]/u.test(name);

export function groupToolsByKind(tools: readonly McpTool[]): ToolsByKind {
  const kindByName = new Map<string, keyof ToolsByKind>();
  for (const tool of tools) {
    // A pattern matches both the NFC and NFD forms of a name, so they count as one tool.
    const name = tool.name.normalize();
    const kind = isSafePattern(name) ? classifyTool(tool) : 'write';
    const hasConflict = (kindByName.get(name) ?? kind) !== kind;
    kindByName.set(name, hasConflict ? 'write' : kind);
  }
  const toolsByKind: ToolsByKind = { read: [], idempotent_write: [], write: [] };
  for (const [name, kind] of kindByName) toolsByKind[kind].push(name);
  return toolsByKind;
}

/** Restricts the rules of one server in a file that has several. */
interface RuleScope {
  /** Starts the name of each rule and anchor. */
  prefix: string;
  /** A `field: value` line that each rule matches. */
  condition?: string;
}

function formatMatch(tools: string[], { condition }: RuleScope): string {
  const toolLines = tools.map((name) => `        - ${JSON.stringify(name)}`);
  return ['', ...(condition ? [`      ${condition}`] : []), '      tool:', ...toolLines].join('\n');
}

const FILE_HEADER = `# Rules for toolcap, generated from an MCP server's tool annotations. Verify that they are accurate.
# A call is allowed only if it is within every matching rule's limit. toolcap reloads edits automatically.

rules:`;

const formatReadRule = (tools: string[], scope: RuleScope): string => `
  # Annotated as read-only. A burst of reads only adds load: a token bucket, at ten times the write limit.
  - name: ${scope.prefix}reads
    kind: read
    match: &${scope.prefix}reads${formatMatch(tools, scope)}
    limit: 200
    window: 1h
    burst: 50
`;

const formatIdempotentRule = (tools: string[], scope: RuleScope): string => `
  # Annotated as idempotent and not destructive, so a call is safe to repeat.
  - name: ${scope.prefix}idempotent-writes
    kind: idempotent_write
    match: &${scope.prefix}idempotent${formatMatch(tools, scope)}
    limit: 100
    window: 1h
    burst: 20
`;

function formatWriteRules(tools: string[], unless: string, scope: RuleScope): string {
  const allWrites = `${scope.condition ? `\n    match: { ${scope.condition} }` : ''}${unless}`;
  return `
  # Every other tool is a write: tools without annotations, and any that the server adds later.
  # A tool listed by name gets its own metrics.
  - name: ${scope.prefix}writes
    kind: write
    match:${formatMatch([...tools, '*'], scope)}${unless}
    per: [caller, tool]
    limit: 20
    window: 1h

  # Stops an agent that repeats a write with the same arguments in a loop.
  - name: ${scope.prefix}repeated-writes
    kind: write${allWrites}
    per: [caller, tool, args]
    limit: 5
    window: 1m
    message: You have repeated this exact call. Check its earlier results before you call it again.

  # A second, coarser cap across all writes stops an agent that loops for hours or across many tools.
  - name: ${scope.prefix}daily-writes
    kind: write${allWrites}
    limit: 200
    window: 1d
`;
}

/** Returns the items of a `rules` list, indented by two spaces, with the structure of the starter rules. */
export function generateRuleItems(toolsByKind: ToolsByKind, scope: RuleScope): string {
  const { read, idempotent_write: idempotent, write } = toolsByKind;
  const buckets = [
    { tools: read, alias: `*${scope.prefix}reads`, formatRule: formatReadRule },
    { tools: idempotent, alias: `*${scope.prefix}idempotent`, formatRule: formatIdempotentRule },
  ].filter(({ tools }) => tools.length > 0);
  const unless = buckets.length > 0 ? `\n    unless: [${buckets.map(({ alias }) => alias).join(', ')}]` : '';
  const bucketRules = buckets.map(({ tools, formatRule }) => formatRule(tools, scope));
  return [...bucketRules, formatWriteRules(write.filter(isSafePattern), unless, scope)].join('');
}

/** Returns the text of a rules file. */
export const generateRules = (toolsByKind: ToolsByKind): string =>
  FILE_HEADER + generateRuleItems(toolsByKind, { prefix: '' });
