// Validates the options objects of the clients, the middleware and the MCP guard.
import { validateFieldNames } from '../../proto/typescript/fields';
import type { ValidationError } from '../../proto/typescript/validation';
import { createInvalidArgumentError } from './errors';

export const validateOptionNames = (options: unknown, optionNames: object): ValidationError =>
  validateFieldNames('the options object', options, optionNames);

export function assertOptionNames(options: unknown, optionNames: object): void {
  const error = validateOptionNames(options, optionNames);
  if (error) throw createInvalidArgumentError(error);
}

export function assertPositiveTimeout(timeoutMs: unknown): void {
  if (!(typeof timeoutMs === 'number' && timeoutMs > 0))
    throw createInvalidArgumentError('timeoutMs must be greater than 0');
}
