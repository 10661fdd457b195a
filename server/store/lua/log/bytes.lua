-- The part of ../record_bytes.lua for a log without pages: it changes a record's bytes, and builds no table.
local get_layout = require('log.page').get_layout

local pack, unpack_bytes, sub = struct.pack, struct.unpack, string.sub

-- The headers of record_codec.lua, entries.lua and page.lua, whose counts of paged entries and pages are 0 here.
local HEADERS_FORMAT = '<BI5I2I6I5I6I6I8B'
local HEADERS_BYTES = RECORD_HEADER_BYTES + 15

-- Appends an entry with `amount` or, with `reservation`, subtracts `amount` from its entry. `bytes` is an unexpired
-- record that was written no later than `now`, or false. Returns the record, its usage, its expiry and the new entry's
-- index, or nil if the general path must refuse, widen the amounts, use pages, find the entry or report corruption.
local function change_log_bytes(bytes, config, now, amount, reservation)
  local _, expiry, ttl_ms, used, first_index, page_counts, amount_width = nil, now, 0, 0, 0, 0, 1
  local position, end_position = HEADERS_BYTES + 1, (bytes and #bytes or HEADERS_BYTES) + 1
  if end_position < position then
    return nil
  elseif bytes then
    _, _, _, expiry, ttl_ms, used, first_index, page_counts, amount_width = unpack_bytes(HEADERS_FORMAT, bytes)
  end
  local window_ms = config.window_ms
  local layout = get_layout(window_ms, amount_width)
  if not layout or page_counts ~= 0 or amount >= layout.amount_upper_bound then
    return nil
  end
  local item_format, item_bytes, modulus = layout.format, layout.item_bytes, layout.modulus
  local entry_count, write_time = (end_position - position) / item_bytes, expiry - ttl_ms
  if entry_count % 1 ~= 0 or entry_count + 1 >= LOG_SPILL_THRESHOLD then
    return nil
  end
  local entry_index = first_index + entry_count
  while position < end_position do
    local timestamp, entry_amount = unpack_bytes(item_format, bytes, position)
    if entry_amount > 0 and write_time - (write_time - timestamp) % modulus > now - window_ms then
      break
    end
    position, first_index, used = position + item_bytes, first_index + 1, used - entry_amount
  end
  -- An emptied page returns to the narrowest amounts.
  if used < 0 or position == end_position and amount_width > 1 then
    return nil
  end
  local older_items, item, newer_items
  if reservation then
    local item_position = position + (reservation.position - first_index) * item_bytes
    if item_position < position or item_position >= end_position or reservation.charge_time + window_ms <= now then
      return nil
    end
    local timestamp, entry_amount = unpack_bytes(item_format, bytes, item_position)
    if entry_amount < amount or used < amount then
      return nil
    end
    older_items = item_position > position and sub(bytes, position, item_position - 1) or ''
    newer_items = item_position + item_bytes < end_position and sub(bytes, item_position + item_bytes) or ''
    used, item = used - amount, pack(item_format, timestamp, entry_amount - amount)
  elseif used + amount <= config.capacity then
    older_items, newer_items = position < end_position and sub(bytes, position) or '', ''
    used, item, expiry = used + amount, pack(item_format, now % modulus, amount), now + window_ms
  else
    return nil
  end
  local state_bytes = HEADERS_BYTES - RECORD_HEADER_BYTES + #older_items + item_bytes + #newer_items
  local headers = pack(
    HEADERS_FORMAT, FORMAT_BYTE, config.record_id, state_bytes, expiry, expiry - now, used, first_index, 0, amount_width
  )
  return headers .. older_items .. item .. newer_items, used, expiry, entry_index
end

return change_log_bytes
