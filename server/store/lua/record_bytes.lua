-- The fast path of aggregate.lua and settle_bytes.lua: it replaces one record's bytes, and builds no table.
local pack, unpack_bytes, find, sub = struct.pack, struct.unpack, string.find, string.sub

-- Loaded only if a batch has a log.
local change_log_bytes

local scratch_record = { expiry = 0, time = 0, used = 0, state = 0 }

-- Splits `value` into the record with `id` (false if none) and the other records. Also returns the latest expiry of
-- the others and of all, and the state of the record with `limits_id`. Returns nil unless every record is valid,
-- unexpired and written no later than `now`.
local function extract_record(value, id, limits_id, now)
  local position, end_position, other_expiry, own_expiry = 1, #value + 1, 0, 0
  local first, last, limits_state
  while position + RECORD_HEADER_BYTES <= end_position do
    local format, stored_id, state_bytes, expiry, ttl_ms = unpack_bytes('<BI5I2I6I5', value, position)
    local next_position = position + RECORD_HEADER_BYTES + state_bytes
    if format ~= FORMAT_BYTE or ttl_ms == 0 or expiry <= now or expiry - ttl_ms > now then
      return nil
    elseif stored_id == id and not first then
      if position == 1 and next_position == end_position then
        return value, '', 0, expiry
      end
      first, last, own_expiry = position, next_position - 1, expiry
    else
      other_expiry = expiry > other_expiry and expiry or other_expiry
      if stored_id == limits_id then
        limits_state = sub(value, position + RECORD_HEADER_BYTES, next_position - 1)
      end
    end
    position = next_position
  end
  local key_expiry = own_expiry > other_expiry and own_expiry or other_expiry
  if position ~= end_position or position == 1 then
    return nil
  elseif not first then
    return false, value, other_expiry, key_expiry, limits_state
  end
  local other_records = sub(value, 1, first - 1)
  if last < #value then
    other_records = other_records .. sub(value, last + 1)
  end
  return sub(value, first, last), other_records, other_expiry, key_expiry, limits_state
end

-- Charges `amount` or, with `reservation`, refunds it. After a refund, only the config is meaningful.
-- Returns the new usage and the time until it is 0, the config that applied, and the charge position.
-- Returns nil, and changes nothing, if the general path must decide.
local function change_record_bytes(context, key, value, config, amount, reservation)
  local now, layout = context.now, config.fast_path_layout
  local bytes, other_records, other_expiry, key_expiry = value, '', 0, nil
  if not (value and layout and #value == layout.size) then
    if value then
      local limits_state
      bytes, other_records, other_expiry, key_expiry, limits_state =
        extract_record(value, config.record_id, config.limits_record_id, now)
      if limits_state then
        config = require('runtime_limits.configs').get_config(context, config, limits_state, now)
      end
    end
    if not other_records or context.corrupt_keys[key] or layout and bytes and #bytes ~= layout.size then
      return nil
    elseif reservation and (not bytes or other_expiry > 0 and find(other_records, config.reset_prefix, 1, true)) then
      return nil
    end
  end

  local used, reset_after_ms, new_expiry, charge_position
  if layout then
    local record, format, tag, get_used = scratch_record, layout.format, layout.tag, config.get_used
    if bytes then
      -- If the algorithm has no state, `state` is the next byte position, which the format does not encode.
      local stored_tag, expiry, ttl_ms, stored_used, state = unpack_bytes(format, bytes)
      if stored_tag ~= tag or expiry <= now or expiry - ttl_ms > now or state >= layout.state_upper_bound then
        return nil
      end
      record.expiry, record.time, record.used, record.state = expiry, expiry - ttl_ms, stored_used, state
      key_expiry = key_expiry or expiry
    else
      record.expiry, record.time, record.used, record.state = 0, now, 0, 0
    end
    if reservation then
      used = 0
      config.algorithm.refund_amount(record, config, now, amount, reservation)
    else
      used = (get_used and get_used(record, config, now) or record.used) + amount
      if used > config.capacity then
        return nil
      end
      reset_after_ms, charge_position = config.charge_amount(record, config, now, amount)
    end
    new_expiry = record.expiry
    bytes = pack(format, tag, new_expiry, new_expiry - now, record.used, record.state)
  elseif config.fixed_layout then
    return nil
  else
    change_log_bytes = change_log_bytes or require('log.bytes')
    bytes, used, new_expiry, charge_position = change_log_bytes(bytes, config, now, amount, reservation)
    if not bytes then
      return nil
    end
    reset_after_ms = config.window_ms
  end

  if used > config.fast_path_capacity and not reservation
    and require('alerts.markers').find_due_threshold_in_bytes(config, other_records, used) then
    return nil
  elseif other_expiry > 0 then
    bytes, new_expiry = other_records .. bytes, other_expiry > new_expiry and other_expiry or new_expiry
  end
  context.writes[key] = bytes
  if new_expiry ~= key_expiry or #bytes ~= #value then
    context.expiries[key] = new_expiry
  end
  return used, reset_after_ms, config, charge_position
end

return change_record_bytes
