// Finds the CIDR ranges that contain an address, with one lookup per distinct prefix length.
import { getBitCount, parseCidr, parseIpAddress, type IpRange } from '../../../proto/typescript/ip-address';

interface RangeBits {
  /** 32 or 128. */
  readonly bitCount: number;
  readonly prefixLength: number;
  readonly addressBits: bigint;
}

/** The ranges of one address family and prefix length. */
interface PrefixTable<Value> {
  readonly bitCount: number;
  readonly prefixLength: number;
  readonly hostBitCount: bigint;
  readonly valuesByPrefix: Map<bigint, Value[]>;
}

const getRangeBits = ({ address, prefixLength }: IpRange): RangeBits => ({
  bitCount: getBitCount(address),
  prefixLength,
  addressBits: BigInt(`0x${Buffer.from(address.toByteArray()).toString('hex')}`),
});

/** A call's value is searched in several indexes: that of the rules, and one per `unless` and override list. */
let lastParsed: { text: string; bits: RangeBits | undefined } = { text: '', bits: undefined };

function parseRangeBits(text: string): RangeBits | undefined {
  if (text !== lastParsed.text) {
    const address = parseIpAddress(text);
    const range = address ? { address, prefixLength: getBitCount(address) } : parseCidr(text);
    lastParsed = { text, bits: range && getRangeBits(range) };
  }
  return lastParsed.bits;
}

export class RangeIndex<Value> {
  private readonly tables: PrefixTable<Value>[] = [];

  add(range: IpRange, value: Value): void {
    const { bitCount, prefixLength, addressBits } = getRangeBits(range);
    let table = this.tables.find(
      (entry) => entry.bitCount === bitCount && entry.prefixLength === prefixLength,
    );
    if (!table) {
      const hostBitCount = BigInt(bitCount - prefixLength);
      this.tables.push((table = { bitCount, prefixLength, hostBitCount, valuesByPrefix: new Map() }));
    }
    const prefix = addressBits >> table.hostBitCount;
    if (!table.valuesByPrefix.get(prefix)?.push(value)) table.valuesByPrefix.set(prefix, [value]);
  }

  /**
   * Appends the value of each range that contains `text` to `matches`. `text` may itself be a range, such as an
   * IPv6 subject or Envoy's `masked_remote_address`.
   */
  collectMatches(text: string, matches: Value[]): void {
    const bits = parseRangeBits(text);
    if (!bits) return;
    for (const { bitCount, prefixLength, hostBitCount, valuesByPrefix } of this.tables) {
      if (bitCount !== bits.bitCount || prefixLength > bits.prefixLength) continue;
      const values = valuesByPrefix.get(bits.addressBits >> hostBitCount);
      if (values) for (const value of values) matches.push(value);
    }
  }
}
