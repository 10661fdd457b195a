// Finds the tools that a request declares, in `tools` or within its conversation.
import { isPresent, toArray, toObject, type JsonObject } from './json-fields';

/** Anthropic's `tool_addition` block can define a tool, and a `compaction` block repeats earlier additions. */
function collectAddedTools(blocks: unknown, tools: unknown[]): void {
  for (const block of toArray(blocks)) {
    const { tool, tool_changes: toolChanges } = toObject(block);
    const { definition } = toObject(tool);
    if (definition) tools.push(definition);
    if (toolChanges) collectAddedTools(toolChanges, tools);
  }
}

export function listTools({ tools, input, messages }: JsonObject): JsonObject[] {
  // An input item of the Responses API can add tools.
  const allTools = [tools, ...toArray(input).map((item) => toObject(item).tools)].flatMap(toArray);
  for (const message of toArray(messages)) collectAddedTools(toObject(message).content, allTools);
  return allTools.map(toObject);
}

/** Anthropic's body names an existing container, whereas OpenAI's `code_interpreter` and `shell` tools do. */
export const reusesContainer = ({ container, environment }: JsonObject): boolean =>
  typeof container === 'string' ||
  isPresent(toObject(container).id) ||
  toObject(environment).type === 'container_reference';
