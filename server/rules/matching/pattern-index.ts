// Finds the patterns that match a string, in time independent of the number of non-matching patterns.
import { parseCidr } from '../../../proto/typescript/ip-address';
import { RangeIndex } from './range-index';

/** Returns `pattern` and its NFC and NFD forms, because editors save accents in either form. */
export const getUnicodeForms = (pattern: string): string[] => [
  ...new Set([pattern, pattern.normalize('NFC'), pattern.normalize('NFD')]),
];

/** A node of the radix tree that holds the patterns containing a `*`. */
class RadixNode<Value> {
  /** The values of the patterns that end at this node. */
  values: Value[] | undefined;
  /** Keyed by the first code unit of the child's `text`. */
  children: Map<number, RadixNode<Value>> | undefined;
  /** The subtree for the remainder of the patterns that have a `*` at this position. */
  wildcard: RadixNode<Value> | undefined;
  /** Wildcard nodes only: the longest suffix after the `*`, or Infinity if another `*` follows. */
  maxSuffixLength = 0;
  /** Wildcard nodes only: the id of the last search that visited this node. */
  lastSearchId = 0;

  constructor(public text = '') {}

  /** Returns the node at the path `text`, splitting an edge or adding a node if necessary. */
  getOrCreateDescendant(text: string): RadixNode<Value> {
    if (text === '') return this;
    this.children ??= new Map();
    let child = this.children.get(text.charCodeAt(0)) ?? new RadixNode<Value>(text);
    let prefixLength = 1;
    while (prefixLength < child.text.length && child.text[prefixLength] === text[prefixLength])
      prefixLength++;
    if (prefixLength < child.text.length) {
      const suffixNode = child;
      suffixNode.text = suffixNode.text.slice(prefixLength);
      child = new RadixNode(text.slice(0, prefixLength));
      child.children = new Map([[suffixNode.text.charCodeAt(0), suffixNode]]);
    }
    this.children.set(text.charCodeAt(0), child);
    return child.getOrCreateDescendant(text.slice(prefixLength));
  }
}

export class PatternIndex<Value> {
  private readonly exactPatterns = new Map<string, Value[]>();
  private root: RadixNode<Value> | undefined;
  private ranges: RangeIndex<Value> | undefined;
  private searchCount = 0;

  addPattern(pattern: string, value: Value): void {
    const range = parseCidr(pattern);
    if (range) {
      (this.ranges ??= new RangeIndex()).add(range, value);
      return;
    }
    for (const form of getUnicodeForms(pattern)) this.addTextPattern(form, value);
  }

  /** Every character of `pattern` but `*` is literal: it has no other Unicode form, and is never a range. */
  addTextPattern(pattern: string, value: Value): void {
    const [prefix = '', ...segments] = pattern.split(/\*+/);
    if (segments.length === 0) {
      if (!this.exactPatterns.has(prefix)) this.exactPatterns.set(prefix, []);
      this.exactPatterns.get(prefix)!.push(value);
      return;
    }
    let node = (this.root ??= new RadixNode()).getOrCreateDescendant(prefix);
    for (const [i, segment] of segments.entries()) {
      const wildcard = (node.wildcard ??= new RadixNode());
      const suffixLength = i === segments.length - 1 ? segment.length : Infinity;
      wildcard.maxSuffixLength = Math.max(wildcard.maxSuffixLength, suffixLength);
      node = wildcard.getOrCreateDescendant(segment);
    }
    (node.values ??= []).push(value);
  }

  /** Appends the value of each pattern that matches `text` to `matches`, unordered and possibly repeated. */
  collectMatches(text: string, matches: Value[]): void {
    const values = this.exactPatterns.get(text);
    if (values) for (const value of values) matches.push(value);
    this.ranges?.collectMatches(text, matches);
    this.searchCount++;
    if (this.root) this.matchNode(this.root, text, 0, matches);
  }

  // A wildcard is expanded only at the first `offset` that reaches it, which leaves it the longest remainder
  // of `text`. Each node is therefore visited at most once per offset, with no backtracking.
  private matchNode(node: RadixNode<Value>, text: string, offset: number, matches: Value[]): void {
    for (;;) {
      const { wildcard } = node;
      if (wildcard && wildcard.lastSearchId !== this.searchCount) {
        wildcard.lastSearchId = this.searchCount;
        const minStart = Math.max(offset, text.length - wildcard.maxSuffixLength);
        for (let start = minStart; start <= text.length; start++) {
          this.matchNode(wildcard, text, start, matches);
        }
      }
      if (offset === text.length) break;
      const child = node.children?.get(text.charCodeAt(offset));
      if (!child || !text.startsWith(child.text, offset)) return;
      offset += child.text.length;
      node = child;
    }
    if (node.values) for (const value of node.values) matches.push(value);
  }
}
