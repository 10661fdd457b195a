// Validates requests against their limits. The server enforces them. The TypeScript client checks them too,
// because protobuf cannot represent a value such as NaN, and one oversized call would fail its entire batch.
import {
  MAX_AMOUNT,
  MAX_ARGUMENTS_BYTES,
  MAX_BYTES_PER_CODE_UNIT,
  MAX_MAP_ENTRIES,
  MAX_STRING_BYTES,
  type AttributeMap,
  type ReceivedCall,
  type Settlement,
} from './messages';

/** An error message, or undefined if the value is valid. Request errors start with the field name. */
export type ValidationError = string | undefined;

const MAX_RECEIPT_LENGTH = 1024 * 1024;
const MAX_QUOTED_NAME_LENGTH = 40;

export const quoteFieldName = (name: string): string => JSON.stringify(name.slice(0, MAX_QUOTED_NAME_LENGTH));

export const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === 'object' && value !== null && !Array.isArray(value);

function validateStringSize(value: string): ValidationError {
  const isTooLong =
    value.length * MAX_BYTES_PER_CODE_UNIT > MAX_STRING_BYTES && Buffer.byteLength(value) > MAX_STRING_BYTES;
  return isTooLong ? `is over ${MAX_STRING_BYTES} bytes` : undefined;
}

export function validateString(value: unknown): ValidationError {
  if (typeof value !== 'string') return 'must be a string';
  // UTF-8 encodes every lone surrogate as U+FFFD, so two different strings would share a key.
  return validateStringSize(value) ?? (value.isWellFormed() ? undefined : 'is not valid Unicode');
}

export function validateAmount(value: unknown): ValidationError {
  const isValid = typeof value === 'number' && Number.isInteger(value) && value >= 0 && value <= MAX_AMOUNT;
  return isValid ? undefined : 'must be an integer from 0 to 10^12';
}

const validateRequiredString = (value: unknown): ValidationError =>
  value ? validateString(value) : 'is required';
const validateOptionalBoolean = (value: unknown): ValidationError =>
  value === undefined || typeof value === 'boolean' ? undefined : 'must be true or false';
const prefixError = (field: string, error: ValidationError): ValidationError => error && `${field} ${error}`;

function validateMap(
  field: string,
  map: unknown,
  validateValue: (value: unknown) => ValidationError,
): ValidationError {
  if (map === undefined) return undefined;
  if (!isObject(map)) return `${field} must be a map`;
  if (map instanceof Map) return `${field} must be an object, not a Map`;
  let entryCount = 0;
  for (const key in map) {
    if (++entryCount > MAX_MAP_ENTRIES) return `${field} has over ${MAX_MAP_ENTRIES} entries`;
    const keyError = validateString(key);
    if (keyError) return `${field} has a key that ${keyError}`;
    const valueError = validateValue(map[key]);
    if (valueError) return `${field}[${quoteFieldName(key)}] ${valueError}`;
  }
  return undefined;
}

/** A decoded string is valid Unicode, so only sizes and names can be invalid. */
function isValidMap(attributes: AttributeMap): boolean {
  let isValid = attributes.size <= MAX_MAP_ENTRIES && !attributes.has('caller') && !attributes.has('tool');
  // An iterator would allocate an array for each entry.
  attributes.forEach((value, key) => (isValid &&= !validateStringSize(key) && !validateStringSize(value)));
  return isValid;
}

export function validateAttributes(attributes: ReceivedCall['attributes']): ValidationError {
  if (attributes instanceof Map)
    return isValidMap(attributes) ? undefined : validateAttributes(Object.fromEntries(attributes));
  return (
    validateMap('attributes', attributes, validateString) ??
    (attributes?.caller !== undefined || attributes?.tool !== undefined
      ? 'attributes must not be named "caller" or "tool"'
      : undefined)
  );
}

const validateCosts = ({ cost, amounts }: ReceivedCall | Settlement): ValidationError =>
  (cost === undefined ? undefined : prefixError('cost', validateAmount(cost))) ??
  validateMap('amounts', amounts, validateAmount);

/** Only the type and size: W3C Trace Context requires a malformed value to be ignored. */
export const validateTraceparent = ({ traceparent }: { traceparent?: unknown }): ValidationError =>
  traceparent === undefined ? undefined : prefixError('traceparent', validateString(traceparent));

function validateArguments(value: unknown): ValidationError {
  if (typeof value !== 'string') return isObject(value) ? undefined : 'arguments must be a JSON object';
  const isTooLong = Buffer.byteLength(value) > MAX_ARGUMENTS_BYTES;
  return isTooLong ? `arguments is over ${MAX_ARGUMENTS_BYTES} bytes` : undefined;
}

export const validateCall = (call: ReceivedCall): ValidationError =>
  prefixError('caller', validateRequiredString(call.caller)) ??
  prefixError('tool', validateRequiredString(call.tool)) ??
  validateCosts(call) ??
  validateAttributes(call.attributes) ??
  (call.arguments === undefined ? undefined : validateArguments(call.arguments)) ??
  prefixError('dry_run', validateOptionalBoolean(call.dryRun)) ??
  prefixError('reserve', validateOptionalBoolean(call.reserve)) ??
  prefixError('require_amounts', validateOptionalBoolean(call.requireAmounts)) ??
  validateTraceparent(call) ??
  (call.requestId === undefined ? undefined : prefixError('request_id', validateString(call.requestId)));

export function validateSettlement(settlement: Settlement): ValidationError {
  const receipt: unknown = settlement.receipt;
  if (typeof receipt !== 'string' || receipt === '') return 'receipt is required';
  if (receipt.length > MAX_RECEIPT_LENGTH) return 'receipt is over 1 MiB';
  return validateCosts(settlement) ?? validateTraceparent(settlement);
}
