// Finds the rules, overrides or costs whose conditions match a call. Each alternative of a condition is a
// path in a tree, with one field per level, so a search visits only the nodes that the call matches.
import { runSteps, type Steps } from '../../common/steps';
import type { Condition, Fields } from '../types';
import { PatternIndex } from './pattern-index';

export type Alternative = Condition['alternatives'][number];

/** The maximum total length of the merged lists that one index caches. */
const MAX_CACHED_ITEMS = 500_000;

interface Branch<Item> {
  readonly field: string;
  readonly patterns: PatternIndex<ConditionNode<Item>>;
  /** Keyed by the serialized pattern list, so that equal lists share a node. */
  readonly children: Map<string, ConditionNode<Item>>;
}

class ConditionNode<Item> {
  /** The items that have an alternative ending at this node. */
  readonly items: Item[] = [];
  readonly branches: Branch<Item>[] = [];
  /** Maps a search's matches so far to that list merged with `items`. */
  mergeCache: WeakMap<readonly Item[], readonly Item[]> | undefined;
  /** The id of the last search that visited this node. */
  lastSearchId = 0;

  *getOrCreateChild(field: string, patterns: readonly string[]): Steps<ConditionNode<Item>> {
    let branch = this.branches.find((candidate) => candidate.field === field);
    if (!branch) this.branches.push((branch = { field, patterns: new PatternIndex(), children: new Map() }));
    const key = JSON.stringify(patterns);
    let node = branch.children.get(key);
    if (!node) {
      branch.children.set(key, (node = new ConditionNode()));
      for (const pattern of patterns) {
        branch.patterns.addPattern(pattern, node);
        yield;
      }
    }
    return node;
  }
}

/** Returns `matches` merged with the items of `node`. */
type ItemMerger<Item> = (matches: readonly Item[], node: ConditionNode<Item>) => readonly Item[];

type FieldSorter = (alternative: Alternative) => { field: string; patterns: readonly string[] }[];

type AlternativesGetter<Item> = (item: Item) => readonly Alternative[];

const NO_MATCHES: readonly never[] = [];

/**
 * Returns a function that sorts an alternative's fields by selectivity: the field whose patterns appear in
 * the fewest `alternatives` comes first.
 */
function* createFieldSorter(alternatives: readonly Alternative[]): Steps<FieldSorter> {
  const useCounts = new Map<string, Map<string, number>>();
  const getUseCount = (field: string, pattern: string) => useCounts.get(field)!.get(pattern) ?? 0;
  for (const alternative of alternatives) {
    for (const [field, patterns] of Object.entries(alternative)) {
      if (!useCounts.has(field)) useCounts.set(field, new Map());
      for (const pattern of patterns) {
        useCounts.get(field)!.set(pattern, getUseCount(field, pattern) + 1);
        yield;
      }
    }
  }
  return (alternative) =>
    Object.entries(alternative)
      .map(([field, patterns]) => {
        const useCount = patterns.reduce((max, pattern) => Math.max(max, getUseCount(field, pattern)), 0);
        return { field, patterns, useCount };
      })
      .sort((a, b) => a.useCount - b.useCount);
}

export class ConditionIndex<Item> {
  private readonly root = new ConditionNode<Item>();
  private readonly itemIndexes = new Map<Item, number>();
  private readonly pendingNodes: ConditionNode<Item>[] = [];
  private searchCount = 0;
  private remainingCacheSize = MAX_CACHED_ITEMS;

  constructor(items: readonly Item[], getAlternatives: AlternativesGetter<Item>) {
    runSteps(this.addItems(items, getAlternatives));
  }

  static *buildInSteps<Item>(
    items: readonly Item[],
    getAlternatives: AlternativesGetter<Item>,
  ): Steps<ConditionIndex<Item>> {
    const index = new ConditionIndex([], getAlternatives);
    yield* index.addItems(items, getAlternatives);
    return index;
  }

  /** Returns the matching items in constructor order. The array is shared between calls. */
  findMatches(fields: Fields): readonly Item[] {
    return this.collectMatches(fields, this.mergeWithCache);
  }

  /** Returns the first `maxCount` results of `findMatches` that satisfy `predicate`, without testing the rest. */
  findFirstMatches(fields: Fields, maxCount: number, predicate: (item: Item) => boolean): readonly Item[] {
    return this.collectMatches(fields, (matches, { items }) => {
      const acceptedItems: Item[] = [];
      for (let i = 0; i < items.length && acceptedItems.length < maxCount; i++)
        if (predicate(items[i]!)) acceptedItems.push(items[i]!);
      return this.mergeInOrder(matches, acceptedItems).slice(0, maxCount);
    });
  }

  private *addItems(items: readonly Item[], getAlternatives: AlternativesGetter<Item>): Steps {
    const sortFields = yield* createFieldSorter(items.flatMap(getAlternatives));
    for (const item of items) {
      this.itemIndexes.set(item, this.itemIndexes.size);
      for (const alternative of getAlternatives(item)) {
        let node = this.root;
        for (const { field, patterns } of sortFields(alternative))
          node = yield* node.getOrCreateChild(field, patterns);
        if (node.items.at(-1) !== item) node.items.push(item);
        yield;
      }
    }
  }

  private collectMatches(fields: Fields, mergeItems: ItemMerger<Item>): readonly Item[] {
    const searchId = ++this.searchCount;
    let matches: readonly Item[] = NO_MATCHES;
    for (let node: ConditionNode<Item> | undefined = this.root; node; node = this.pendingNodes.pop()) {
      if (node.lastSearchId === searchId) continue;
      node.lastSearchId = searchId;
      if (node.items.length > 0) matches = mergeItems(matches, node);
      for (const { field, patterns } of node.branches) {
        const value = fields[field];
        if (value) patterns.collectMatches(value, this.pendingNodes);
      }
    }
    return matches;
  }

  private readonly mergeWithCache: ItemMerger<Item> = (matches, node) => {
    const cachedItems = matches === NO_MATCHES ? node.items : node.mergeCache?.get(matches);
    if (cachedItems) return cachedItems;
    const mergedItems = this.mergeInOrder(matches, node.items);
    this.remainingCacheSize -= mergedItems.length;
    if (this.remainingCacheSize > 0) (node.mergeCache ??= new WeakMap()).set(matches, mergedItems);
    return mergedItems;
  };

  private mergeInOrder(leftItems: readonly Item[], rightItems: readonly Item[]): Item[] {
    return [...new Set([...leftItems, ...rightItems])].sort(
      (a, b) => this.itemIndexes.get(a)! - this.itemIndexes.get(b)!,
    );
  }
}
