// Pages through a list of events that each shard numbers by itself, newest first.
import type { PageRequest } from '../../proto/typescript/admin-messages';
import type { RuleSet } from '../rules/types';
import { NO_EXPIRY } from '../store/protocol/constants';
import { createPairGuard, encodePageToken, isIndex, parsePageSize, parsePageToken } from './request';
import { listShards } from './table-pages';

interface EventList<Event> {
  /** The maximum number of events on all pages. */
  readonly maxCount: number;
  getTimeMs(event: Event): number;
  /** The number of the newest event that is at most `eventNumber`, and up to `count` events in descending order. */
  readEvents(shard: number | undefined, eventNumber: number, count: number): Promise<[number, Event[]]>;
}

/** The number of events on earlier pages, and the next event number of each shard. */
const isCursor = createPairGuard(
  isIndex,
  (value): value is number[] => Array.isArray(value) && value.every(isIndex),
);

/** Reads one shard's events, newest first. */
class EventReader<Event> {
  /** The next event is the first. It is empty only at the end. */
  events: Event[] = [];

  constructor(
    private readonly list: EventList<Event>,
    private readonly shard: number | undefined,
    public eventNumber: number,
  ) {}

  async loadEvents(count: number): Promise<void> {
    [this.eventNumber, this.events] = await this.list.readEvents(this.shard, this.eventNumber, count);
  }

  async takeEvent(count: number): Promise<Event> {
    const event = this.events.shift()!;
    this.eventNumber--;
    if (this.events.length === 0) await this.loadEvents(count);
    return event;
  }
}

export async function readEventPage<Event>(
  rules: RuleSet,
  request: PageRequest,
  list: EventList<Event>,
): Promise<{ events: Event[]; nextPageToken: string }> {
  const [previousCount, eventNumbers] = parsePageToken(request, isCursor) ?? [0, []];
  const pageSize = Math.min(parsePageSize(request), list.maxCount - previousCount);
  const readers = listShards(rules).map(
    (shard, i) => new EventReader(list, shard, eventNumbers[i] ?? NO_EXPIRY),
  );
  const readCount = Math.max(1, Math.ceil(pageSize / readers.length)) + 1;
  for (const reader of readers) await reader.loadEvents(readCount);

  const findNewest = () =>
    readers
      .filter(({ events }) => events.length > 0)
      .sort((a, b) => list.getTimeMs(b.events[0]!) - list.getTimeMs(a.events[0]!))[0];
  const events: Event[] = [];
  let reader = findNewest();
  for (; reader && events.length < pageSize; reader = findNewest())
    events.push(await reader.takeEvent(readCount));
  const totalCount = previousCount + events.length;
  const cursor = [totalCount, readers.map(({ eventNumber }) => eventNumber)];
  return { events, nextPageToken: reader && totalCount < list.maxCount ? encodePageToken(cursor) : '' };
}
