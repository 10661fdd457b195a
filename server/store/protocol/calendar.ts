import type * as Luxon from 'luxon';
import type { Window } from '../../rules/types';

type CalendarWindow = Extract<Window, { align: 'calendar' }>;
type Boundaries = readonly [previousStart: number, start: number, end: number, nextEnd: number];

// eslint-disable-next-line @typescript-eslint/no-require-imports -- Only calendar windows need its memory.
const loadLuxon = () => require('luxon') as typeof Luxon;

export const isValidTimeZone = (name: string): boolean => loadLuxon().IANAZone.isValidZone(name);

/** The most recent result for each unit and time zone. */
const boundaryCache = new Map<string, Boundaries>();

/** The three calendar windows around `timeMs`. The script selects one by the Redis clock. */
export function getCalendarBoundaries({ unit, timezone }: CalendarWindow, timeMs: number): Boundaries {
  const cacheKey = `${unit} ${timezone}`;
  const cachedBoundaries = boundaryCache.get(cacheKey);
  if (cachedBoundaries && timeMs >= cachedBoundaries[1] && timeMs < cachedBoundaries[2])
    return cachedBoundaries;

  const toLocalTime = (ms: number): Luxon.DateTime => loadLuxon().DateTime.fromMillis(ms, { zone: timezone });
  // Midnight occurs twice if daylight saving time ends across it. The window starts at the first.
  const getStart = (time: Luxon.DateTime): number => {
    const candidates = time.startOf(unit).getPossibleOffsets();
    return Math.min(...candidates.map((candidate) => candidate.toMillis()));
  };
  const getNextStart = (ms: number): number => {
    const noon = toLocalTime(ms).set({ hour: 12 });
    return getStart(noon.plus({ [unit]: 1 }));
  };

  const start = getStart(toLocalTime(timeMs));
  const end = getNextStart(start);
  const boundaries = [getStart(toLocalTime(start - 1)), start, end, getNextStart(end)] as const;
  boundaryCache.set(cacheKey, boundaries);
  return boundaries;
}
