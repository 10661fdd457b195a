// Finds the one pattern that an Envoy descriptor selects. Each entry selects one child, without backtracking.
import type { Steps } from '../../common/steps';
import { PatternIndex } from '../matching/pattern-index';
import { formatCompositeKey, type DescriptorEntry, type DescriptorPattern } from './descriptor-pattern';

class TreeNode {
  pattern: DescriptorPattern | undefined;
  /** By composite key. */
  private children: Map<string, TreeNode> | undefined;
  private wildcards: PatternIndex<TreeNode> | undefined;

  constructor(private readonly siblingIndex = 0) {}

  getOrCreateChild(compositeKey: string): TreeNode {
    this.children ??= new Map();
    let child = this.children.get(compositeKey);
    if (child) return child;
    this.children.set(compositeKey, (child = new TreeNode(this.children.size)));
    if (compositeKey.includes('*'))
      (this.wildcards ??= new PatternIndex()).addTextPattern(compositeKey, child);
    return child;
  }

  /** The exact value has priority, then the first wildcard in file order, then the key without a value. */
  findChild({ key = '', value = '' }: Partial<DescriptorEntry>): TreeNode | undefined {
    const compositeKey = `${key}_${value}`;
    return (
      this.children?.get(compositeKey) ?? this.findWildcardChild(compositeKey) ?? this.children?.get(key)
    );
  }

  private findWildcardChild(compositeKey: string): TreeNode | undefined {
    if (!this.wildcards) return undefined;
    const matches: TreeNode[] = [];
    this.wildcards.collectMatches(compositeKey, matches);
    let firstMatch = matches[0];
    for (const match of matches) if (match.siblingIndex < firstMatch!.siblingIndex) firstMatch = match;
    return firstMatch;
  }
}

export class DescriptorTree {
  private readonly rootsByDomain = new Map<string, TreeNode>();

  static *buildInSteps(patterns: readonly DescriptorPattern[]): Steps<DescriptorTree> {
    const tree = new DescriptorTree();
    for (const pattern of patterns) {
      let node = tree.rootsByDomain.get(pattern.domain) ?? new TreeNode();
      tree.rootsByDomain.set(pattern.domain, node);
      for (const entry of pattern.entries) node = node.getOrCreateChild(formatCompositeKey(entry));
      node.pattern = pattern;
      yield;
    }
    return tree;
  }

  hasDomain(domain: string): boolean {
    return this.rootsByDomain.has(domain);
  }

  findPattern(domain: string, entries: readonly Partial<DescriptorEntry>[]): DescriptorPattern | undefined {
    let node = this.rootsByDomain.get(domain);
    for (let i = 0; node && i < entries.length; i++) node = node.findChild(entries[i]!);
    return node?.pattern;
  }
}
