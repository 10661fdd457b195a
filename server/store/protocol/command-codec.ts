// Encodes the payload of lua/operations/command.lua.
import type { Command } from '../types';
import { FLOAT_BYTES } from './wire-format';

const LENGTH_BYTES = 4;

export function encodeCommand({ fields }: Command): Buffer {
  const values = Object.values(fields);
  let signature = '';
  let stringBytes = 0;
  Object.keys(fields).forEach((name, index) => {
    const value = values[index]!;
    signature += typeof value === 'string' ? `$${name}` : `#${name}`;
    if (typeof value === 'string') stringBytes += Buffer.byteLength(value);
  });
  let offset = LENGTH_BYTES + signature.length;
  let stringOffset = offset + values.length * FLOAT_BYTES;
  const bytes = Buffer.allocUnsafe(stringOffset + stringBytes);
  bytes.write(signature, bytes.writeUInt32LE(signature.length), 'latin1');
  for (const value of values) {
    const number = typeof value === 'string' ? bytes.write(value, stringOffset) : value;
    if (typeof value === 'string') stringOffset += number;
    offset = bytes.writeDoubleLE(number, offset);
  }
  return bytes;
}
