// Parses YAML into a tree with line numbers. Every scalar stays a string, so that `007` and `no` are valid
// patterns; the schema converts numbers and booleans.
import {
  Composer,
  isAlias,
  isMap,
  isScalar,
  Lexer,
  LineCounter,
  Parser,
  type CST,
  type ParsedNode,
} from 'yaml';
import { quoteString } from '../../common/format';
import { FILE_TOO_LARGE_MESSAGE, MAX_FILE_BYTES } from '../file';
import type { ErrorCollector } from './errors';
import { COMPOSER_OPTIONS, SequenceCompactor } from './sequence-compactor';
import { diagnoseSyntaxErrors, QUOTE_WILDCARD_HINT } from './syntax-errors';

export interface YamlDialect {
  readonly maxDepth: number;
  readonly emptyFileHint: string;
  /** If true, a plain `null` is empty, and a merge that Go's yaml.v2 resolves in another way is an error. */
  readonly isGoYaml: boolean;
}

const RULES_DIALECT: YamlDialect = {
  maxDepth: 16,
  emptyFileHint: 'run `toolcap init` to create a starter file',
  isGoYaml: false,
};
const NULL_PATTERN = /^(~|null|Null|NULL)$/;

const formatDepthError = (maxDepth: number): string => `nesting exceeds ${maxDepth} levels`;

export interface Entry {
  /** For a map entry, the line of the key. */
  readonly line: number;
  readonly value: string | Entry[] | Map<string, Entry>;
}

/** Converts an entry to plain strings, arrays and objects, without line numbers. */
export function toPlainValue({ value }: Entry): unknown {
  if (typeof value === 'string') return value;
  if (Array.isArray(value)) return value.map(toPlainValue);
  return Object.fromEntries([...value].map(([key, entry]) => [key, toPlainValue(entry)]));
}

/** Returns the entry at `path`, or its closest existing ancestor. */
export function findClosestEntry(entry: Entry, path: readonly PropertyKey[]): Entry {
  return path.reduce((parent: Entry, key) => {
    const { value } = parent;
    if (typeof value === 'string') return parent;
    return (Array.isArray(value) ? value[Number(key)] : value.get(String(key))) ?? parent;
  }, entry);
}

/**
 * Yields tokens until the first error token, and throws if nesting exceeds `maxDepth`. The yaml library would
 * continue in both cases and allocate gigabytes.
 */
function* readTokens(
  source: string,
  lineCounter: LineCounter,
  compactor: SequenceCompactor,
  errors: ErrorCollector,
  maxDepth: number,
): Generator<CST.Token> {
  const parser = new Parser(lineCounter.addNewLine);
  lineCounter.addNewLine(0);
  for (const lexeme of new Lexer().lex(source)) {
    const tokens = [...parser.next(lexeme)];
    yield* tokens;
    if (tokens.some(({ type }) => type === 'error')) break;
    // The stack holds the document and a scalar in addition to the collections.
    if (parser.stack.length > maxDepth + 2)
      errors.throwFatalError(lineCounter.lineStarts.length, formatDepthError(maxDepth));
    compactor.compactToken(parser.stack.at(-1));
  }
  yield* parser.end();
}

/** Returns the root node and an offset-to-line lookup. Throws a RulesError on a syntax error. */
function parseYaml(text: string, compactor: SequenceCompactor, errors: ErrorCollector, maxDepth: number) {
  const source = text.replace(/^\uFEFF/, '').replace(/\r\n?/g, '\n');
  const lineCounter = new LineCounter();
  const getLineNumber = (offset: number) => lineCounter.linePos(offset).line;
  const composer = new Composer(COMPOSER_OPTIONS);
  const [document, extraDocument] = composer.compose(
    readTokens(source, lineCounter, compactor, errors, maxDepth),
    true,
    source.length,
  );
  const { contents, errors: yamlErrors, warnings } = document!;
  const syntaxErrors = [...yamlErrors, ...warnings];
  for (const { line, message } of diagnoseSyntaxErrors(source, syntaxErrors, getLineNumber))
    errors.addError(line, message);
  errors.throwCollectedErrors();
  if (extraDocument)
    errors.addError(
      getLineNumber(extraDocument.range[0]),
      'a second YAML document starts here; remove the ---',
    );
  errors.throwCollectedErrors();
  return { contents, getLineNumber };
}

/** In `"name": null` the value is JSON's null. After an unquoted key, `null` is a string like any other. */
const isJsonNull = ({ key, value }: { key: ParsedNode; value: ParsedNode | null }): boolean =>
  isScalar(key) &&
  key.type === 'QUOTE_DOUBLE' &&
  isScalar(value) &&
  value.type === 'PLAIN' &&
  value.source === 'null';

/** In Go's yaml.v2, `<<` overwrites the keys before it, and a map after it is combined with the merged one. */
function validateGoMerge(
  map: Map<string, Entry>,
  source: Map<string, Entry>,
  keysBeforeMerge: ReadonlySet<string>,
  errors: ErrorCollector,
): void {
  for (const [key, { value: mergedValue }] of source) {
    const entry = map.get(key);
    if (!entry) continue;
    const { line, value } = entry;
    const isPartialMap =
      mergedValue instanceof Map &&
      value instanceof Map &&
      [...mergedValue.keys()].some((name) => !value.has(name));
    if (isPartialMap || keysBeforeMerge.has(key)) {
      errors.addError(
        line,
        `${quoteString(key)} is also set by <<, which YAML libraries resolve differently; write out the map`,
      );
    }
  }
}

/** Parses `text`, and resolves aliases and `<<` merge keys within the size and depth limits. */
export function readDocument(text: string, errors: ErrorCollector, dialect = RULES_DIALECT): Entry {
  const { maxDepth, emptyFileHint, isGoYaml } = dialect;
  let expandedSize = Buffer.byteLength(text);
  if (expandedSize > MAX_FILE_BYTES) errors.throwFatalError(1, FILE_TOO_LARGE_MESSAGE);
  const compactor = new SequenceCompactor();
  const { contents, getLineNumber } = parseYaml(text, compactor, errors, maxDepth);

  const anchors = new Map<string, { value: Entry['value']; size: number; height: number }>();
  let maxDepthSeen = 0;

  function readNode(node: ParsedNode | null, depth: number): Entry['value'] {
    if (!node) return '';
    const line = getLineNumber(node.range[0]);
    const anchor = isAlias(node) ? anchors.get(node.source) : undefined;
    maxDepthSeen = Math.max(maxDepthSeen, depth + (anchor?.height ?? 0));
    if (maxDepthSeen > maxDepth) errors.throwFatalError(line, formatDepthError(maxDepth));
    if (isAlias(node)) {
      if (!anchor)
        errors.throwFatalError(
          line,
          `${quoteString(`*${node.source}`)} refers to an undefined anchor; ${QUOTE_WILDCARD_HINT}`,
        );
      expandedSize += anchor.size;
      if (expandedSize > MAX_FILE_BYTES)
        errors.throwFatalError(line, `with YAML aliases expanded, ${FILE_TOO_LARGE_MESSAGE}`);
      return anchor.value;
    }

    const outerState = { expandedSize, maxDepthSeen };
    maxDepthSeen = depth;
    let value: Entry['value'];
    if (isScalar(node))
      value =
        isGoYaml && node.type === 'PLAIN' && !node.tag && NULL_PATTERN.test(node.source) ? '' : node.source;
    else if (isMap(node)) value = readMap(node.items, depth + 1);
    else
      value = Array.from(compactor.takeItems(node), (item) => ({
        line: getLineNumber(item.range[0]),
        value: readNode(item, depth + 1),
      }));
    if (node.anchor) {
      const size = node.range[1] - node.range[0] + expandedSize - outerState.expandedSize;
      anchors.set(node.anchor, { value, size, height: maxDepthSeen - depth });
    }
    maxDepthSeen = Math.max(maxDepthSeen, outerState.maxDepthSeen);
    return value;
  }

  function readMap(
    pairs: { key: ParsedNode; value: ParsedNode | null }[],
    depth: number,
  ): Map<string, Entry> {
    const map = new Map<string, Entry>();
    const mergeSources: Entry[] = [];
    let keysBeforeMerge: ReadonlySet<string> | undefined;
    for (const pair of pairs) {
      const key = readNode(pair.key, depth);
      const value = isJsonNull(pair) ? '' : readNode(pair.value, depth);
      const entry = { line: getLineNumber(pair.key.range[0]), value };
      if (typeof key !== 'string' || key === '__proto__') {
        errors.addError(entry.line, 'a key must be a string other than "__proto__"');
      } else if (key === '<<') {
        if (isGoYaml) keysBeforeMerge ??= new Set(map.keys());
        for (const source of Array.isArray(entry.value) ? entry.value : [entry]) mergeSources.push(source);
      } else if (map.has(key)) {
        errors.addError(
          entry.line,
          `${quoteString(key)} is already set on line ${map.get(key)!.line}; remove one of them`,
        );
      } else {
        map.set(key, entry);
      }
    }
    for (const { line, value } of mergeSources) {
      if (!(value instanceof Map)) errors.addError(line, '<< requires a map or a list of maps');
      else {
        if (keysBeforeMerge) validateGoMerge(map, value, keysBeforeMerge, errors);
        for (const [key, entry] of value) if (!map.has(key)) map.set(key, entry);
      }
    }
    return map;
  }

  const value = readNode(contents, 0);
  if (value === '') errors.throwFatalError(1, `the file is empty; ${emptyFileHint}`);
  return { line: getLineNumber(contents!.range[0]), value };
}
