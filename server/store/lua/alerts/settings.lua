-- Decodes the alert fields of a limit config. ../../protocol/alert-fields.ts encodes them.
local settings = {}

-- A marker's rule id is its rule's, plus this for each percent. It is odd, so each threshold has its own id.
local MARKER_ID_STEP, RULE_ID_COUNT = 1000000007, 2 ^ 37

-- The lowest usage that is at least `percent` of `limit`.
function settings.compute_level(percent, limit)
  return math.ceil(percent * limit / 100)
end

-- Sets config.alert, whose elements are the thresholds in increasing order, and lowers config.fast_path_capacity.
function settings.decode_alert(config, fields, offset, field_count)
  local threshold_count, rule_id = fields[offset], math.floor(config.record_id / RECORD_ID_MULTIPLIER)
  local alert = { name_fields = { unpack(fields, offset + 1 + threshold_count, offset + field_count - 1) } }
  for i = 1, threshold_count do
    local percent = fields[offset + i]
    local marker_rule_id = math.floor((rule_id + percent * MARKER_ID_STEP) % RULE_ID_COUNT)
    local marker_id = marker_rule_id * RECORD_ID_MULTIPLIER
    -- `level` is without overrides and grants. For tags, see ../limit_configs.lua.
    alert[i] = {
      percent = percent,
      level = settings.compute_level(percent, config.capacity),
      marker_id = marker_id,
      marker_tag = FORMAT_BYTE + marker_id * 256,
    }
  end
  config.alert = alert
  config.fast_path_capacity = math.max(0, alert[1].level - 1)
end

-- The rule's name as a JSON string.
function settings.get_rule_name(alert)
  local bytes = struct.pack('<' .. string.rep('I6', #alert.name_fields), unpack(alert.name_fields))
  return bytes:match('^.*"')
end

return settings
