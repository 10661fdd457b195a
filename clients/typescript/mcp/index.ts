export { guardTransport } from './guard';
export type { GuardedTransport, GuardOptions, MessageInfo, ToolRequest, Transport } from './guard';
export { guardServer } from './server';
