// Rejects unknown field names, which JSON and untyped JavaScript allow. Ignoring a misspelled `dryRun`
// would charge the call.
import type { Costs } from './costs';
import * as proto from './generated/toolcap/v1/limiter';
import type { Call, Settlement } from './messages';
import { isObject, quoteFieldName, type ValidationError } from './validation';
import { decodeMessage, type MessageType } from './wire';

/** A set of all field names of `Message`. The compiler reports a missing one. */
export type FieldNames<Message> = Record<keyof Message, true>;

export function getFieldNames<Message extends object>(type: MessageType<Message>): FieldNames<Message> {
  const defaultMessage = decodeMessage(type, Buffer.alloc(0));
  return Object.fromEntries(Object.keys(defaultMessage).map((name) => [name, true])) as FieldNames<Message>;
}

export const CALL_FIELDS: FieldNames<Call> = getFieldNames(proto.ShouldAllowRequest);
export const SETTLEMENT_FIELDS: FieldNames<Settlement> = getFieldNames(proto.SettleRequest);
export const RENEWAL_FIELDS = getFieldNames(proto.RenewRequest);
export const SET_OVERRIDE_FIELDS = getFieldNames(proto.SetOverrideRequest);
export const COST_FIELDS: FieldNames<Costs> = { cost: true, amounts: true };

const formatNames = (names: object): string => Object.keys(names).join(', ');

/** `label` names `value` in the error. This runs for every call, so it allocates only on failure. */
export function validateFieldNames(label: string, value: unknown, names: object): ValidationError {
  if (!isObject(value)) return `${label} must be an object with fields among ${formatNames(names)}`;
  for (const name in value) {
    if (!Object.hasOwn(names, name)) {
      return `${label} has the unknown field ${quoteFieldName(name)}; its fields are ${formatNames(names)}`;
    }
  }
  return undefined;
}
