-- The fast path of operations/settle.lua: it changes each record's bytes, and builds no record.
local change_record_bytes = require('record_bytes')
local decode_array = require('array_codec').decode_array
local get_check_offset = require('protocol').get_check_offset

-- Every check of a subject scans its whole value here, whereas the general path decodes it once.
local MAX_VALUE_BYTES = 256

local reservation, previous_values = { amount = 0, charge_time = 0, position = 0 }, {}

local function restore_values(context, offset, check_count)
  for i = check_count, 1, -1 do
    local key = context.operations[get_check_offset(offset, i) + CHECK_SUBJECT_KEY]
    if previous_values[i] then
      context.values[key], context.writes[key] = previous_values[i], previous_values[i]
    end
  end
end

-- `body` is the stored receipt of the operation at `offset`. Returns false, and changes no value, if the general path
-- must settle it. A subject whose amount is unchanged is not decoded.
local function settle_bytes(context, offset, body)
  local operations, configs, values = context.operations, context.limit_configs, context.values
  local check_count, cached_times = operations[offset + OPERATION_CHECK_COUNT], context.subject_times
  if #body ~= check_count * (RESERVATION_SIZE * 8) or next(context.corrupt_keys) then
    return false
  end
  local receipt, check_offset, field_offset = decode_array(body, 8), offset + OPERATION_SIZE, 1
  for i = 1, check_count do
    local amount, actual_amount = receipt[field_offset + RESERVATION_AMOUNT], operations[check_offset + CHECK_AMOUNT]
    local key, value = operations[check_offset + CHECK_SUBJECT_KEY], false
    if actual_amount ~= amount and actual_amount ~= UNCHANGED_AMOUNT and amount ~= NOT_CHARGED then
      local config, _, used_config = configs[operations[check_offset + CHECK_CONFIG]]
      value = values[key]
      if value and #value <= MAX_VALUE_BYTES and not cached_times[key] then
        if actual_amount < amount then
          reservation.amount, reservation.charge_time = amount, receipt[field_offset + RESERVATION_TIME]
          reservation.position = receipt[field_offset + RESERVATION_POSITION]
          _, _, used_config = change_record_bytes(context, key, value, config, amount - actual_amount, reservation)
        elseif config.fixed_layout and config.limit > 0 then
          _, _, used_config = change_record_bytes(context, key, value, config, actual_amount - amount)
        end
      end
      -- Another config has an override or a grant.
      if used_config ~= config then
        previous_values[i] = used_config and value
        restore_values(context, offset, i)
        return false
      end
      values[key] = context.writes[key]
    end
    previous_values[i], check_offset, field_offset = value, check_offset + CHECK_SIZE, field_offset + RESERVATION_SIZE
  end
  return true
end

return settle_bytes
