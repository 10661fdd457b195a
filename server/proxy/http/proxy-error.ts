import type { HeaderMap } from './headers';

/** Thrown to send an error response. The route's protocol determines the body. `message` contains no secret. */
export class ProxyError extends Error {
  constructor(
    readonly status: number,
    message: string,
    readonly headers: HeaderMap = {},
  ) {
    super(message);
  }
}
