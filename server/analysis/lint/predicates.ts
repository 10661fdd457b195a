// Classifies rules for the lint checks.
import type { Rule } from '../../rules/types';
import { isNamedAmount } from '../../rules/units';

export const isRateLimit = ({ quota }: Rule): boolean => quota.algorithm !== 'concurrency' && quota.limit > 0;

/** A rule without `kind` is treated as a write only if it uses `sliding_log` and counts no amount. */
export const isWriteRule = (rule: Rule): boolean =>
  isRateLimit(rule) &&
  (rule.kind === 'write' ||
    (!rule.kind && rule.quota.algorithm === 'sliding_log' && !isNamedAmount(rule.counts)));

export const isSubset = (fields: readonly string[], superset: readonly string[]): boolean =>
  fields.every((field) => superset.includes(field));
