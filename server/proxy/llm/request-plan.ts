// Validates a request's body, and determines what the request can spend.
import { MAX_AMOUNT } from '../../../proto/typescript/messages';
import { quoteString } from '../../common/format';
import { ProxyError } from '../http/proxy-error';
import type { Api } from './endpoints';
import { estimateInput } from './input-estimate';
import { createKeyValidator, isObject, isPresent, readBoolean, readCount } from './json-fields';
import { toArray, toObject, type JsonObject } from './json-fields';
import type { Prices } from './prices';
import { listTools, reusesContainer } from './request-tools';
import { ZERO_USAGE, type TokenUsage } from './token-usage';

const DEFAULT_OUTPUT_TOKENS = 4096;
const DEFAULT_SEARCH_COUNT = 5;
/** Anthropic adds a system prompt to a request with tools. */
const TOOL_PROMPT_TOKENS = 850;
/** Anthropic also adds the definition of each built-in tool. */
const BUILT_IN_TOOL_TOKENS = 1500;
const MODEL_PATTERN = /^[!-~]{1,256}$/;
const REASONING_MODEL_PATTERN = /^(o\d|gpt-([5-9]|\d\d))/i;
const STANDARD_TIERS = new Set(['auto', 'default', 'flex', 'scale', 'standard_only']);
/** The tools that cost only tokens. */
const TOKEN_ONLY_TOOL_PATTERN =
  /^(function|custom|namespace|mcp|mcp_toolset|local_shell|apply_patch|(computer|browser_toolset|wait|tool_search|bash|text_editor|memory|web_fetch)(_\w+)?)$/;

const OUTPUT_CAP_NAMES: Record<Api, readonly string[]> = {
  chat: ['max_completion_tokens', 'max_tokens'],
  completions: ['max_tokens'],
  responses: ['max_output_tokens'],
  embeddings: [],
  messages: ['max_tokens'],
};

/** Each runs outside the response, runs another model, or uses state that no caller owns. */
const UNMETERED_FIELDS = ['background', 'conversation', 'fallbacks', 'models'];

const validateKeys = createKeyValidator([
  ...new Set(Object.values(OUTPUT_CAP_NAMES).flat()),
  ...UNMETERED_FIELDS,
  ...['model', 'messages', 'input', 'prompt', 'stream', 'stream_options', 'include_usage', 'n', 'best_of'],
  ...['tools', 'type', 'id', 'role', 'service_tier', 'speed', 'inference_geo', 'modalities', 'container'],
  ...['web_search_options', 'previous_response_id', 'thread', 'previous_message_id'],
]);

export interface RequestPlan {
  readonly api: Api;
  readonly model: string;
  readonly serviceTier: string;
  readonly isStream: boolean;
  /** True if the upstream may bill output tokens that it does not stream. */
  readonly hasHiddenOutput: boolean;
  /** Not lowered by `max_reserved_output_tokens`. */
  readonly maxOutputTokens: number;
  readonly reservedUsage: TokenUsage;
  /** A feature with a fee for which no price list has a rate. */
  readonly unpricedFeature: string | undefined;
}

export function validateBody(body: unknown): asserts body is JsonObject {
  if (!isObject(body)) throw new ProxyError(400, 'the body must be a JSON object');
  validateKeys(body);
  const tools = listTools(body);
  for (const child of [body.stream_options, body.thread, ...toArray(body.input), ...tools]) {
    validateKeys(toObject(child));
  }
  let name = UNMETERED_FIELDS.find((field) => isPresent(body[field]) && body[field] !== false);
  if (reusesContainer(body) || tools.some(reusesContainer)) name = 'container';
  if (tools.some(({ type }) => typeof type === 'string' && type.startsWith('advisor'))) {
    name = 'the advisor tool';
  }
  if (name) throw new ProxyError(403, `${name} is not metered by the proxy; remove it from the request`);
}

function estimateToolPromptTokens(tools: JsonObject[]): number {
  const builtInCount = tools.filter(({ type }) => (type ?? 'custom') !== 'custom').length;
  return tools.length > 0 ? TOOL_PROMPT_TOKENS + builtInCount * BUILT_IN_TOOL_TOKENS : 0;
}

function isReasoningEnabled(body: JsonObject, model: string): boolean {
  const setting = body.reasoning_effort ?? body.reasoning ?? body.thinking;
  if (!isPresent(setting)) return REASONING_MODEL_PATTERN.test(model);
  const { effort = setting, type } = toObject(setting);
  return effort !== 'none' && type !== 'disabled';
}

function computeMaxOutputTokens(api: Api, body: JsonObject): number {
  if (api === 'embeddings') return 0;
  const cap = Math.max(...OUTPUT_CAP_NAMES[api].map((name) => readCount(body, name) ?? 0));
  const choiceCount = Math.max(readCount(body, 'n') ?? 1, readCount(body, 'best_of') ?? 1, 1);
  // An array of numbers is one prompt, as token ids.
  const promptCount = toArray(body.prompt).filter((prompt) => typeof prompt !== 'number').length;
  return Math.min((cap || DEFAULT_OUTPUT_TOKENS) * choiceCount * (promptCount || 1), MAX_AMOUNT);
}

/** Adds the searches of `tools` to `usage`. Returns the first tool with any other fee. */
function reserveToolFees(tools: JsonObject[], body: JsonObject, usage: TokenUsage): string | undefined {
  let unpricedTool: string | undefined;
  for (const tool of tools) {
    const type = tool.type ?? 'custom';
    if (typeof type !== 'string') throw new ProxyError(400, 'the type of a tool must be a string');
    const isLocalShell = type === 'shell' && (toObject(tool.environment).type ?? 'local') === 'local';
    if (isLocalShell || TOKEN_ONLY_TOOL_PATTERN.test(type)) continue;
    const callCount = readCount(tool, 'max_uses') ?? readCount(body, 'max_tool_calls');
    const searchCount = Math.max(callCount ?? DEFAULT_SEARCH_COUNT, 1);
    if (type.startsWith('web_search')) usage.webSearchCount += searchCount;
    else if (type === 'file_search') usage.fileSearchCount += searchCount;
    else unpricedTool ??= `the tool ${quoteString(type)}`;
  }
  return unpricedTool;
}

function findUnpricedField(api: Api, body: JsonObject): string | undefined {
  if ((body.speed ?? 'standard') !== 'standard') return 'the field speed';
  if ((body.inference_geo ?? 'global') !== 'global') return 'the field inference_geo';
  // A stored prompt can enable tools.
  return api === 'responses' && isPresent(body.prompt) ? 'a stored prompt' : undefined;
}

export function planRequest(api: Api, body: JsonObject, maxReservedOutputTokens = Infinity): RequestPlan {
  const { model } = body;
  const serviceTier = body.service_tier ?? 'auto';
  if (typeof model !== 'string' || !MODEL_PATTERN.test(model)) {
    throw new ProxyError(400, 'model must be 1 to 256 printable ASCII characters, without spaces');
  }
  if (typeof serviceTier !== 'string' || !MODEL_PATTERN.test(serviceTier)) {
    throw new ProxyError(400, 'service_tier must be the name of a tier');
  }
  const tools = listTools(body);
  const { tokenCount, hasAudio, hasCacheControl } = estimateInput(body, model);
  const inputTokens = tokenCount + (api === 'messages' ? estimateToolPromptTokens(tools) : 0);
  const maxOutputTokens = computeMaxOutputTokens(api, body);
  const outputTokens = Math.min(maxOutputTokens, maxReservedOutputTokens);
  const isSearch = api === 'chat' && (isPresent(body.web_search_options) || /^gpt-.*-search-/i.test(model));
  const reservedUsage = {
    ...ZERO_USAGE,
    inputTokens,
    cacheWriteTokens: !hasAudio && (hasCacheControl || api !== 'messages') ? inputTokens : 0,
    hourCacheWriteTokens: !hasAudio && hasCacheControl ? inputTokens : 0,
    inputAudioTokens: hasAudio ? inputTokens : 0,
    outputTokens,
    outputAudioTokens: toArray(body.modalities).includes('audio') ? outputTokens : 0,
    webSearchCount: Number(isSearch),
  };
  return {
    api,
    model,
    serviceTier,
    isStream: readBoolean(body, 'stream'),
    hasHiddenOutput: isReasoningEnabled(body, model),
    maxOutputTokens,
    unpricedFeature: reserveToolFees(tools, body, reservedUsage) ?? findUnpricedField(api, body),
    reservedUsage,
  };
}

/** Returns the part of the request that `prices` has no rate for. */
export function findUnpricedFeature(plan: RequestPlan, prices: Prices): string | undefined {
  const { reservedUsage: usage, serviceTier } = plan;
  if (usage.webSearchCount > 0 && !prices.webSearch) return 'web search';
  if (usage.fileSearchCount > 0 && !prices.fileSearch) return 'file search';
  if (usage.inputAudioTokens > 0 && !prices.inputAudio) return 'audio input';
  if (usage.outputAudioTokens > 0 && !prices.outputAudio) return 'audio output';
  const hasTierPrice = STANDARD_TIERS.has(serviceTier) || prices.isTierSpecific;
  return hasTierPrice ? plan.unpricedFeature : `service_tier ${quoteString(serviceTier)}`;
}
