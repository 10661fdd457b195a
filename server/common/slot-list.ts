/**
 * An unordered collection of short-lived items. A Set would retain deleted ones until a full garbage collection,
 * for the reason that api/grpc/stream-tables.ts gives.
 */
export class SlotList<Item> {
  private readonly items: (Item | undefined)[] = [];
  private readonly freeSlots: number[] = [];

  get size(): number {
    return this.items.length - this.freeSlots.length;
  }

  /** Returns the slot to pass to `deleteSlot`, exactly once. */
  addItem(item: Item): number {
    const slot = this.freeSlots.pop() ?? this.items.length;
    this.items[slot] = item;
    return slot;
  }

  deleteSlot(slot: number): void {
    this.items[slot] = undefined;
    this.freeSlots.push(slot);
  }

  listItems(): Item[] {
    return this.items.filter((item) => item !== undefined);
  }
}
