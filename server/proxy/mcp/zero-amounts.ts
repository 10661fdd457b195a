import { PROXY_AMOUNTS } from '../../rules/proxy-config';

/** A tool call spends no tokens or dollars. */
export const ZERO_AMOUNTS = Object.fromEntries(PROXY_AMOUNTS.map((name) => [name, 0]));
