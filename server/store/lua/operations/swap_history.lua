-- Reads the rule history or, if the payload has a replacement, swaps it. The payload is the checksum that the stored
-- value must start with, then the replacement. Unless it swaps, it returns the stored value as a replay.
local ttl_records = require('ttl_records')

local function swap_history(context, offset, result_offset)
  local key = context.operations[offset + OPERATION_IDEMPOTENCY_KEY]
  local payload = context.args[context.operations[offset + OPERATION_PAYLOAD_ARGUMENT]]
  if not ttl_records.is_readable(context, key) then
    return STATUS_REFUSED
  end
  local stored_value, has_replacement = ttl_records.get_body(context, key), #payload > CHECKSUM_LENGTH
  local is_expected = stored_value and stored_value:sub(1, CHECKSUM_LENGTH) == payload:sub(1, CHECKSUM_LENGTH)
  if stored_value and not (has_replacement and is_expected) then
    return require('protocol').add_replay(context, result_offset, stored_value)
  elseif has_replacement then
    local ttl_ms = context.operations[offset + OPERATION_TTL_MS]
    ttl_records.put_body(context, key, payload:sub(CHECKSUM_LENGTH + 1), ttl_ms)
  end
  return STATUS_OK
end

return swap_history
