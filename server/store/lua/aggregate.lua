-- The aggregated evaluator. If a subject has capacity for the sum of a batch's amounts, the order of the calls
-- cannot affect a decision, so each rule is charged once. sequential.lua evaluates the other subjects.
local protocol = require('protocol')

local pack, unpack_bytes = struct.pack, struct.unpack

-- Loaded only if a batch needs them.
local record_codec, allowance, change_record_bytes, charge_override_bytes, charge_window_bytes

-- Charges the only aggregate of a key. Returns its usage and reset delay, or nil if charge_key must decide.
local function charge_single_aggregate(context, key, value, config, amount, result_offset)
  local layout, used, reset_after_ms = config.fast_path_layout
  if value and layout and #value == layout.size + OVERRIDE_RECORD_BYTES and not context.corrupt_keys[key] then
    charge_override_bytes = charge_override_bytes or require('runtime_limits.override_bytes')
    used, reset_after_ms = charge_override_bytes(context, key, value, config, amount, result_offset)
  end
  if not used then
    change_record_bytes = change_record_bytes or require('record_bytes')
    local position
    used, reset_after_ms, config, position = change_record_bytes(context, key, value, config, amount)
    if used and context.charge_positions then
      context.charge_positions[result_offset] = position or 0
    end
    if used and config.base then
      require('runtime_limits.configs').report_config(context, config, result_offset)
    end
  end
  return used, reset_after_ms
end

-- Charges consecutive keys that a fast path can decide. Returns the offsets of the first aggregate that needs
-- charge_key (nil at the end) and its result.
local function charge_keys_as_bytes(context, aggregates, offset, result_offset)
  local now, configs = context.now, context.limit_configs
  local values, writes, results = context.values, context.writes, context.results
  local key = aggregates[offset + CHECK_SUBJECT_KEY]
  while key do
    local config, value = configs[aggregates[offset + CHECK_CONFIG]], values[key]
    local amount, next_key = aggregates[offset + CHECK_AMOUNT], aggregates[offset + (CHECK_SIZE + CHECK_SUBJECT_KEY)]
    local window_tag, used, reset_after_ms, end_offset, results_end = config.window_tag
    if value and window_tag then
      -- A record without state is a fixed window, in which a charge changes only the count.
      if #value == RECORD_HEADER_BYTES and next_key ~= key then
        local tag, expiry, ttl_ms, stored_used = unpack_bytes('<I8I6I5I6', value)
        if tag == window_tag and expiry > now and expiry - ttl_ms <= now
          and stored_used + amount <= config.fast_path_capacity then
          used, reset_after_ms = stored_used + amount, expiry - now
          writes[key] = pack('<I8I6I5I6', tag, expiry, reset_after_ms, used)
        end
      elseif #value % RECORD_HEADER_BYTES == 0 and not context.corrupt_keys[key] then
        charge_window_bytes = charge_window_bytes or require('window_bytes')
        end_offset, results_end = charge_window_bytes(context, value, aggregates, offset, result_offset)
      end
    end
    if end_offset then
      key, offset, result_offset = aggregates[end_offset + CHECK_SUBJECT_KEY], end_offset, results_end
    else
      if not used and next_key ~= key then
        used, reset_after_ms = charge_single_aggregate(context, key, value, config, amount, result_offset)
      end
      if not used then
        return offset, result_offset
      end
      results[result_offset + AGGREGATE_USED], results[result_offset + AGGREGATE_RESET_AFTER_MS] = used, reset_after_ms
      key, offset, result_offset = next_key, offset + CHECK_SIZE, result_offset + AGGREGATE_RESULT_SIZE
    end
  end
  return nil, result_offset
end

-- Charges all aggregates of the key at `offset`, or none. Returns the offsets after them and their results.
local function charge_key(context, aggregates, offset, result_offset, over_limit_keys)
  if not record_codec then
    record_codec, allowance = require('record_codec'), require('allowance')
  end
  local key, results = aggregates[offset + CHECK_SUBJECT_KEY], context.results
  local records, time, key_expiry = record_codec.read_records(context, key)
  local has_capacity = time ~= nil
  if has_capacity and time > context.now then
    context.is_clock_behind = true
  end
  repeat
    local config, amount = context.limit_configs[aggregates[offset + CHECK_CONFIG]], aggregates[offset + CHECK_AMOUNT]
    local pages_key, reset_after_ms = aggregates[offset + CHECK_PAGES_KEY], 0
    records = has_capacity and record_codec.load_record(context, records, config, time, key, pages_key)
    local used = records and allowance.get_used(records, time) or 0
    has_capacity = records and used + amount <= records.config.capacity
    if has_capacity and used + amount > records.config.fast_path_capacity then
      has_capacity = not require('alerts.markers').find_due_threshold(records, time, used + amount)
    end
    if has_capacity then
      local position
      used, reset_after_ms, position = allowance.charge_amount(context, records, time, used, amount)
      if context.charge_positions then
        context.charge_positions[result_offset] = position or 0
      end
      if records.config ~= config then
        require('runtime_limits.configs').report_config(context, records.config, result_offset)
      end
    end
    results[result_offset + AGGREGATE_USED] = used
    results[result_offset + AGGREGATE_RESET_AFTER_MS] = reset_after_ms
    offset, result_offset = offset + CHECK_SIZE, result_offset + AGGREGATE_RESULT_SIZE
  until aggregates[offset + CHECK_SUBJECT_KEY] ~= key
  if has_capacity then
    record_codec.write_records(context, key, records, time, key_expiry)
  else
    over_limit_keys[key] = true
  end
  return offset, result_offset
end

-- Returns the set of keys that may refuse a call or have a threshold event, and the aggregates.
local function charge_aggregates(context)
  local aggregates, over_limit_keys = protocol.decode_aggregates(context), {}
  local offset, result_offset = 1, context.result_count + 1
  if context.header[1 + HEADER_DERIVES_RECEIPTS] == 1 then
    -- By result offset. The fast paths for fixed windows omit theirs, which is the reset time.
    context.charge_positions = {}
  end
  while offset do
    offset, result_offset = charge_keys_as_bytes(context, aggregates, offset, result_offset)
    if offset then
      offset, result_offset = charge_key(context, aggregates, offset, result_offset, over_limit_keys)
    end
  end
  context.result_count = result_offset - 1
  return over_limit_keys, aggregates
end

return charge_aggregates
