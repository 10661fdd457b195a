-- Records the outcome of a delivery attempt. `error` is empty for a success, and needs no escaping in JSON.
local outbox = require('alerts.outbox')
local schedule = require('alerts.schedule')

local function record_attempt(context, offset, request)
  local hash = outbox.open_outbox(context, context.operations[offset + OPERATION_TABLE_KEY])
  local event = hash and outbox.read_event(hash, request.event_number)
  -- After a failover has lost an event, another one can have its number.
  if event and event.time == request.event_time and event.state == ALERT_PENDING then
    event.last_error = request.error
    if request.error == '' then
      outbox.finish_event(hash, event, ALERT_DELIVERED)
    elseif event.attempt_count == request.attempt_count then
      schedule.schedule_retry(hash, event, context.now, request.retry_after_ms)
    end
  end
  return hash and 'true'
end

return record_attempt
