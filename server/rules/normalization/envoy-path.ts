// An attribute named `path` that has no type is a `url_path` in Envoy descriptors, but may be a file name in
// other calls. Its normalized patterns therefore apply to a separate field, which only descriptors have.
import { mergeObjects } from '../../../proto/typescript/merge-objects';
import type { Condition, Fields } from '../types';
import { getPathPatternError, normalizePathPattern } from './patterns';

type Alternatives = Condition['alternatives'];

/** No attribute name can start with a colon. */
const ENVOY_PATH_FIELD = ':path';

/** The property is not enumerable, which keeps it out of the decision log. */
export function addEnvoyPathField(fields: Fields, pathAttribute: string | undefined): Fields {
  if (pathAttribute === undefined) return fields;
  return Object.defineProperty(fields, ENVOY_PATH_FIELD, { value: fields[pathAttribute] });
}

/** Returns `alternatives`, plus a copy with normalized patterns for each one that has `pathAttribute`. */
export function addEnvoyPathAlternatives(
  alternatives: Alternatives,
  pathAttribute: string | undefined,
): Alternatives {
  if (pathAttribute === undefined) return alternatives;
  return alternatives.flatMap((alternative) => {
    const { [pathAttribute]: patterns = [], ...otherFields } = alternative;
    const variants = patterns
      .filter((pattern) => !getPathPatternError(pattern))
      .flatMap(normalizePathPattern)
      .filter((variant) => !patterns.includes(variant));
    return variants.length > 0
      ? [alternative, mergeObjects(otherFields, { [ENVOY_PATH_FIELD]: variants })]
      : [alternative];
  });
}
