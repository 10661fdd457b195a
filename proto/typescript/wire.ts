// Runs the generated encoders and decoders, with faster int64 and string handling and a limit on repeated fields.
import { BinaryReader, BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import type { MessageFns as MessageType } from './generated/toolcap/v1/limiter';
import { decodeString } from './string-cache';

export type { MessageType };

const clampToSafeInteger = (value: number): number =>
  Math.max(Number.MIN_SAFE_INTEGER, Math.min(value, Number.MAX_SAFE_INTEGER));

/**
 * Generated decoders convert a 64-bit integer with `Number(value.toString())`, and throw if it is unsafe.
 * Returning a number from `toString` at least halves the time to decode a decision.
 * Clamping lets validation reject the one field, where an exception would fail the entire batch.
 */
class DecodedInteger {
  constructor(private readonly value: number) {}

  toString(): number {
    return this.value;
  }
}

class Reader extends BinaryReader {
  private readonly inputView: DataView;

  constructor(private readonly input: Buffer) {
    super(input);
    this.inputView = new DataView(input.buffer, input.byteOffset, input.length);
  }

  override int64(): never {
    return new DecodedInteger(this.tryReadUint32() ?? clampToSafeInteger(Number(super.int64()))) as never;
  }

  override uint64(): never {
    return new DecodedInteger(clampToSafeInteger(Number(super.uint64()))) as never;
  }

  override string(): string {
    const byteCount = this.uint32();
    const start = this.pos;
    this.pos += byteCount;
    if (this.pos > this.len) throw new RangeError('premature EOF');
    return decodeString(this.input, this.inputView, start, this.pos);
  }

  /** Avoids a BigInt for a varint below 2^32: it has under 5 bytes, or its fifth byte is below 16. */
  private tryReadUint32(): number | undefined {
    const start = this.pos;
    const value = this.uint32();
    if (this.pos < start + 5 || this.input[start + 4]! < 16) return value;
    this.pos = start;
    return undefined;
  }
}

class Writer extends BinaryWriter {
  /** A value that fits in a uint32 has the same encoding, and needs no BigInt conversion. */
  override int64(value: number): this {
    return value >>> 0 === value ? this.uint32(value) : super.int64(clampToSafeInteger(Math.trunc(value)));
  }
}

/** A writer keeps its buffer, so one that has encoded a larger message is discarded. */
const MAX_RETAINED_BYTES = 256 * 1024;
/** Reused, because a new writer reallocates and copies its buffer about ten times for one batch. */
let idleWriter: Writer | undefined;

export function encodeMessage<Message>(type: MessageType<Message>, message: Message): Buffer {
  const writer = idleWriter ?? new Writer();
  // If `encode` throws, the writer has partial output and must not be reused.
  idleWriter = undefined;
  const bytes = type.encode(message, writer).finish();
  if (bytes.length <= MAX_RETAINED_BYTES) idleWriter = writer;
  // Copying a short message to Node's buffer pool is faster than accessing its ArrayBuffer.
  if (bytes.length < Buffer.poolSize / 2) return Buffer.from(bytes);
  return Buffer.from(bytes.buffer, bytes.byteOffset, bytes.length);
}

/** Generated decoders do not check that a message ends exactly after `length` bytes. */
export function readMessage<Message>(
  type: MessageType<Message>,
  reader: BinaryReader,
  length: number,
): Message {
  const end = reader.pos + length;
  const message = type.decode(reader, length);
  if (reader.pos !== end) throw new RangeError(`the message does not match its length of ${length} bytes`);
  return message;
}

export const decodeMessage = <Message>(type: MessageType<Message>, bytes: Buffer): Message =>
  readMessage(type, new Reader(bytes), bytes.length);

/**
 * Decodes the length-delimited field `fieldNumber`. Stops after `maxCount + 1` entries, so that rejecting an
 * oversized request takes bounded time and memory. Skips other fields, unless `readOtherField` returns true.
 */
export function decodeRepeatedField<Entry>(
  bytes: Buffer,
  fieldNumber: number,
  maxCount: number,
  readEntry: (reader: BinaryReader) => Entry,
  readOtherField?: (reader: BinaryReader, fieldNumber: number, wireType: WireType) => boolean,
): { entries: Entry[] } {
  const reader = new Reader(bytes);
  const entries: Entry[] = [];
  while (entries.length <= maxCount && reader.pos < reader.len) {
    const [number, wireType] = reader.tag();
    if (number === fieldNumber && wireType === WireType.LengthDelimited) entries.push(readEntry(reader));
    else if (!readOtherField?.(reader, number, wireType)) reader.skip(wireType, number);
  }
  return { entries };
}
