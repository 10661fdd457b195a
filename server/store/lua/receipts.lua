-- A stored receipt has one reservation per check of its call (docs/format.md).
-- context.receipt holds the fields of the current receipt, with the shortest and longest lease among them.
local allowance = require('allowance')
local array_codec = require('array_codec')
local subjects = require('subjects')
local ttl_records = require('ttl_records')

local get_record, get_reset_generation = subjects.get_record, subjects.get_reset_generation

-- After the reservations, for each check charged to grants: its index, their amount and their latest expiry.
local SPENT_AMOUNT_BYTES = 24

local receipts = {}

-- The time span of the receipts that share one entry of a receipt counter.
local function get_entry_span_ms(config)
  return config.window_ms / (RECEIPT_COUNTER_ENTRIES_PER_TTL + 1)
end

-- All new receipts share one table, because growing a table is slow.
local new_receipt = {}

function receipts.start_receipt(context, check_count)
  local receipt = new_receipt
  for i = 1, check_count * RESERVATION_SIZE do
    receipt[i] = NOT_CHARGED
  end
  context.receipt, receipt.min_lease_ms, receipt.max_lease_ms, receipt.ttl_ms = receipt, false, false, false
  receipt.grant_bytes = false
end

function receipts.record_reservation(context, check_index, record, time, amount, position)
  local receipt, offset, config = context.receipt, (check_index - 1) * RESERVATION_SIZE + 1, record.config
  receipt[offset + RESERVATION_AMOUNT], receipt[offset + RESERVATION_TIME] = amount, time
  receipt[offset + RESERVATION_POSITION] = position or 0
  receipt[offset + RESERVATION_RESET_GENERATION] = record.next == record and 0 or get_reset_generation(record)
  if config.spent then
    local bytes = struct.pack('<ddd', check_index, config.spent.amount, config.spent.expiry)
    receipt.grant_bytes = (receipt.grant_bytes or '') .. bytes
  end
  if config.record_id == RECEIPT_COUNTER_RECORD_ID then
    receipt.ttl_ms = config.window_ms - get_entry_span_ms(config)
  elseif config.algorithm.has_leases and amount > 0 then
    local lease_ms, min_ms, max_ms = config.window_ms, receipt.min_lease_ms, receipt.max_lease_ms
    receipt.min_lease_ms = min_ms and min_ms < lease_ms and min_ms or lease_ms
    receipt.max_lease_ms = max_ms and max_ms > lease_ms and max_ms or lease_ms
  end
end

function receipts.clear_reservation(context, check_index)
  context.receipt[(check_index - 1) * RESERVATION_SIZE + 1 + RESERVATION_AMOUNT] = NOT_CHARGED
end

-- Charges `amount` to a concurrency record, and records the reservation.
function receipts.charge_lease(context, check_index, record, time, amount)
  -- An entry stays until all older ones are gone, so the receipt counter would grow with every settled receipt
  -- unless receipts shared entries.
  local position = record.id == RECEIPT_COUNTER_RECORD_ID
    and require('log.entries').add_to_newest_entry(record.state, time, amount, get_entry_span_ms(record.config))
  if position then
    record.used, record.expiry = record.used + amount, time + record.config.window_ms
    subjects.mark_dirty(record, time)
  else
    position = select(3, allowance.charge_amount(context, record, time, record.used, amount))
  end
  receipts.record_reservation(context, check_index, record, time, amount, position)
end

-- Stores context.receipt for the operation at `offset`. Returns the time within which to renew it.
function receipts.save_receipt(context, offset, reservation_count)
  local receipt, operations = context.receipt, context.operations
  local ttl_ms = math.max(receipt.ttl_ms or RECEIPT_TTL_MS, receipt.max_lease_ms or 0)
  local body = array_codec.encode_array(receipt, 1, reservation_count * RESERVATION_SIZE)
  body = receipt.grant_bytes and body .. receipt.grant_bytes or body
  ttl_records.put_body(context, operations[offset + OPERATION_RECEIPT_KEY], body, ttl_ms)
  return receipt.min_lease_ms or ttl_ms
end

-- False if the record has expired, or has been reset since the charge.
local function is_refundable(record, time, reset_generation)
  local current_generation = record.next == record and 0 or get_reset_generation(record)
  return record.expiry > time and (current_generation == 0 or current_generation == reset_generation)
end

local function create_reservation()
  return {
    check_index = 0, record = false, time = 0, amount = 0, actual_amount = 0, charge_time = 0, position = 0,
    is_refundable = false,
  }
end

-- Loads the receipt of the operation at `offset`. Returns a status and, if it is STATUS_OK, the reservations and
-- their count. The checks come from the client, and are trusted only because their digest names a stored receipt.
function receipts.load_reservations(context, offset)
  local operations = context.operations
  local index, check_count = operations[offset + OPERATION_RECEIPT_KEY], operations[offset + OPERATION_CHECK_COUNT]
  if not ttl_records.is_readable(context, index) then
    return STATUS_UNREADABLE
  end
  local body = ttl_records.get_body(context, index)
  local reservation_bytes = check_count * RESERVATION_SIZE * 8
  if not body or #body < reservation_bytes or (#body - reservation_bytes) % SPENT_AMOUNT_BYTES ~= 0 then
    return STATUS_REFUSED
  end
  -- The reservation tables are reused by later operations, because allocating them is slow.
  local receipt, reservations, count = array_codec.decode_array(body, 8), context.reservations or {}, 0
  context.receipt, context.reservations = receipt, reservations
  if #body > reservation_bytes then
    receipt.grant_bytes = body:sub(reservation_bytes + 1)
    receipt.spent_amounts = require('runtime_limits.grants').decode_spent_amounts(receipt, reservation_bytes / 8 + 1)
  end
  local check_offset, field_offset = offset + OPERATION_SIZE, 1
  for i = 1, check_count do
    local amount = receipt[field_offset + RESERVATION_AMOUNT]
    if amount ~= NOT_CHARGED then
      local record, time, config = get_record(context, check_offset)
      if record then
        count = count + 1
        local reservation = reservations[count] or create_reservation()
        reservations[count] = reservation
        reservation.check_index, reservation.record, reservation.time = i, record, time
        reservation.amount, reservation.actual_amount = amount, operations[check_offset + CHECK_AMOUNT]
        reservation.charge_time = receipt[field_offset + RESERVATION_TIME]
        reservation.position = receipt[field_offset + RESERVATION_POSITION]
        reservation.is_refundable = is_refundable(record, time, receipt[field_offset + RESERVATION_RESET_GENERATION])
      elseif not config.is_shadow then
        return STATUS_UNREADABLE
      end
    end
    check_offset, field_offset = check_offset + CHECK_SIZE, field_offset + RESERVATION_SIZE
  end
  return STATUS_OK, reservations, count
end

return receipts
