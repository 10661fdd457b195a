// Clients choose a model's name, and some upstreams accept any. A quota per caller keeps one caller's names from
// displacing the others' in the spend report and the metrics.
import { LRUCache } from 'lru-cache';

/** Replaces a name beyond the quota. */
export const OTHER_MODEL = '(other)';

/** Where a name is listed: in the rules file, in the bundled price table, or in neither. */
export type ModelSource = 'file' | 'bundled' | 'unlisted';

export interface SpendSubject {
  readonly caller: string;
  readonly model: string;
  readonly source: ModelSource;
}

const MAX_MODELS_PER_CALLER = { bundled: 50, unlisted: 10 };
const MAX_STORED_MODEL_COUNT = 100_000;

export class ModelQuota {
  private readonly modelsByKey = new LRUCache<string, readonly string[]>({
    maxSize: MAX_STORED_MODEL_COUNT,
    sizeCalculation: (models) => models.length,
  });

  /** Returns false if `model` is new, and `caller` has used its quota for that `source`. */
  admitModel({ caller, model, source }: SpendSubject): boolean {
    if (source === 'file') return true;
    const key = `${source} ${caller}`;
    const models = this.modelsByKey.get(key) ?? [];
    if (models.includes(model)) return true;
    if (models.length >= MAX_MODELS_PER_CALLER[source]) return false;
    this.modelsByKey.set(key, [...models, model]);
    return true;
  }
}
