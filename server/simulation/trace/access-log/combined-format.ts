// Parses a line of Apache's or nginx's combined or common log format into the names of nginx's variables.
import type { Row } from '../types';

/** The user name comes from the client, and may contain spaces and brackets, but no unescaped quote. */
const TIME_PATTERN = / \[(\d\d\/[A-Za-z]{3}\/\d{4}(?::\d\d){3}(?:\.\d{1,9})? [+-]\d{4})\] "/;
/** Apache's `vhost_combined` starts with the virtual host and its port. Any other prefix must not match. */
const CLIENT_PATTERN = /^(?:([^\s:]+)(?::\d+)? )??(\S+) - (.+)$/s;
const RESPONSE_PATTERN = /^ (\d{3}|-) (\d+|-)/;
/** nginx's packaged `main` format adds the third. */
const HEADER_NAMES = ['http_referer', 'http_user_agent', 'http_x_forwarded_for'];
const CONTROL_CHARACTERS: Record<string, string> = { b: '\b', n: '\n', r: '\r', t: '\t', v: '\v' };

/** Both servers write other bytes as `\xHH`. Apache also uses C escapes. */
function unescapeField(text: string): string {
  if (!text.includes('\\')) return text;
  const bytes = Buffer.from(text)
    .toString('latin1')
    .replace(/\\(?:x([\da-fA-F]{2})|(.))/g, (_, hex: string | undefined, character: string) =>
      hex ? String.fromCharCode(parseInt(hex, 16)) : (CONTROL_CHARACTERS[character] ?? character),
    );
  return Buffer.from(bytes, 'latin1').toString();
}

/** Returns `text.length` or more if the field is unterminated. */
function findClosingQuote(text: string, startIndex: number): number {
  let index = startIndex;
  while (index < text.length && text[index] !== '"') index += text[index] === '\\' ? 2 : 1;
  return index;
}

/** Returns undefined if `text` has another format. */
export function parseCombinedLine(text: string): Row['values'] | undefined {
  const timeMatch = TIME_PATTERN.exec(text);
  if (!timeMatch) return undefined;
  const [, host, address, user] = CLIENT_PATTERN.exec(text.slice(0, timeMatch.index).trimStart()) ?? [];
  const requestIndex = timeMatch.index + timeMatch[0].length;
  let quoteIndex = findClosingQuote(text, requestIndex);
  const [response, status, size] = RESPONSE_PATTERN.exec(text.slice(quoteIndex + 1)) ?? [];
  if (!user || !response) return undefined;
  const values: Record<string, string | undefined> = {
    host,
    remote_addr: address,
    // Apache writes an empty user name as "".
    remote_user: user === '""' ? '' : unescapeField(user),
    time_local: timeMatch[1],
    request: unescapeField(text.slice(requestIndex, quoteIndex)),
    status,
    body_bytes_sent: size === '-' ? '0' : size,
  };
  quoteIndex += response.length;
  for (const name of HEADER_NAMES) {
    if (!text.startsWith(' "', quoteIndex + 1)) break;
    const startIndex = quoteIndex + 3;
    quoteIndex = findClosingQuote(text, startIndex);
    if (quoteIndex < text.length) values[name] = unescapeField(text.slice(startIndex, quoteIndex));
  }
  return values;
}
