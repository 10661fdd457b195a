-- Runs an administrative command: a module in commands/, which is a function(context, offset, request) that returns
-- JSON text, or nil if a key is unreadable. The JSON is returned as a replay.
--
-- The payload has the length of a signature such as `$name#count`, the signature, one number for each of its fields,
-- and then the strings. The number of a `$` field is its string's length.
local decode_array = require('array_codec').decode_array
local add_replay = require('protocol').add_replay

local sub = string.sub

-- The commands of a batch usually share one signature.
local last_signature, names, is_string

local function parse_signature(signature)
  last_signature, names, is_string = signature, {}, {}
  for type_code, name in signature:gmatch('([$#])([^$#]+)') do
    local index = #names + 1
    names[index], is_string[index] = name, type_code == '$'
  end
end

local function decode_request(payload)
  local signature_bytes, position = struct.unpack('<I4', payload)
  local numbers_position = position + signature_bytes
  local signature = sub(payload, position, numbers_position - 1)
  if signature ~= last_signature then
    parse_signature(signature)
  end
  position = numbers_position + #names * 8
  -- Growing a table is slow, so it is preallocated for 16 fields.
  local request = { a = nil, b = nil, c = nil, d = nil, e = nil, f = nil, g = nil, h = nil, i = nil }
  local numbers = decode_array(sub(payload, numbers_position, position - 1), 8)
  for i = 1, #numbers do
    local value = numbers[i]
    if is_string[i] then
      value, position = sub(payload, position, position + value - 1), position + value
    end
    request[names[i]] = value
  end
  return request
end

local function run_command(context, offset, result_offset)
  local request = decode_request(context.args[context.operations[offset + OPERATION_PAYLOAD_ARGUMENT]])
  local reply = require('commands.' .. request.name)(context, offset, request)
  return reply and add_replay(context, result_offset, reply) or STATUS_UNREADABLE
end

return run_command
