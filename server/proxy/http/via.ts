import type { IncomingMessage } from 'node:http';
import { ProxyError } from './proxy-error';

const PSEUDONYM = 'toolcap';
/** A JWT is forwarded, so a route whose upstream is the proxy itself would open connections without limit. */
const MAX_HOP_COUNT = 10;

/** Returns the Via header that RFC 9110 requires of a gateway. Throws if the request is in a forwarding loop. */
export function appendVia({ headers: { via }, httpVersion }: IncomingMessage): string {
  const hop = `${httpVersion} ${PSEUDONYM}`;
  if (!via) return hop;
  if (via.split(PSEUDONYM).length <= MAX_HOP_COUNT) return `${via}, ${hop}`;
  throw new ProxyError(
    502,
    `the request has passed through toolcap ${MAX_HOP_COUNT} times; correct the route's upstream URL`,
  );
}
