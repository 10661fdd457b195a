// Grants. A decision spends them in its subject's key; the table lists them, and makes a request id idempotent.
import { hash, randomUUID } from 'node:crypto';
import type {
  AdminRequest,
  Grant,
  GrantRequest,
  RulePageRequest,
} from '../../proto/typescript/admin-messages';
import type { Limiter } from '../limiter/limiter';
import { roundDownUnits, toMinorUnits } from '../rules/units';
import { computeDigest } from '../store/keys';
import { MAX_SUBJECT_GRANTS } from '../store/protocol/constants';
import { buildCommand, runCommands } from '../store/tables/command';
import { StoreTable, type TableEntry } from '../store/tables/store-table';
import type { Operation, Store } from '../store/types';
import { buildAllowance, MOVE_NOTE, parseAllowance, type Allowance, type SubjectMove } from './query';
import {
  defineHandler,
  formatTime,
  InvalidRequestError,
  parseExpiry,
  parseRuleUnits,
  parseString,
} from './request';
import { registerRule } from './subject-layouts';
import { getLineageId, readRulePage, type RuleEntry } from './table-pages';

const MAX_GRANTS = 1_000_000;
/** A billing system may repeat a request long after a short grant has expired. */
const REQUEST_ID_TTL_MS = 24 * 60 * 60 * 1000;

interface StoredGrant extends RuleEntry {
  /** Added by the script, which computes the end of a fixed window. */
  readonly expiresMs: number;
  readonly amount: number;
  readonly requestId?: string;
  readonly note?: string;
}

export const openGrantTable = (store: Store) =>
  new StoreTable<StoredGrant>(store, { name: 'grants', maxEntryCount: MAX_GRANTS, isMirrored: false });

/** The 6-byte id of a grant in its subject's key. */
const getGrantId = (idDigest: string): number => hash('sha256', idDigest, 'buffer').readUIntLE(0, 6);

type LocatedGrant = readonly [Allowance, TableEntry<StoredGrant>];

const readBalances = (store: Store, items: readonly LocatedGrant[]): Promise<number[]> =>
  runCommands<number>(
    store,
    items.map(([{ shard, check }, { idDigest }]) =>
      buildCommand({ fields: { name: 'read_grant', grant_id: getGrantId(idDigest) } }, shard, [check]),
    ),
  );

async function formatGrants(store: Store, items: readonly LocatedGrant[]): Promise<Grant[]> {
  const balances = await readBalances(store, items);
  return items.map(([{ rule }, { idDigest: id, value }], index) => {
    const { subject, amount, expiresMs, note = '', requestId = '' } = value;
    const [remaining, expiresAt] = [roundDownUnits(rule, balances[index]!), formatTime(expiresMs)];
    return { id, rule: rule.name, subject, amount, remaining, expiresAt, note, requestId };
  });
}

interface NewGrant extends Pick<StoredGrant, 'amount' | 'requestId' | 'note'> {
  /** Distinguishes a grant that has no `requestId`. */
  readonly nonce: string;
  /** 0 selects the default. */
  readonly expiresMs: number;
  /** In minor units. */
  readonly spent: number;
}

function buildAddOperation(
  store: Store,
  allowance: Allowance,
  grant: NewGrant,
  auditNote = grant.note,
): Operation {
  const { rule, subject, shard, check } = allowance;
  const { amount, requestId, note, nonce, expiresMs, spent } = grant;
  const lineageId = getLineageId(store, rule);
  const id = JSON.stringify([lineageId, check.subject, requestId ?? nonce]);
  const value = { lineageId, subject, amount, requestId, note } as StoredGrant;
  const command = openGrantTable(store).buildPutCommand(
    'add_grant',
    { id, value, expiresMs, group: lineageId },
    { action: 'grant', rule: rule.name, subject, note: auditNote },
    {
      amount: toMinorUnits(rule, amount),
      spent,
      grant_id: getGrantId(computeDigest(id)),
      min_ttl_ms: requestId ? REQUEST_ID_TTL_MS : 0,
    },
  );
  return buildCommand(command, shard, [check]);
}

function buildDeleteOperation(
  store: Store,
  allowance: Allowance,
  id: string,
  note: string,
  isMove: boolean,
): Operation {
  const { rule, subject, shard, check } = allowance;
  const command = openGrantTable(store).buildTableCommand('delete_grant', {
    id,
    description: JSON.stringify({ action: 'revoke_grant', rule: rule.name, subject, note }),
    grant_id: getGrantId(id),
    should_keep_entry: Number(!isMove),
  });
  return buildCommand(command, shard, [check]);
}

/** A grant keeps its unspent amount and its expiry. Returns the number of sources deleted. */
export async function moveGrants(store: Store, moves: readonly SubjectMove<StoredGrant>[]): Promise<number> {
  const table = openGrantTable(store);
  const balances = await readBalances(
    store,
    moves.map(({ source, entry }) => [source, entry]),
  );
  const changes = await table.runChanges(
    moves.map(({ target, entry: { idDigest, value } }, index) => {
      const grant = {
        ...value,
        nonce: idDigest,
        spent: toMinorUnits(target.rule, value.amount) - balances[index]!,
      };
      return buildAddOperation(store, target, grant, MOVE_NOTE);
    }),
  );
  const storedMoves = moves.filter((_, index) => changes[index]!.previous);
  await table.runChanges(
    storedMoves.map(({ source, entry }) =>
      buildDeleteOperation(store, source, entry.idDigest, MOVE_NOTE, true),
    ),
  );
  return storedMoves.length;
}

export const grantUnits = defineHandler(async ({ rules, store }: Limiter, request: GrantRequest) => {
  const allowance = parseAllowance(rules, request);
  const amount = parseRuleUnits('amount', request.amount, allowance.rule);
  if (amount === 0) throw new InvalidRequestError('amount must be at least 1');
  const requestId = parseString('request_id', request.requestId) || undefined;
  const note = parseString('note', request.note) || undefined;
  const expiresMs = parseExpiry(request.expiresAt, store.getTimeMs());

  await registerRule(store, rules, allowance.rule);
  const grant = {
    amount,
    requestId,
    note,
    nonce: randomUUID(),
    spent: 0,
    expiresMs: expiresMs === Infinity ? 0 : expiresMs,
  };
  const [change] = await openGrantTable(store).runChanges([buildAddOperation(store, allowance, grant)]);
  // This command replies with the grant's entry, whether or not it is new.
  const { status, previous: entry } = change!;
  if (!entry) {
    throw new InvalidRequestError(
      status === 'full'
        ? `the store has its maximum of ${MAX_GRANTS} grants`
        : `the subject has its maximum of ${MAX_SUBJECT_GRANTS} grants in force under this rule`,
    );
  }
  if (entry.value.amount !== amount) {
    throw new InvalidRequestError(`request_id was used for a grant with the amount ${entry.value.amount}`);
  }
  return { grant: (await formatGrants(store, [[allowance, entry]]))[0]!, replayed: status === 'unchanged' };
});

export const revokeGrant = defineHandler(
  async ({ rules, store }: Limiter, request: AdminRequest<'RevokeGrant'>) => {
    const allowance = parseAllowance(rules, request);
    const id = parseString('id', request.id);
    if (id === '') throw new InvalidRequestError('id is required');
    const operation = buildDeleteOperation(store, allowance, id, parseString('note', request.note), false);
    const [change] = await openGrantTable(store).runChanges([operation]);
    return { revoked: change!.status === 'changed' };
  },
);

export const listGrants = defineHandler(async (limiter: Limiter, request: RulePageRequest) => {
  const { rules, store } = limiter;
  const { items, nextPageToken } = await readRulePage(
    limiter,
    openGrantTable(store),
    request,
    (rule, entry) =>
      entry.value.expiresMs > store.getTimeMs()
        ? ([buildAllowance(rules, rule, entry.value.subject), entry] as const)
        : undefined,
  );
  return { grants: await formatGrants(store, items), nextPageToken };
});
