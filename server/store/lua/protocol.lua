-- Decodes the request and encodes the reply.
local array_codec = require('array_codec')

-- All batches share `override_fields`, whose first context.override_field_count elements are the OVERRIDE_ fields.
local protocol = { override_fields = {} }

-- The offset in context.operations of a check of the operation at `offset`. `check_index` starts at 1.
function protocol.get_check_offset(offset, check_index)
  return offset + OPERATION_SIZE + (check_index - 1) * CHECK_SIZE
end

function protocol.decode_header(args)
  return array_codec.decode_array(args[1], 8)
end

function protocol.decode_operations(context)
  return array_codec.decode_array(context.args[2], context.header[1 + HEADER_OPERATION_FIELD_BYTES])
end

function protocol.decode_aggregates(context)
  return array_codec.decode_array(context.args[3], context.header[1 + HEADER_AGGREGATE_FIELD_BYTES])
end

-- Makes `bytes` the result at `result_offset`, and returns its status.
function protocol.add_replay(context, result_offset, bytes)
  context.replays[#context.replays + 1] = bytes
  context.results[result_offset + RESULT_REPLAY_BYTES] = #bytes
  return STATUS_REPLAYED
end

function protocol.encode_reply(context, start_time)
  local results, replays = context.results, context.replays
  results[1 + REPLY_TIME_MS], results[1 + REPLY_FIELD_COUNT] = start_time, context.result_count
  local reports, field_count = context.limit_reports, context.result_count
  results[1 + REPLY_REPORT_COUNT] = reports and #reports or 0
  local override_fields, override_field_count = protocol.override_fields, context.override_field_count or 0
  results[1 + REPLY_OVERRIDE_FIELD_COUNT] = override_field_count
  for i = 1, override_field_count do
    results[field_count + i] = override_fields[i]
  end
  local fields = array_codec.encode_array(results, 1, field_count + override_field_count)
  fields = reports and fields .. table.concat(reports) or fields
  return replays and replays[1] and fields .. table.concat(replays) or fields
end

return protocol
