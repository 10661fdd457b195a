// Matches calls against the blocks, which every replica holds in memory.
import { isDeepStrictEqual } from 'node:util';
import { mergeObjects } from '../../proto/typescript/merge-objects';
import type { Attributes } from '../../proto/typescript/messages';
import type { Fields, RuleSet } from '../rules/types';
import { MAX_WINDOW_MS } from '../rules/window';
import { StoreTable, type TableEntry } from '../store/tables/store-table';
import { TableMirror } from '../store/tables/table-mirror';
import type { Store } from '../store/types';
import type { GroupPlan } from './call-group';
import type { DecisionPlan } from './plan';

export const MAX_BLOCKS = 100_000;

export interface StoredBlock {
  readonly subject: Attributes;
  readonly note?: string;
}

/** A trie over the fields in sorted order. A match visits each prefix of a block that the call's fields equal. */
interface TrieNode {
  children?: Map<string, Map<string, TrieNode>>;
  /** Several, if a change of `normalize` has made their fields equal. */
  blocks?: TableEntry<StoredBlock>[];
}

/** The latest expiry of the blocks under `node` that `fields` matches, or 0. */
function findLatestExpiry(node: TrieNode, fields: Fields): number {
  let expiresMs = 0;
  if (node.blocks) for (const block of node.blocks) expiresMs = Math.max(expiresMs, block.expiresMs);
  if (!node.children) return expiresMs;
  for (const name of node.children.keys()) {
    const value = fields[name];
    const child = value === undefined ? undefined : node.children.get(name)!.get(value);
    if (child) expiresMs = Math.max(expiresMs, findLatestExpiry(child, fields));
  }
  return expiresMs;
}

type Path = readonly (readonly [name: string, value: string])[];

function addBlock(node: TrieNode, path: Path, block: TableEntry<StoredBlock>): void {
  for (const [name, value] of path) {
    const children = (node.children ??= new Map<string, Map<string, TrieNode>>());
    const nodes = children.get(name) ?? new Map<string, TrieNode>();
    node = nodes.get(value) ?? { children: undefined, blocks: undefined };
    children.set(name, nodes.set(value, node));
  }
  node.blocks = [...(node.blocks ?? []), block];
}

/** Also deletes the nodes that become empty. */
function deleteBlock(node: TrieNode, [step, ...rest]: Path, block: TableEntry<StoredBlock>): void {
  if (!step) {
    node.blocks = node.blocks?.filter((other) => other !== block);
    return;
  }
  const [name, value] = step;
  const nodes = node.children!.get(name)!;
  const child = nodes.get(value)!;
  deleteBlock(child, rest, block);
  if (!child.children && !child.blocks?.length) nodes.delete(value);
  if (nodes.size === 0) node.children!.delete(name);
  if (node.children!.size === 0) node.children = undefined;
}

export class BlockList {
  readonly mirror: TableMirror<StoredBlock>;
  private root: TrieNode = { children: undefined, blocks: undefined };

  constructor(
    store: Store,
    private rules: RuleSet,
  ) {
    const table = new StoreTable<StoredBlock>(store, {
      name: 'blocks',
      maxEntryCount: MAX_BLOCKS,
      isMirrored: true,
    });
    this.mirror = new TableMirror(table, {
      onAdd: (block) => addBlock(this.root, this.buildPath(block), block),
      onDelete: (block) => deleteBlock(this.root, this.buildPath(block), block),
    });
  }

  get isEmpty(): boolean {
    return this.root.children === undefined;
  }

  /** Returns `group` unless one of its members is blocked. Its refunds are applied in either case. */
  applyToGroup(rules: RuleSet, group: GroupPlan, nowMs: number): GroupPlan {
    if (this.isEmpty) return group;
    const allFields = group.members.flatMap(({ isRefund, combinations }) => (isRefund ? [] : combinations));
    const plan = this.buildBlockedPlan(rules, group.plan, allFields, nowMs);
    return plan ? { ...group, plan } : group;
  }

  /** If one of `allFields` is blocked, returns the replacement of `plan`, which needs no store. */
  buildBlockedPlan(
    rules: RuleSet,
    plan: DecisionPlan,
    allFields: readonly Fields[],
    nowMs: number,
  ): DecisionPlan | undefined {
    if (rules !== this.rules) this.setRules(rules);
    let expiresMs = 0;
    for (const fields of allFields) {
      expiresMs = Math.max(expiresMs, findLatestExpiry(this.root, rules.getSubjectFields(fields)));
    }
    if (expiresMs <= nowMs) return undefined;
    const blockRetryAfterMs = expiresMs - nowMs > MAX_WINDOW_MS ? 0 : Math.ceil(expiresMs - nowMs);
    return mergeObjects(plan, { checks: [], receiptReason: undefined, receipt: '', blockRetryAfterMs });
  }

  private setRules(rules: RuleSet): void {
    const hasSameTypes = isDeepStrictEqual(rules.fieldTypes, this.rules.fieldTypes);
    this.rules = rules;
    if (hasSameTypes) return;
    this.root = { children: undefined, blocks: undefined };
    for (const block of this.mirror.listEntries()) addBlock(this.root, this.buildPath(block), block);
  }

  /** A block may have been stored under other field types, so it is normalized again. */
  private buildPath({ value: { subject } }: TableEntry<StoredBlock>): Path {
    const fields = { ...subject };
    this.rules.normalizeFields?.(fields);
    const subjectFields = this.rules.getSubjectFields(fields);
    return Object.keys(subject)
      .sort()
      .map((name) => [name, subjectFields[name] ?? '']);
  }
}
