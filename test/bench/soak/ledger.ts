/**
 * The bounds of each of one caller's counts. They differ only after a call whose outcome the guarantees leave open,
 * such as one that Redis may have charged before its connection was lost.
 */
export class Ledger {
  boundsByName = new Map();

  addCount(name, min, max = min) {
    const bounds = this.getBounds(name);
    this.boundsByName.set(name, { min: bounds.min + min, max: bounds.max + max });
  }

  getBounds(name) {
    return this.boundsByName.get(name) ?? { min: 0, max: 0 };
  }
}
