-- Decodes a request's limit configs. Most batches repeat those of an earlier one, so a loaded program caches them,
-- and no other module may modify one.
local array_codec = require('array_codec')

local algorithm_names, charge_modes, alignments = ALGORITHM_NAMES, CHARGE_MODES, ALIGNMENTS
local STATE_FORMATS = { [0] = '', [5] = '<I5', [6] = '<I6' }
-- A config takes about 1 KB of the Lua heap.
local MAX_CACHED_CONFIGS = 256

local limit_configs = {}

local config_lists_by_bytes, cached_config_count = {}, 0

-- A limit of 0 is never charged, and has no refill rate to divide by.
local function get_zero_usage()
  return 0
end

-- The first three fields of a fixed-size record are constant, so they are read as one 8-byte tag.
local function compute_tag(record_id, state_bytes)
  return FORMAT_BYTE + record_id * 256 + state_bytes * 256 ^ 6
end

function limit_configs.get_reset_record_id(record_id)
  return record_id - record_id % RECORD_ID_MULTIPLIER
end

local function build_fixed_layout(record_id, algorithm, window_ms)
  local state_bytes = algorithm.state_bytes
  return {
    format = '<I8I6I5I6' .. STATE_FORMATS[state_bytes],
    -- The same record after a limits record without grants.
    override_format = '<I8I6I5I7I6I6I6I8I6I5I6' .. STATE_FORMATS[state_bytes],
    state_format = STATE_FORMATS[state_bytes],
    tag = compute_tag(record_id, state_bytes),
    size = RECORD_HEADER_BYTES + state_bytes,
    state_upper_bound = algorithm.is_state_fraction and window_ms or math.huge,
  }
end

local function decode_limit_config(fields, offset)
  local record_id, window_ms = fields[offset + CONFIG_RECORD_ID], fields[offset + CONFIG_WINDOW_MS]
  local capacity, charge_mode = fields[offset + CONFIG_CAPACITY], charge_modes[fields[offset + CONFIG_CHARGE_MODE]]
  local alignment, boundaries_offset = alignments[fields[offset + CONFIG_ALIGNMENT]], offset + CONFIG_SIZE
  local algorithm = require('algorithms.' .. algorithm_names[record_id % RECORD_ID_MULTIPLIER])
  local layout = algorithm.state_bytes and build_fixed_layout(record_id, algorithm, window_ms)
  local limits_record_id = fields[offset + CONFIG_LINEAGE_ID] * RECORD_ID_MULTIPLIER + LIMITS_RECORD_NUMBER
  local boundaries = alignment == 'calendar'
    and { unpack(fields, boundaries_offset, boundaries_offset + BOUNDARY_COUNT - 1) }
  return {
    record_id = record_id,
    limits_record_id = limits_record_id,
    override_tag = compute_tag(limits_record_id, OVERRIDE_STATE_BYTES),
    -- The first bytes of the rule's reset record.
    reset_prefix = struct.pack('<BI5', FORMAT_BYTE, limit_configs.get_reset_record_id(record_id)),
    algorithm = algorithm,
    charge_amount = algorithm.charge_amount,
    get_used = capacity == 0 and get_zero_usage or algorithm.get_used or false,
    -- Nil for a log.
    fixed_layout = layout,
    -- False while the calendar boundaries do not cover context.now.
    fast_path_layout = layout,
    -- As fast_path_layout, but only the tag of a record without state.
    window_tag = algorithm.state_bytes == 0 and layout.tag,
    limit = fields[offset + CONFIG_LIMIT],
    capacity = capacity,
    -- The highest usage that needs no test for a threshold event.
    fast_path_capacity = capacity,
    alert = false,
    window_ms = window_ms,
    is_shadow = fields[offset + CONFIG_IS_SHADOW] == 1,
    is_postpaid = charge_mode ~= 'prepaid',
    reports_amount = charge_mode == 'reported',
    is_reported = charge_mode == 'reported' and capacity > 0,
    is_storage = charge_mode == 'storage',
    starts_at_first_call = alignment == 'first_call',
    boundaries = boundaries,
  }
end

-- False if the replica that computed the calendar boundaries has a clock that is days from `time`.
function limit_configs.covers_time(boundaries, time)
  return time >= boundaries[1] and time < boundaries[BOUNDARY_COUNT]
end

local function decode_config_list(bytes)
  local fields, configs, offset = array_codec.decode_array(bytes, 8), { has_calendar = false }, 1
  while fields[offset] do
    local config, alert_field_count = decode_limit_config(fields, offset), fields[offset + CONFIG_ALERT_FIELD_COUNT]
    configs[#configs + 1], configs.has_calendar = config, configs.has_calendar or config.boundaries ~= false
    offset = offset + CONFIG_SIZE + (config.boundaries and BOUNDARY_COUNT or 0)
    if alert_field_count > 0 then
      require('alerts.settings').decode_alert(config, fields, offset, alert_field_count)
      offset = offset + alert_field_count
    end
  end
  cached_config_count = cached_config_count + #configs
  config_lists_by_bytes[bytes] = configs
  if cached_config_count > MAX_CACHED_CONFIGS then
    config_lists_by_bytes, cached_config_count = {}, 0
  end
  return configs
end

function limit_configs.get_config_list(bytes, now)
  local configs = config_lists_by_bytes[bytes] or decode_config_list(bytes)
  for i = 1, configs.has_calendar and #configs or 0 do
    local config = configs[i]
    if config.boundaries then
      config.fast_path_layout = limit_configs.covers_time(config.boundaries, now) and config.fixed_layout
      config.window_tag = config.fast_path_layout and config.fixed_layout.tag
    end
  end
  return configs
end

return limit_configs
