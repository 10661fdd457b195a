// The protocol between TypeScript and Lua. script-builder.ts substitutes each constant into the Lua source.
// A request and a reply are arrays of numeric fields. A `_SIZE` counts fields; a field name is a 0-based offset.
import { ALGORITHMS } from '../../rules/types';

// ARGV[1]: this header, then the subjects that must be evaluated sequentially.
export const HEADER_SUBJECT_COUNT = 0;
export const HEADER_TTL_KEY_COUNT = 1;
export const HEADER_AGGREGATION = 2;
export const HEADER_OPERATION_FIELD_BYTES = 3;
export const HEADER_AGGREGATE_FIELD_BYTES = 4;
/** The script does not run the batch after this time. 0 if it never expires. */
export const HEADER_EXPIRY_MS = 5;
export const HEADER_CHECKS_MEMORY = 6;
/** The index in ARGV of the derivations, or 0. */
export const HEADER_DERIVATION_ARGUMENT = 7;
export const HEADER_DERIVES_RECEIPTS = 8;
export const HEADER_SIZE = 9;

export const AGGREGATION_NONE = 0;
export const AGGREGATION_PARTIAL = 1;
/** If every aggregate is within its limit, no operation needs sequential evaluation. */
export const AGGREGATION_COMPLETE = 2;

// ARGV[4]: the limit configs. Each has these fields, then a calendar window's boundaries, then its alert fields.
export const CONFIG_RECORD_ID = 0;
export const CONFIG_LIMIT = 1;
export const CONFIG_CAPACITY = 2;
export const CONFIG_WINDOW_MS = 3;
export const CONFIG_IS_SHADOW = 4;
export const CONFIG_CHARGE_MODE = 5;
export const CONFIG_ALIGNMENT = 6;
export const CONFIG_LINEAGE_ID = 7;
export const CONFIG_ALERT_FIELD_COUNT = 8;
export const CONFIG_SIZE = 9;
export const BOUNDARY_COUNT = 4;

// ARGV[2]: the operations. Each is this header, then its checks. A key index is 0 if there is no key.
export const OPERATION_CODE = 0;
export const OPERATION_CHECK_COUNT = 1;
export const OPERATION_RECEIPT_KEY = 2;
export const OPERATION_IS_RECEIPT_OPTIONAL = 3;
export const OPERATION_IDEMPOTENCY_KEY = 4;
/** The index in ARGV of the operation's payload, or 0. */
export const OPERATION_PAYLOAD_ARGUMENT = 5;
export const OPERATION_SIZE = 6;
// The arguments of operations that have no receipt: advance, swap_history, read_subject, import_usage and export_usage.
export const OPERATION_ELAPSED_MS = OPERATION_RECEIPT_KEY;
export const OPERATION_TTL_MS = OPERATION_RECEIPT_KEY;
export const OPERATION_SUBJECT_KEY = OPERATION_RECEIPT_KEY;
export const OPERATION_VERSION_INDEX = OPERATION_RECEIPT_KEY;
// The keys of a command, as indexes among the pages keys.
export const OPERATION_TABLE_KEY = OPERATION_RECEIPT_KEY;
export const OPERATION_AUDIT_KEY = OPERATION_IDEMPOTENCY_KEY;

// A check. ARGV[3] is the aggregates: one check per rule and subject, sorted by subject.
export const CHECK_CONFIG = 0;
export const CHECK_SUBJECT_KEY = 1;
export const CHECK_AMOUNT = 2;
export const CHECK_PAGES_KEY = 3;
export const CHECK_SIZE = 4;

// A derivation: this header, then the `DERIVED_` fields of each check. Its offsets are 1-based.
export const DERIVATION_OPERATION_OFFSET = 0;
export const DERIVATION_CHECK_COUNT = 1;
export const DERIVATION_IDEMPOTENCY_KEY = 2;
export const DERIVATION_PAYLOAD = 3;
export const DERIVATION_RECEIPT_KEY = 4;
export const DERIVATION_RECEIPT_TTL_MS = 5;
export const DERIVATION_RENEW_WITHIN_MS = 6;
export const DERIVATION_SIZE = 7;

/** The offset in the reply of the aggregate's result. */
export const DERIVED_RESULT_OFFSET = 0;
export const DERIVED_AMOUNT = 1;
/** The part of the aggregate's amount that belongs to later checks. */
export const DERIVED_LATER_AMOUNT = 2;
export const DERIVED_SIZE = 3;

/** The payloads follow these arguments. Several operations can share one. */
export const FIXED_ARGUMENT_COUNT = 4;

// The payload of `undo`: these fields, one reset delay per check, then the charges to grants, as in a receipt.
export const UNDO_TIME_MS = 0;
export const UNDO_RECORD_ACTION = 1;
export const UNDO_SIZE = 2;

// The reply: this header, the aggregate results, the operation results, the reports, then the replayed bytes.
export const REPLY_TIME_MS = 0;
export const REPLY_FIELD_COUNT = 1;
export const REPLY_STATUS = 2;
export const REPLY_REPORT_COUNT = 3;
export const REPLY_OVERRIDE_FIELD_COUNT = 4;
export const REPLY_SIZE = 5;

// The short report of an aggregate's override without grants. These follow the results, and precede the other reports.
export const OVERRIDE_POSITION = 0;
export const OVERRIDE_LIMIT = 1;
export const OVERRIDE_CAPACITY = 2;
export const OVERRIDE_MS = 3;
export const OVERRIDE_SIZE = 4;

// A report of the override and grants that applied to a result: see RuntimeLimit in ../types.ts.
/** The result's offset in the reply. In an idempotency record: UNKNOWN_USAGE minus the check's 1-based index. */
export const REPORT_POSITION = 0;
export const REPORT_LIMIT = 1;
export const REPORT_CAPACITY = 2;
export const REPORT_GRANTED = 3;
export const REPORT_BALANCE = 4;
export const REPORT_SPENT_AMOUNT = 5;
export const REPORT_SPENT_EXPIRY = 6;
export const REPORT_OVERRIDE_MS = 7;
export const REPORT_SIZE = 8;

export const BATCH_COMPLETED = 0;
/** The reply has only its header. */
export const BATCH_EXPIRED = 1;
/** Operations that needed more memory have STATUS_UNREADABLE. */
export const BATCH_MEMORY_LOW = 2;

export const AGGREGATE_USED = 0;
export const AGGREGATE_RESET_AFTER_MS = 1;
export const AGGREGATE_RESULT_SIZE = 2;

// An operation result: this header, then its check results. Idempotency records store both (docs/format.md).
export const RESULT_STATUS = 0;
export const RESULT_CHECK_COUNT = 1;
export const RESULT_RENEW_WITHIN_MS = 2;
export const RESULT_REPLAY_BYTES = 3;
export const RESULT_SIZE = 4;
/** In an idempotency record: the number of its replays that have not been undone. */
export const RESULT_REPLAY_COUNT = RESULT_REPLAY_BYTES;

export const CHECK_USED = 0;
export const CHECK_RETRY_AFTER_MS = 1;
export const CHECK_RESET_AFTER_MS = 2;
export const CHECK_IS_AGGREGATED = 3;
export const CHECK_RESULT_SIZE = 4;
export const UNKNOWN_USAGE = -1;
/** The retry delay of a call that is refused because the store is unavailable. */
export const UNAVAILABLE_RETRY_MS = 1000;

export const STATUS_REFUSED = 0;
export const STATUS_OK = 1;
export const STATUS_REPLAYED = 2;
export const STATUS_UNREADABLE = 3;
/** The aggregates allowed the call. Its result has no other field. */
export const STATUS_AGGREGATED = 4;

// Enumerations. The wire value of a name is its 1-based index.
export const OPERATION_NAMES = [
  'decide',
  'decide_with_metadata',
  'dry_run',
  'settle',
  'renew',
  'credit',
  'reset',
  'undo',
  'swap_history',
  'read_subject',
  'import_usage',
  'export_usage',
  'advance',
  'command',
  'restore_request',
  'hold_slots',
] as const;
export const CHARGE_MODES = ['prepaid', 'postpaid', 'reported', 'storage'] as const;
export const UNDO_RECORD_ACTIONS = ['delete', 'refuse', 'drop_receipt'] as const;
export const ALIGNMENTS = ['clock', 'first_call', 'calendar'] as const;
/** The wire value is the algorithm number in each record id. */
export const ALGORITHM_NAMES = ALGORITHMS;

export { UNCHANGED_AMOUNT } from '../types';

// The stored format: see docs/format.md.
/** The first byte of every stored value. No UTF-8 string starts with it. */
export const FORMAT_BYTE = 0xc1;
export const RECORD_HEADER_BYTES = 25;
/** A record id is the rule id times this, plus the algorithm number. */
export const RECORD_ID_MULTIPLIER = 8;
/** In place of the algorithm number. */
export const SNAPSHOT_RECORD_NUMBER = 6;
export const LIMITS_RECORD_NUMBER = 7;
export const LIMITS_EXTENDED_NUMBER = 1;
/** The state of a limits record without grants, and that whole record. */
export const OVERRIDE_STATE_BYTES = 19;
export const OVERRIDE_RECORD_BYTES = 44;
/** The grants in force of one subject under one rule. Every call of the subject reads them. */
export const MAX_SUBJECT_GRANTS = 100;
export const CHECKSUM_LENGTH = 8;
/** The largest value of a record's 6-byte `used` field. */
export const MAX_USED = 2 ** 48 - 1;
export const PAGE_ITEM_COUNT = 32;
/** A log with fewer entries never needs its pages key. */
export const LOG_SPILL_THRESHOLD = 64;
/** A longer lease extends it, and a receipt counter can shorten it. */
export const RECEIPT_TTL_MS = 60 * 60 * 1000;
export const IDEMPOTENCY_TTL_MS = 60 * 1000;

// The concurrency record that counts a caller's receipts.
export const RECEIPT_COUNTER_RULE_ID = 1;
export const RECEIPT_COUNTER_RECORD_ID =
  RECEIPT_COUNTER_RULE_ID * RECORD_ID_MULTIPLIER + ALGORITHMS.indexOf('concurrency') + 1;
/**
 * The receipts of this fraction of a TTL share one entry, which expires after the last of them. The record's
 * window is therefore one entry longer than the TTL, and the script derives a receipt's TTL from it.
 */
export const RECEIPT_COUNTER_ENTRIES_PER_TTL = 60;

/** The expiry time of a table entry or an override that has none. */
export const NO_EXPIRY = 2 ** 48 - 1;
/** The largest value of a record's 5-byte TTL: 34 years. */
export const MAX_TTL_MS = 2 ** 40 - 1;
export const MAX_AUDIT_EVENTS = 100_000;
/** A command that reads a page stops at either bound, so that it takes Redis about 1 ms. */
export const MAX_PAGE_READS = 256;
export const MAX_PAGE_BYTES = 128 * 1024;

// The outbox of threshold events.
export const MAX_ALERT_EVENTS = 100_000;
export const ALERT_RETENTION_MS = 7 * 24 * 60 * 60 * 1000;
export const ALERT_LEASE_MS = 20_000;
export const ALERT_PENDING = 0;
export const ALERT_DELIVERED = 1;
export const ALERT_EXPIRED = 2;
// 1-based indexes in the outbox's header.
export const OUTBOX_EVENT_COUNT = 1;
export const OUTBOX_LOGGED_COUNT = 2;
export const OUTBOX_STARTED_COUNT = 3;
export const OUTBOX_PENDING_COUNT = 4;
export const OUTBOX_DROPPED_COUNT = 5;
export const OUTBOX_FIRST_QUEUE = 6;
export const OUTBOX_QUEUE_COUNT = 10;

// A reservation in a stored receipt.
export const RESERVATION_AMOUNT = 0;
export const RESERVATION_TIME = 1;
export const RESERVATION_POSITION = 2;
export const RESERVATION_RESET_GENERATION = 3;
export const RESERVATION_SIZE = 4;
/** In place of the amount. */
export const NOT_CHARGED = -1;

/** Lua's stack holds 8,000 values. */
export const MAX_UNPACK_COUNT = 7000;
