import type { Call } from '../messages';
import { isObject, validateString } from '../validation';
import { INVALID_PARAMS, METHOD_NOT_FOUND, type Message } from './json-rpc';

export type ToolCallFields = Pick<Call, 'tool' | 'requireAmounts' | 'arguments' | 'traceparent'>;

/** The agent chooses the value, so an invalid one is dropped instead of failing the call. */
export function readTraceparent({ _meta: meta }: Record<string, unknown>): string | undefined {
  const value = isObject(meta) ? meta.traceparent : undefined;
  return value === undefined || validateString(value) ? undefined : (value as string);
}

/** Converts the validated `params` of a `tools/call` request, for the guard and both proxies. */
export const buildToolCallFields = (params: Record<string, unknown>): ToolCallFields => ({
  tool: params.name as string,
  // The limiter or the client rejects a value that is not an object.
  arguments: (params.arguments ?? {}) as Call['arguments'],
  // No amount is reported later, so the reservation must not make the amounts optional.
  requireAmounts: true,
  traceparent: readTraceparent(params),
});

const UNSUPPORTED_PROTOCOL_VERSION = -32022;
export const HEADER_MISMATCH = -32020;
const REJECTION_CODES = new Set<unknown>([METHOD_NOT_FOUND, HEADER_MISMATCH, UNSUPPORTED_PROTOCOL_VERSION]);
/** The SDKs also use INVALID_PARAMS for an invalid result, after the tool has run. */
const REJECTION_PATTERN =
  /^(MCP error -32602: )?(unknown tool|tool \S+ (not found|disabled)$|input validation error|invalid (tools\/call request|(request )?param|arguments))/i;

/**
 * Whether `response` shows that the server rejected the call without running the tool. A result with `isError`
 * does not suffice: see `isRejectionResult`.
 */
export function isRejectedBeforeRun({ error }: Message): boolean {
  if (!isObject(error)) return false;
  const { code, message } = error;
  if (code !== INVALID_PARAMS) return REJECTION_CODES.has(code);
  return typeof message === 'string' && REJECTION_PATTERN.test(message);
}

/**
 * Whether `response` has the text with which the TypeScript or Python SDK rejects a call to `tool`. A tool's
 * output can repeat any text that the agent chooses, so a refund needs other evidence too.
 */
export function isRejectionResult({ result }: Message, tool: string): boolean {
  if (!isObject(result) || result.isError !== true || !Array.isArray(result.content)) return false;
  const [block] = result.content as unknown[];
  if (!isObject(block) || typeof block.text !== 'string') return false;
  const text = block.text.replace(/^MCP error -32602: /, '').replace(/^Input validation error: /, '');
  const pythonPrefix = `Error executing tool ${tool}: `;
  if (text.startsWith(pythonPrefix))
    return /^\d+ validation errors? for /.test(text.slice(pythonPrefix.length));
  return (
    text.startsWith(`Invalid arguments for tool ${tool}: `) ||
    [`Unknown tool: ${tool}`, `Tool ${tool} not found`, `Tool ${tool} disabled`].includes(text)
  );
}
