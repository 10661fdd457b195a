-- Replies with a page of threshold events.
local outbox = require('alerts.outbox')
local read_event_page = require('tables.event_page')

local function read_alerts(context, offset, request)
  local hash = outbox.open_outbox(context, context.operations[offset + OPERATION_TABLE_KEY])
  if not hash then
    return nil
  end
  return read_event_page(request, hash.header[OUTBOX_EVENT_COUNT], function(number)
    local event = outbox.read_event(hash, number)
    if event then
      return outbox.encode_event(event), #event.json
    end
  end)
end

return read_alerts
