-- Returns the stored value of a subject key, if it has one, as a replay.
local function read_subject(context, offset, result_offset)
  local value = context.values[context.operations[offset + OPERATION_SUBJECT_KEY]]
  return value and require('protocol').add_replay(context, result_offset, value) or STATUS_OK
end

return read_subject
