-- Adds a grant to its table, and to the subject of the operation's check. `grant_id` identifies it in the subject.
-- An `expiry` of 0 selects the default. The entry lasts at least `min_ttl_ms`, so that a repeat finds it.
-- Replies with a status and the grant's entry, whose value has the expiry as `expiresMs`.
local changes = require('tables.changes')
local entries = require('tables.entries')
local get_window_end = require('window_end')
local limits_record = require('runtime_limits.limits_record')
local protocol = require('protocol')
local subjects = require('subjects')

local function add_grant(context, offset, request)
  local record, time, config = subjects.get_record(context, protocol.get_check_offset(offset, 1))
  local hash = record and entries.open_table(context, offset)
  if not hash then
    return nil
  end
  local original, limits = entries.find_entry(hash, request.id), limits_record.load_limits(record, time)
  if original then
    return changes.encode_reply('unchanged', original)
  elseif #limits >= MAX_SUBJECT_GRANTS then
    return changes.encode_reply('subject_full')
  end
  local expiry = request.expiry > 0 and request.expiry or get_window_end(record, config, time)
  request.value = string.format('{"expiresMs":%d,', expiry) .. request.value:sub(2)
  request.expiry = math.max(expiry, context.now + request.min_ttl_ms)
  local reply, is_stored = changes.put_entry(context, offset, request)
  if not is_stored then
    return reply
  end
  local index = #limits + 1
  while index > 1 and limits[index - 1].expiry > expiry do
    index = index - 1
  end
  local grant = { id = request.grant_id, expiry = expiry, amount = request.amount, spent = request.spent }
  table.insert(limits, index, grant)
  limits_record.save_limits(context, record, time, limits)
  return changes.encode_reply('changed', request)
end

return add_grant
