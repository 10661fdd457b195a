-- record.state is the log (log/entries.lua), and record.used is the sum of its unexpired entries.
local entries = require('log.entries')

local UNBOUNDED = math.huge

local sliding_log = {}

-- Returns the log without its expired entries, or nil if it is corrupt. record.state is bytes, or false if new.
function sliding_log.decode_state(context, record, config, time, key, pages_key)
  local log = entries.decode_log(context, record.state, config.window_ms, key, pages_key)
  if log then
    if context.missing_pages[pages_key] and log.first_index < log.tail_index then
      entries.drop_entries_before(log, log.tail_index)
      record.used = select(2, entries.seek_entry(log, record.time, UNBOUNDED, UNBOUNDED))
    end
    local first_index, expired_sum = entries.seek_entry(log, record.time, time - config.window_ms, UNBOUNDED)
    if first_index > log.first_index then
      entries.drop_entries_before(log, first_index)
      record.used = record.used - expired_sum
    end
    return record.used >= 0 and log or nil
  end
end

sliding_log.encode_state = entries.encode_log

-- The sum of the stored entries that are no later than `max_time`.
function sliding_log.get_used_until(record, max_time)
  return (select(2, entries.seek_entry(record.state, record.time, max_time, UNBOUNDED)))
end

function sliding_log.get_delay(record, config, time, max_used)
  local log = record.state
  local entry_time = max_used == 0 and entries.get_newest_time(log, time)
    or select(3, entries.seek_entry(log, time, UNBOUNDED, record.used - max_used))
  return (entry_time or time) + config.window_ms - time
end

-- The charge position is the entry's index.
function sliding_log.charge_amount(record, config, time, amount)
  record.used, record.expiry = record.used + amount, time + config.window_ms
  return config.window_ms, entries.add_amount(record.state, amount)
end

-- An undo without a receipt has no position. Entries of the same time are interchangeable, so it reduces any of them,
-- and a later refund may find its own entry reduced.
function sliding_log.refund_amount(record, config, time, amount, reservation)
  local log, charge_time = record.state, reservation.charge_time
  if charge_time + config.window_ms <= time then
    return
  end
  local reduction = reservation.position and entries.reduce_entry(log, time, reservation.position, amount) or 0
  repeat
    record.used, amount = record.used - reduction, amount - reduction
    if amount == 0 then
      return
    end
    local index, _, entry_time = entries.seek_entry(log, time, charge_time - 1, UNBOUNDED)
    reduction = (entry_time or time) == charge_time and entries.reduce_entry(log, time, index, amount) or 0
  until reduction == 0
end

-- Subtracts from the oldest entries, so that a credit frees no more capacity later than it does now.
function sliding_log.credit_amount(record, _, time, amount)
  local log = record.state
  local index, skipped_sum = entries.seek_entry(log, time, UNBOUNDED, amount)
  entries.drop_entries_before(log, index)
  record.used = record.used - skipped_sum - entries.reduce_entry(log, time, index, amount - skipped_sum)
end

function sliding_log.locate_charge(config, reset_time)
  return reset_time - config.window_ms
end

return sliding_log
