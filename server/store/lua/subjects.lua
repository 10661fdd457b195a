-- The sequential evaluator's cache: each subject key is decoded once, and written once if a record is dirty.
local get_reset_record_id = require('limit_configs').get_reset_record_id
local record_codec = require('record_codec')

local read_records, load_record = record_codec.read_records, record_codec.load_record
local load_only_record, write_records = record_codec.load_only_record, record_codec.write_records

local subjects = {}

-- Growing a table is slow, so each is preallocated for the keys of one call.
function subjects.create_cache(context)
  context.record_lists, context.subject_times = { nil, nil, nil, nil }, { nil, nil, nil, nil }
  context.key_expiries, context.cached_keys = { nil, nil, nil, nil }, { nil, nil, nil, nil }
  context.cached_key_count = 0
end

-- Returns the key's records and its subject time, which is nil if the key is corrupt. `config` is optional.
local function load_subject(context, key, config)
  local value, time = context.values[key], context.now
  local records = value and config and not context.corrupt_keys[key] and load_only_record(value, config, time)
  local key_expiry
  if records then
    key_expiry = records.expiry
  else
    records, time, key_expiry = read_records(context, key)
  end
  if time then
    local count = context.cached_key_count + 1
    context.record_lists[key], context.subject_times[key], context.key_expiries[key] = records, time, key_expiry
    context.cached_keys[count], context.cached_key_count = key, count
  end
  return records, time
end

-- Returns the record of the check at `offset` (nil if unreadable), its subject time and its limit config.
function subjects.get_record(context, offset)
  local operations, record_lists = context.operations, context.record_lists
  local config, key = context.limit_configs[operations[offset + CHECK_CONFIG]], operations[offset + CHECK_SUBJECT_KEY]
  local records, time = record_lists[key], context.subject_times[key]
  if not time then
    records, time = load_subject(context, key, config)
  end
  if time and records and records.config == config then
    return records, time, config
  end
  local record = time and load_record(context, records, config, time, key, operations[offset + CHECK_PAGES_KEY])
  if record and record ~= records then
    record_lists[key] = record
  end
  return record, time, record and record.config or config
end

function subjects.mark_dirty(record, time)
  record.time, record.is_dirty = time, true
end

-- Each reset of `record` increases its generation, so that an earlier receipt refunds nothing. 0 if never reset.
function subjects.get_reset_generation(record)
  local reset_record = record.next ~= record and record_codec.find_record(record, get_reset_record_id(record.id))
  return reset_record and reset_record.used or 0
end

-- Does not decode the record's state, so a corrupt state can be reset. Returns false if the key is corrupt.
function subjects.reset_record(context, key, record_id)
  local records, time = context.record_lists[key], context.subject_times[key]
  if not time then
    records, time = load_subject(context, key)
  end
  local record = time and record_codec.find_record(records, record_id)
  if record and record.expiry > time then
    local reset_record = record_codec.find_or_insert_record(record, get_reset_record_id(record_id), time)
    reset_record.used = math.max(time, reset_record.used + 1)
    reset_record.expiry = math.max(reset_record.expiry, record.expiry)
    record.expiry, record.used, record.state, record.config = 0, 0, false, false
    subjects.mark_dirty(reset_record, time)
  end
  return time ~= nil
end

local function has_dirty_record(records)
  local record = records
  repeat
    record = record.next
  until record.is_dirty or record == records
  return record.is_dirty
end

-- Buffers a write for each key with a dirty record, and empties the cache.
function subjects.flush_cache(context)
  local cached_keys, record_lists, times = context.cached_keys, context.record_lists, context.subject_times
  local values, writes, key_expiries = context.values, context.writes, context.key_expiries
  for i = 1, context.cached_key_count do
    local key = cached_keys[i]
    local records = record_lists[key]
    if records and (records.is_dirty or has_dirty_record(records)) then
      write_records(context, key, records, times[key], key_expiries[key])
      values[key] = writes[key]
    end
    times[key] = false
  end
  context.cached_key_count = 0
end

return subjects
