import { isObject } from '../validation';

export type RequestId = string | number;

/** An unvalidated JSON-RPC message from a peer. */
export interface Message {
  jsonrpc?: unknown;
  id?: unknown;
  method?: unknown;
  params?: unknown;
  result?: unknown;
  error?: unknown;
}

export const PARSE_ERROR = -32700;
export const INVALID_REQUEST = -32600;
export const METHOD_NOT_FOUND = -32601;
export const INVALID_PARAMS = -32602;
export const INTERNAL_ERROR = -32603;

export const isRequestId = (value: unknown): value is RequestId =>
  typeof value === 'string' || typeof value === 'number';

export const isRequest = (message: Message): message is Message & { id: RequestId } =>
  message.method !== undefined && isRequestId(message.id);

export const isResponse = (message: Message): message is Message & { id: RequestId } =>
  message.method === undefined && isRequestId(message.id);

export const getParams = ({ params }: Message): Record<string, unknown> => (isObject(params) ? params : {});

/** Omits an invalid `id`. JSON-RPC would use null, but MCP omits the field and its SDK rejects null. */
export const buildErrorResponse = (id: unknown, code: number, message: string): Message => ({
  jsonrpc: '2.0',
  ...(isRequestId(id) && { id }),
  error: { code, message },
});
