-- The fast path of aggregate.lua for a value with several records, none of which has state: fixed windows and markers.
-- It decodes and encodes the whole value with one call each, and a charge changes only a count.
local pack, unpack_bytes = struct.pack, struct.unpack

-- tag, expiry, TTL at the time of writing, used
local RECORD_FORMAT, FIELD_COUNT = 'I8I6I5I6', 4
local MAX_RECORD_COUNT = 128
-- A higher tag has a state size.
local STATELESS_TAG_BOUND = 2 ^ 48

local formats_by_size = {}

local function build_format(size)
  local count = size / RECORD_HEADER_BYTES
  formats_by_size[size] = count <= MAX_RECORD_COUNT and '<' .. string.rep(RECORD_FORMAT, count) or nil
  return formats_by_size[size]
end

local function find_record(fields, tag)
  for position = 1, #fields - 1, FIELD_COUNT do
    if fields[position] == tag then
      return position
    end
  end
end

local function are_records_current(fields, field_count, now)
  for position = 1, field_count, FIELD_COUNT do
    local tag, expiry = fields[position], fields[position + 1]
    if tag % 256 ~= FORMAT_BYTE or tag < 0 or tag >= STATELESS_TAG_BOUND
      or expiry <= now or expiry - fields[position + 2] > now then
      return false
    end
  end
  return true
end

-- True if each threshold that `used` reaches has its marker: see alerts/markers.lua.
local function has_all_markers(fields, alert, used)
  for i = 1, #alert do
    local threshold = alert[i]
    if used < threshold.level then
      break
    end
    local position = find_record(fields, threshold.marker_tag)
    if not position or fields[position + 3] == 0 then
      return false
    end
  end
  return true
end

-- The length of `value` must be a multiple of RECORD_HEADER_BYTES. Charges all aggregates of the key at `offset`, and
-- returns the offsets after them and their results. Returns nil, and writes nothing, if another path must decide.
local function charge_window_bytes(context, value, aggregates, offset, result_offset)
  local format = formats_by_size[#value] or build_format(#value)
  if not format then
    return nil
  end
  local now, configs, results = context.now, context.limit_configs, context.results
  local fields, key = { unpack_bytes(format, value) }, aggregates[offset + CHECK_SUBJECT_KEY]
  -- The last value of struct.unpack is the next byte position.
  local field_count, first_offset = #fields - 1, offset
  -- Aggregates usually have the order in which their records were stored.
  local position = 1
  repeat
    local config = configs[aggregates[offset + CHECK_CONFIG]]
    if fields[position] ~= config.window_tag then
      position = find_record(fields, config.window_tag)
      if not position then
        return nil
      end
    end
    local used, reset_after_ms = fields[position + 3] + aggregates[offset + CHECK_AMOUNT], fields[position + 1] - now
    if reset_after_ms <= 0 or reset_after_ms > fields[position + 2] or used > config.fast_path_capacity
      and (used > config.capacity or not has_all_markers(fields, config.alert, used)) then
      return nil
    end
    fields[position + 2], fields[position + 3] = reset_after_ms, used
    results[result_offset + AGGREGATE_USED], results[result_offset + AGGREGATE_RESET_AFTER_MS] = used, reset_after_ms
    position, offset, result_offset = position + FIELD_COUNT, offset + CHECK_SIZE, result_offset + AGGREGATE_RESULT_SIZE
  until aggregates[offset + CHECK_SUBJECT_KEY] ~= key
  local has_other_records = (offset - first_offset) / CHECK_SIZE < field_count / FIELD_COUNT
  if has_other_records and not are_records_current(fields, field_count, now) then
    return nil
  end
  context.writes[key] = pack(format, unpack(fields, 1, field_count))
  return offset, result_offset
end

return charge_window_bytes
