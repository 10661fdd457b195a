-- Replies with a page of audit events.
local audit = require('tables.audit')
local read_event_page = require('tables.event_page')

local function read_audit(context, offset, request)
  local list = audit.open_list(context, offset)
  if not list then
    return nil
  end
  return read_event_page(request, audit.get_event_count(list), function(number)
    local event = audit.read_event(list, number)
    return event, event and #event
  end)
end

return read_audit
