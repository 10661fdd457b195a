-- A marker is a record in a subject's value that suppresses one threshold's events until it expires (docs/format.md).
-- An event is due whenever a charge leaves the usage at or above a threshold that has no marker. Unlike a test for a
-- crossing, that also covers a lowered limit, and usage that was charged without the rule's `alert_at`.
local compute_level = require('alerts.settings').compute_level

local unpack_bytes = struct.unpack

local markers = {}

-- The usage and the limit with the subject's grants. Granted slots are already part of the capacity.
function markers.get_totals(config, used)
  if config.base and not config.algorithm.has_leases then
    -- While the rule's own quota has capacity, the spent units are from before a refill, a reset or this window.
    local spent = used >= config.capacity and config.granted - config.balance or 0
    return used + spent, config.capacity + config.balance + spent
  end
  return used, config.capacity
end

-- Returns the lowest threshold that is due. `has_marker` is a function(source, marker_id, time).
local function find_due_threshold(config, own_used, has_marker, source, time)
  local alert, used, limit = config.alert, markers.get_totals(config, own_used)
  for i = 1, limit > 0 and #alert or 0 do
    local threshold = alert[i]
    if used < compute_level(threshold.percent, limit) then
      return nil
    elseif not has_marker(source, threshold.marker_id, time) then
      return threshold
    end
  end
end

local function has_marker_in_list(records, marker_id, time)
  local marker = require('record_codec').find_record(records, marker_id)
  return marker and marker.expiry > time and marker.used > 0
end

local function has_marker_in_bytes(bytes, marker_id)
  local position = 1
  while position <= #bytes do
    local _, id, state_bytes, _, _, used = unpack_bytes('<BI5I2I6I5I6', bytes, position)
    if id == marker_id then
      return used > 0
    end
    position = position + RECORD_HEADER_BYTES + state_bytes
  end
end

-- `record` is the rule's usage record, and `used` its usage after a charge.
function markers.find_due_threshold(record, time, used)
  return find_due_threshold(record.config, used, has_marker_in_list, record, time)
end

-- `bytes` are the subject's other records, which must be valid and unexpired.
function markers.find_due_threshold_in_bytes(config, bytes, used)
  return find_due_threshold(config, used, has_marker_in_bytes, bytes)
end

function markers.add_marker(record, time, threshold)
  local marker = require('record_codec').find_or_insert_record(record, threshold.marker_id, time)
  local expiry = require('window_end')(record, record.config, time)
  marker.expiry, marker.used, marker.time, marker.is_dirty = expiry, 1, time, true
end

-- The records stay, because a subject's value cannot be empty.
function markers.clear_markers(records, alert)
  for _, threshold in ipairs(alert) do
    local marker = require('record_codec').find_record(records, threshold.marker_id)
    if marker then
      marker.used, marker.is_dirty = 0, true
    end
  end
end

return markers
