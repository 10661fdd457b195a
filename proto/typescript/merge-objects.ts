/**
 * Equal to `{ ...base, ...extra }`, for code that runs on every call. If a spread adds a property to its first
 * object, V8 creates a new hidden class each time, which takes over 20 times as long.
 */
export const mergeObjects = <Base extends object | undefined, const Extra extends object | undefined>(
  base: Base,
  extra: Extra,
): Base & Extra => Object.assign({}, base, extra);
