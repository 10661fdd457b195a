-- Lets the aggregates charge calls that have a receipt or a request id. The stored records of such a call need its own
-- charges and results, which its derivation (../protocol/derivations.ts) locates among those of the aggregates.
local array_codec = require('array_codec')
local put_body = require('ttl_records').put_body

local encode_array, find = array_codec.encode_array, string.find

local derived_records = {}

-- Scratch arrays for a record's body. The unused fields of `result_fields` stay 0.
local result_fields, reservation_fields = {}, {}

-- A reservation is derived with the time context.now and the reset generation 0.
local function can_derive_reservations(context, aggregates)
  local writes, configs = context.writes, context.limit_configs
  for offset = 1, #aggregates, CHECK_SIZE do
    local value = writes[aggregates[offset + CHECK_SUBJECT_KEY]]
    if value and #value >= 2 * RECORD_HEADER_BYTES
      and find(value, configs[aggregates[offset + CHECK_CONFIG]].reset_prefix, 1, true) then
      return false
    end
  end
  return not context.is_clock_behind
end

-- Returns the derivations, or nil if none is usable. The records of a call with an override or a grant need reports.
function derived_records.read_derivations(context, aggregates)
  local header = context.header
  if not (context.limit_reports or context.override_field_count)
    and (not context.charge_positions or can_derive_reservations(context, aggregates)) then
    return array_codec.decode_array(context.args[header[1 + HEADER_DERIVATION_ARGUMENT]], 8)
  end
end

-- False if one of the TTL keys from `first_index` to `last_index` exists, so that its call may be a replay or may fail.
local function are_keys_absent(context, first_index, last_index)
  local values, corrupt_keys = context.values, context.corrupt_keys
  for key = context.subject_count + first_index, context.subject_count + last_index do
    if values[key] or corrupt_keys[key] then
      return false
    end
  end
  return true
end

local function save_idempotency_record(context, derivations, offset, result_offset)
  local results, fields, check_count = context.results, result_fields, derivations[offset + DERIVATION_CHECK_COUNT]
  local field_count = RESULT_SIZE + check_count * CHECK_RESULT_SIZE
  for i = #fields + 1, field_count do
    fields[i] = 0
  end
  fields[1 + RESULT_STATUS], fields[1 + RESULT_CHECK_COUNT] = STATUS_OK, check_count
  fields[1 + RESULT_RENEW_WITHIN_MS] = derivations[offset + DERIVATION_RENEW_WITHIN_MS]
  local check_offset = offset + DERIVATION_SIZE
  for start = RESULT_SIZE, field_count - 1, CHECK_RESULT_SIZE do
    local used, reset_after_ms
    if result_offset and results[result_offset + start + CHECK_IS_AGGREGATED] == 0 then
      used = results[result_offset + start + CHECK_USED]
      reset_after_ms = results[result_offset + start + CHECK_RESET_AFTER_MS]
    else
      local aggregate = derivations[check_offset + DERIVED_RESULT_OFFSET]
      used = results[aggregate + AGGREGATE_USED] - derivations[check_offset + DERIVED_LATER_AMOUNT]
      reset_after_ms = results[aggregate + AGGREGATE_RESET_AFTER_MS]
    end
    fields[start + (1 + CHECK_USED)], fields[start + (1 + CHECK_RESET_AFTER_MS)] = used, reset_after_ms
    check_offset = check_offset + DERIVED_SIZE
  end
  local key, payload_index = derivations[offset + DERIVATION_IDEMPOTENCY_KEY], derivations[offset + DERIVATION_PAYLOAD]
  put_body(context, key, encode_array(fields, 1, field_count), IDEMPOTENCY_TTL_MS, context.args[payload_index])
end

local function save_receipt(context, derivations, offset, result_offset)
  local results, positions, now = context.results, context.charge_positions, context.now
  local fields = result_offset and context.receipt or reservation_fields
  local field_count = derivations[offset + DERIVATION_CHECK_COUNT] * RESERVATION_SIZE
  local check_offset = offset + DERIVATION_SIZE
  for start = 1, field_count, RESERVATION_SIZE do
    if not result_offset or fields[start + RESERVATION_AMOUNT] == NOT_CHARGED then
      local aggregate = derivations[check_offset + DERIVED_RESULT_OFFSET]
      fields[start + RESERVATION_AMOUNT] = derivations[check_offset + DERIVED_AMOUNT]
      fields[start + RESERVATION_TIME] = now
      fields[start + RESERVATION_POSITION] = positions[aggregate] or now + results[aggregate + AGGREGATE_RESET_AFTER_MS]
      fields[start + RESERVATION_RESET_GENERATION] = 0
    end
    check_offset = check_offset + DERIVED_SIZE
  end
  local key, ttl_ms = derivations[offset + DERIVATION_RECEIPT_KEY], derivations[offset + DERIVATION_RECEIPT_TTL_MS]
  put_body(context, key, encode_array(fields, 1, field_count), ttl_ms)
end

-- Stores the records of the derivation at `offset`, and returns the next one's offset. If the call also has sequential
-- checks, their results are at `result_offset`, and their reservations are in context.receipt.
local function save_records(context, derivations, offset, result_offset)
  if derivations[offset + DERIVATION_RECEIPT_KEY] > 0 then
    save_receipt(context, derivations, offset, result_offset)
  end
  if derivations[offset + DERIVATION_IDEMPOTENCY_KEY] > 0 then
    save_idempotency_record(context, derivations, offset, result_offset)
  end
  return offset + DERIVATION_SIZE + derivations[offset + DERIVATION_CHECK_COUNT] * DERIVED_SIZE
end

derived_records.save_records = save_records

-- Returns the offset of each derivation whose TTL keys are absent, by operation offset.
function derived_records.index_derivations(context, derivations)
  local offsets, offset = {}, 1
  while derivations[offset] do
    local receipt_key = derivations[offset + DERIVATION_RECEIPT_KEY]
    local idempotency_key = derivations[offset + DERIVATION_IDEMPOTENCY_KEY]
    if (receipt_key == 0 or are_keys_absent(context, receipt_key, receipt_key))
      and (idempotency_key == 0 or are_keys_absent(context, idempotency_key, idempotency_key)) then
      offsets[derivations[offset + DERIVATION_OPERATION_OFFSET]] = offset
    end
    offset = offset + DERIVATION_SIZE + derivations[offset + DERIVATION_CHECK_COUNT] * DERIVED_SIZE
  end
  return offsets
end

-- For a call that has both sequential and aggregated checks. The aggregates have shown that it is allowed.
function derived_records.decide_call(context, operation_offset, result_offset, derivations, offset)
  local receipts = derivations[offset + DERIVATION_RECEIPT_KEY] > 0 and require('receipts')
  if receipts then
    receipts.start_receipt(context, derivations[offset + DERIVATION_CHECK_COUNT])
  end
  local status =
    require('operations.decide')(context, operation_offset, result_offset, receipts and receipts.record_reservation)
  context.results[result_offset + RESULT_RENEW_WITHIN_MS] = derivations[offset + DERIVATION_RENEW_WITHIN_MS]
  save_records(context, derivations, offset, result_offset)
  return status
end

-- For a batch that has only aggregated calls. Returns false, and stores nothing, if a TTL key exists.
function derived_records.save_all_records(context, derivations)
  if not are_keys_absent(context, 1, context.string_key_count - context.subject_count) then
    return false
  end
  local offset = 1
  while derivations[offset] do
    offset = save_records(context, derivations, offset)
  end
  return true
end

return derived_records
