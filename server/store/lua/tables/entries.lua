-- A table maps ids to JSON values with an expiry (docs/format.md). Each entry keeps one numbered slot until it is
-- deleted, so paging needs only HGET, and neither skips nor repeats an entry.
local hashes = require('tables.hashes')

local get_field, set_field, format = hashes.get_field, hashes.set_field, string.format

-- Indexes in the header.
local SLOT_COUNT, FREE_SLOT, ENTRY_COUNT, SWEPT_SLOT, CHANGE_COUNT = 1, 2, 3, 4, 5
-- expiry, group; the id and the value follow
local ENTRY_FORMAT, ID_POSITION, VALUE_POSITION = '<I6I6', 13, 35
local CHANGE_RING_SIZE = 65536

local entries = {}

function entries.open_table(context, offset)
  local hash = hashes.open_hash(context, context.operations[offset + OPERATION_TABLE_KEY], CHANGE_COUNT)
  if hash then
    hash.now = context.now
  end
  return hash
end

function entries.get_slot_count(hash)
  return hash.header[SLOT_COUNT]
end

function entries.get_change_count(hash)
  return hash.header[CHANGE_COUNT]
end

-- Returns the entry, also if it has expired, or nil if the slot is free.
function entries.read_slot(hash, slot)
  local bytes = get_field(hash, format('%d', slot))
  if bytes and #bytes >= VALUE_POSITION then
    local expiry, group = struct.unpack(ENTRY_FORMAT, bytes)
    local id, value = bytes:sub(ID_POSITION, VALUE_POSITION - 1), bytes:sub(VALUE_POSITION)
    return { slot = slot, expiry = expiry, group = group, id = id, value = value }
  end
end

-- Returns the entry if it has not expired, and then its slot even if it has.
function entries.find_entry(hash, id)
  local slot = tonumber(get_field(hash, 'i:' .. id) or '')
  local entry = slot and entries.read_slot(hash, slot)
  return entry and entry.expiry > hash.now and entry or nil, entry and slot
end

function entries.encode_entry(entry)
  return entry and format('[%d,"%s",%d,', entry.slot, entry.id, entry.expiry) .. entry.value .. ']' or 'null'
end

local function get_change_field(change_number)
  return format('c:%d', change_number % CHANGE_RING_SIZE)
end

-- Returns the slot and the time of a change. The time distinguishes it from one that a failover lost.
function entries.read_change(hash, change_number)
  local bytes = hash.header[CHANGE_COUNT] - change_number < CHANGE_RING_SIZE
    and get_field(hash, get_change_field(change_number))
  if bytes and #bytes == 12 then
    local slot, time = struct.unpack('<I6I6', bytes)
    return slot, time
  end
end

local function write_slot(hash, slot, bytes, is_mirrored)
  local header = hash.header
  set_field(hash, format('%d', slot), bytes)
  if is_mirrored then
    header[CHANGE_COUNT] = header[CHANGE_COUNT] + 1
    set_field(hash, get_change_field(header[CHANGE_COUNT]), struct.pack('<I6I6', slot, hash.now))
  end
  hashes.save_header(hash)
end

-- A free slot holds the number of the next one.
function entries.delete_entry(hash, entry, is_mirrored)
  local header = hash.header
  local next_slot = struct.pack('<I6', header[FREE_SLOT])
  header[FREE_SLOT], header[ENTRY_COUNT] = entry.slot, header[ENTRY_COUNT] - 1
  set_field(hash, 'i:' .. entry.id, nil)
  write_slot(hash, entry.slot, next_slot, is_mirrored)
end

function entries.delete_if_expired(hash, slot, is_mirrored)
  local bytes = get_field(hash, format('%d', slot))
  if bytes and #bytes >= VALUE_POSITION and struct.unpack('<I6', bytes) <= hash.now then
    entries.delete_entry(hash, entries.read_slot(hash, slot), is_mirrored)
  end
end

-- Each new entry examines two slots in rotation, so expired entries are deleted faster than the table grows.
local function allocate_slot(hash, max_count, is_mirrored)
  local header = hash.header
  for _ = 1, math.min(2, header[SLOT_COUNT]) do
    header[SWEPT_SLOT] = header[SWEPT_SLOT] % header[SLOT_COUNT] + 1
    entries.delete_if_expired(hash, header[SWEPT_SLOT], is_mirrored)
  end
  if header[ENTRY_COUNT] >= max_count then
    return nil
  end
  local slot = header[FREE_SLOT]
  local next_slot = slot > 0 and get_field(hash, format('%d', slot))
  if next_slot and #next_slot == 6 then
    header[FREE_SLOT] = struct.unpack('<I6', next_slot)
  else
    header[SLOT_COUNT] = header[SLOT_COUNT] + 1
    slot = header[SLOT_COUNT]
  end
  header[ENTRY_COUNT] = header[ENTRY_COUNT] + 1
  return slot
end

-- `slot` is from find_entry. Sets entry.slot, and returns false if the table has `max_count` other entries.
function entries.put_entry(hash, entry, slot, max_count, is_mirrored)
  entry.slot = slot or allocate_slot(hash, max_count, is_mirrored)
  if not entry.slot then
    return false
  elseif not slot then
    set_field(hash, 'i:' .. entry.id, format('%d', entry.slot))
  end
  local bytes = struct.pack(ENTRY_FORMAT, entry.expiry, entry.group) .. entry.id .. entry.value
  write_slot(hash, entry.slot, bytes, is_mirrored)
  return true
end

return entries
