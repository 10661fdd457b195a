-- Returns the number of the newest event that is at most `request.event_number`, and up to `request.count` events
-- from it, in descending order. `read_event(number)` returns an event's JSON and its size in bytes, or nothing.
local function read_event_page(request, event_count, read_event)
  local first_number, events, byte_count = math.min(request.event_number, event_count), {}, 0
  while #events < math.min(request.count, MAX_PAGE_READS) and byte_count < MAX_PAGE_BYTES do
    local event, event_size = read_event(first_number - #events)
    if not event then
      break
    end
    events[#events + 1], byte_count = event, byte_count + event_size
  end
  return string.format('[%d,[', first_number) .. table.concat(events, ',') .. ']]'
end

return read_event_page
