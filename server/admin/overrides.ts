// Run-time overrides. A decision reads one from its subject's key; the table has a copy for listing, with the note.
import { MAX_BATCH_OVERRIDES } from '../../proto/typescript/admin-messages';
import type { DeleteOverrideRequest, Override, RulePageRequest } from '../../proto/typescript/admin-messages';
import type { SetOverrideRequest, SetOverridesRequest } from '../../proto/typescript/admin-messages';
import { SET_OVERRIDE_FIELDS, validateFieldNames } from '../../proto/typescript/fields';
import type { Limiter } from '../limiter/limiter';
import type { Rule } from '../rules/types';
import { toMinorUnits } from '../rules/units';
import { MAX_WINDOW_MS } from '../rules/window';
import { buildCommand } from '../store/tables/command';
import { StoreTable } from '../store/tables/store-table';
import type { Operation, Store } from '../store/types';
import { MOVE_NOTE, parseAllowance, type Allowance, type SubjectMove } from './query';
import { defineHandler, formatTime, InvalidRequestError, parseBoolean, parseRuleUnits } from './request';
import { parseExpiry, parseString } from './request';
import { registerRule } from './subject-layouts';
import { getLineageId, readRulePage, type RuleEntry } from './table-pages';

const MAX_OVERRIDES = 1_000_000;

export interface StoredOverride extends RuleEntry {
  readonly limit: number;
  readonly burst?: number;
  readonly note?: string;
}

interface ParsedOverride {
  readonly allowance: Allowance;
  readonly value: StoredOverride;
  readonly expiresMs: number;
}

export const openOverrideTable = (store: Store) =>
  new StoreTable<StoredOverride>(store, {
    name: 'overrides',
    maxEntryCount: MAX_OVERRIDES,
    isMirrored: false,
  });

const getEntryId = (lineageId: number, { check }: Allowance): string => `${lineageId} ${check.subject}`;

function formatOverride(rule: Rule, { value, expiresMs }: Omit<ParsedOverride, 'allowance'>): Override {
  const { subject, limit, burst, note = '' } = value;
  return { rule: rule.name, subject, limit, burst, expiresAt: formatTime(expiresMs), note };
}

function parseBurst(rule: Rule, limit: number, burst: number): number {
  const { quota, name } = rule;
  if (quota.algorithm !== 'token_bucket') {
    throw new InvalidRequestError(
      `burst requires a token_bucket, but rule ${JSON.stringify(name)} is a ${quota.algorithm}`,
    );
  }
  if (parseRuleUnits('burst', burst, rule) === 0 && limit > 0)
    throw new InvalidRequestError('burst must be at least 1');
  if (limit > 0 && (burst / limit) * quota.window.ms > MAX_WINDOW_MS) {
    throw new InvalidRequestError(`burst ${burst} takes over 366 days to refill at a limit of ${limit}`);
  }
  return burst;
}

function parseOverride({ rules, store }: Limiter, request: SetOverrideRequest): ParsedOverride {
  const allowance = parseAllowance(rules, request);
  const { rule, subject } = allowance;
  const limit = parseRuleUnits('limit', request.limit, rule);
  const burst = request.burst === undefined ? undefined : parseBurst(rule, limit, request.burst);
  const note = parseString('note', request.note) || undefined;
  const value = { lineageId: getLineageId(store, rule), subject, limit, burst, note };
  return { allowance, value, expiresMs: parseExpiry(request.expiresAt, store.getTimeMs()) };
}

function buildSetOperation(
  table: StoreTable<StoredOverride>,
  { allowance, value, expiresMs }: ParsedOverride,
  isMove = false,
): Operation {
  const { lineageId: group, subject, limit, burst = limit, note } = value;
  const audit = {
    action: 'set_override',
    rule: allowance.rule.name,
    subject,
    note: isMove ? MOVE_NOTE : note,
  };
  const fields = {
    limit: toMinorUnits(allowance.rule, limit),
    capacity: toMinorUnits(allowance.rule, limit === 0 ? 0 : burst),
    should_keep_existing: Number(isMove),
  };
  const entry = { id: getEntryId(group, allowance), value, expiresMs, group };
  const command = table.buildPutCommand('set_override', entry, audit, fields);
  return buildCommand(command, allowance.shard, [allowance.check]);
}

function buildDeleteOperation(
  table: StoreTable<StoredOverride>,
  allowance: Allowance,
  note: string,
): Operation {
  const { rule, subject, shard, check } = allowance;
  const id = getEntryId(getLineageId(table.store, rule), allowance);
  const audit = { action: 'delete_override', rule: rule.name, subject, note };
  return buildCommand(table.buildEntryCommand('delete_override', id, audit), shard, [check]);
}

/** An override that the target already has is kept. Returns the number of sources deleted. */
export async function moveOverrides(
  store: Store,
  moves: readonly SubjectMove<StoredOverride>[],
): Promise<number> {
  const table = openOverrideTable(store);
  const changes = await table.runChanges(
    moves.map(({ entry: { value, expiresMs }, target }) =>
      buildSetOperation(
        table,
        { allowance: target, value: { ...value, subject: target.subject }, expiresMs },
        true,
      ),
    ),
  );
  const storedMoves = moves.filter((_, index) => changes[index]!.status !== 'full');
  await table.runChanges(storedMoves.map(({ source }) => buildDeleteOperation(table, source, MOVE_NOTE)));
  return storedMoves.length;
}

/** Returns the number of overrides that were new or different. */
async function storeOverrides(
  { rules, store }: Limiter,
  overrides: readonly ParsedOverride[],
): Promise<number> {
  for (const rule of new Set(overrides.map(({ allowance }) => allowance.rule))) {
    await registerRule(store, rules, rule);
  }
  const table = openOverrideTable(store);
  const lastOverrides = new Map(
    overrides.map((item) => [getEntryId(item.value.lineageId, item.allowance), item]),
  );
  function* buildOperations() {
    for (const override of lastOverrides.values()) yield buildSetOperation(table, override);
  }
  const statuses = (await table.runChanges(buildOperations())).map(({ status }) => status);
  const rejectedCount = statuses.filter((status) => status === 'full').length;
  if (rejectedCount > 0) {
    throw new InvalidRequestError(
      `the store has its maximum of ${MAX_OVERRIDES} overrides; ${rejectedCount} new ones were not set`,
    );
  }
  return statuses.filter((status) => status === 'changed').length;
}

export const setOverride = defineHandler(async (limiter: Limiter, request: SetOverrideRequest) => {
  const override = parseOverride(limiter, request);
  await storeOverrides(limiter, [override]);
  return { override: formatOverride(override.allowance.rule, override) };
});

/** As in protobuf's JSON mapping, null means that a field is unset. */
const removeNulls = (request: SetOverrideRequest): SetOverrideRequest =>
  Object.values<unknown>(request as Record<string, unknown>).includes(null)
    ? Object.fromEntries(
        Object.entries<unknown>(request as Record<string, unknown>).filter(([, value]) => value !== null),
      )
    : request;

function parseBatchElement(limiter: Limiter, request: SetOverrideRequest, index: number): ParsedOverride {
  const fieldError = validateFieldNames(`overrides[${index}]`, request, SET_OVERRIDE_FIELDS);
  if (fieldError) throw new InvalidRequestError(fieldError);
  try {
    return parseOverride(limiter, removeNulls(request));
  } catch (error) {
    throw error instanceof InvalidRequestError
      ? new InvalidRequestError(`overrides[${index}].${error.message}`)
      : error;
  }
}

export const setOverrides = defineHandler(async (limiter: Limiter, request: SetOverridesRequest) => {
  const { overrides = [] } = request;
  if (!Array.isArray(request.overrides ?? [])) throw new InvalidRequestError('overrides must be an array');
  if (overrides.length > MAX_BATCH_OVERRIDES) {
    throw new InvalidRequestError(`overrides has over ${MAX_BATCH_OVERRIDES} entries`);
  }
  const isDryRun = parseBoolean('dry_run', request.dryRun);
  const parsedOverrides = overrides.map((override, index) => parseBatchElement(limiter, override, index));
  return { changedCount: isDryRun ? 0 : await storeOverrides(limiter, parsedOverrides) };
});

export const deleteOverride = defineHandler(
  async ({ rules, store }: Limiter, request: DeleteOverrideRequest) => {
    const table = openOverrideTable(store);
    const operation = buildDeleteOperation(
      table,
      parseAllowance(rules, request),
      parseString('note', request.note),
    );
    const [change] = await table.runChanges([operation]);
    return { deleted: change!.status === 'changed' };
  },
);

export const listOverrides = defineHandler(async (limiter: Limiter, request: RulePageRequest) => {
  const { items, nextPageToken } = await readRulePage(
    limiter,
    openOverrideTable(limiter.store),
    request,
    formatOverride,
  );
  return { overrides: items, nextPageToken };
});
