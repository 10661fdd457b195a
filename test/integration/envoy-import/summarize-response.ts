import { SHADOW_LIMIT } from './scenario';

const OK = 1;
/** By the number of the unit in rls.proto. */
const UNIT_SYMBOLS = ['?', 's', 'm', 'h', 'd', 'mo', 'y', 'w'];

const formatLimit = ({ requestsPerUnit = 0, unit = 0 }) => `${requestsPerUnit}${UNIT_SYMBOLS[unit]}`;

/**
 * For a refusal: `!` and the exceeded limits. Otherwise each descriptor's enforced limit or `-`, and then the
 * remaining units and the seconds until the reset of the most limited descriptor.
 */
export function summarizeResponse({ overallCode, statuses }) {
  if (overallCode !== OK) {
    const limits = statuses
      .filter(({ code }) => code !== OK)
      .map(({ currentLimit }) => (currentLimit ? formatLimit(currentLimit) : '?'));
    return `!${[...new Set(limits)].sort().join()}`;
  }
  const isEnforced = ({ currentLimit }) => currentLimit && currentLimit.requestsPerUnit !== SHADOW_LIMIT;
  const limits = statuses
    .map((status) => (isEnforced(status) ? formatLimit(status.currentLimit) : '-'))
    .join();
  const [minimum] = statuses
    .filter(isEnforced)
    .map(({ limitRemaining = 0, durationUntilReset }) => [limitRemaining, durationUntilReset.seconds])
    .sort((a, b) => a[0] - b[0] || a[1] - b[1]);
  return minimum ? `${limits}=${minimum.join('@')}` : limits;
}
