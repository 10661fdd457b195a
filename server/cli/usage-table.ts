// The table that `usage` and `top` print.
import type { Usage } from '../../proto/typescript/messages';
import { formatSubject, formatWait } from './format-output';
import type { UnitFormatter } from './rule-units';

export const USAGE_HEADINGS = ['RULE', 'SUBJECT', 'USED', 'LIMIT', 'REMAINING', 'NEXT CALL', 'RESETS IN'];

const LIMIT_SOURCE_NOTES: Record<string, string> = { override: 'override', file_override: 'file override' };

function formatLimit({ rule, limit, limitSource, granted }: Usage, formatUnits: UnitFormatter): string {
  const notes = [
    LIMIT_SOURCE_NOTES[limitSource],
    granted > 0 && `${formatUnits(rule, granted)} granted`,
  ].filter(Boolean);
  return formatUnits(rule, limit) + (notes.length > 0 ? ` (${notes.join(', ')})` : '');
}

function formatNextCall({ allowed, retryAfterMs }: Usage): string {
  if (allowed) return 'now';
  return retryAfterMs > 0 ? `in ${formatWait(retryAfterMs)}` : 'never';
}

/** `nextCall` replaces what the rule alone would decide. */
export function buildUsageRow(
  usage: Usage,
  formatUnits: UnitFormatter,
  nextCall = formatNextCall(usage),
): string[] {
  const { rule, subject, subjectDigest, used, remaining, resetAfterMs } = usage;
  return [
    rule,
    subjectDigest ? `(digest ${subjectDigest})` : formatSubject(subject),
    usage.exactUsed ?? formatUnits(rule, used),
    formatLimit(usage, formatUnits),
    usage.exactRemaining ?? formatUnits(rule, remaining),
    nextCall,
    resetAfterMs > 0 ? formatWait(resetAfterMs) : '-',
  ];
}
