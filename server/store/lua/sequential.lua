-- The sequential evaluator: runs the operations in order, on the keys that aggregate.lua has not finished.
--
-- Each module in operations/ is a function(context, offset, result_offset) that returns a status. `offset` is the
-- operation's in context.operations, and `result_offset` is its result's in context.results.
local protocol = require('protocol')
local subjects = require('subjects')

local operation_names, operation_functions = OPERATION_NAMES, {}

local function load_operation(code)
  operation_functions[code] = require('operations.' .. operation_names[code])
  return operation_functions[code]
end

local function count_checks(operations, offset, end_offset, keys)
  local count = 0
  for key_offset = offset + (OPERATION_SIZE + CHECK_SUBJECT_KEY), end_offset - 1, CHECK_SIZE do
    if keys[operations[key_offset]] then
      count = count + 1
    end
  end
  return count
end

-- A call that uses an over-limit key may be refused, which invalidates the aggregates of its other keys too. So does
-- a call whose records cannot be derived. `derivation_offsets` has those of the other calls, by operation offset.
local function find_sequential_keys(context, operations, over_limit_keys, derivation_offsets)
  local header, keys, offset = context.header, {}, 1
  for i = 1 + HEADER_SIZE, #header do
    keys[header[i]] = true
  end
  local has_over_limit_key = next(over_limit_keys)
  while operations[offset] do
    local end_offset = offset + OPERATION_SIZE + operations[offset + OPERATION_CHECK_COUNT] * CHECK_SIZE
    if has_over_limit_key and count_checks(operations, offset, end_offset, over_limit_keys) > 0
      or operation_names[operations[offset + OPERATION_CODE]] == 'decide_with_metadata'
      and not derivation_offsets[offset] then
      for key_offset = offset + (OPERATION_SIZE + CHECK_SUBJECT_KEY), end_offset - 1, CHECK_SIZE do
        keys[operations[key_offset]] = true
      end
    end
    offset = end_offset
  end
  return keys
end

-- `over_limit_keys` is nil if the batch has no aggregates. Every key is then evaluated here.
local function run_operations(context, over_limit_keys, derivations)
  local operations, results = protocol.decode_operations(context), context.results
  local derived_records = derivations and require('derived_records')
  local derivation_offsets, sequential_keys
  if over_limit_keys then
    derivation_offsets = derivations and derived_records.index_derivations(context, derivations) or {}
    sequential_keys = find_sequential_keys(context, operations, over_limit_keys, derivation_offsets)
  end
  for key in next, sequential_keys or {} do
    context.writes[key], context.expiries[key], context.page_writes[key] = nil, nil, nil
  end
  context.operations, context.sequential_keys = operations, sequential_keys
  context.replays, context.deleted_names = {}, {}
  -- The current operation's records and subject times, by check index.
  context.check_records, context.check_times = { nil, nil, nil, nil }, { nil, nil, nil, nil }
  subjects.create_cache(context)

  local offset, result_offset = 1, context.result_count + 1
  while operations[offset] do
    local code, check_count = operations[offset + OPERATION_CODE], operations[offset + OPERATION_CHECK_COUNT]
    local end_offset = offset + OPERATION_SIZE + check_count * CHECK_SIZE
    local derivation_offset = derivations and derivation_offsets[offset]
    local sequential_count = sequential_keys and (derivation_offset or operation_names[code] == 'decide')
      and count_checks(operations, offset, end_offset, sequential_keys)
    if sequential_count == 0 then
      if derivation_offset then
        derived_records.save_records(context, derivations, derivation_offset)
      end
      results[result_offset + RESULT_STATUS], result_offset = STATUS_AGGREGATED, result_offset + 1
    else
      results[result_offset + RESULT_STATUS] = STATUS_REFUSED
      results[result_offset + RESULT_CHECK_COUNT] = 0
      results[result_offset + RESULT_RENEW_WITHIN_MS] = 0
      results[result_offset + RESULT_REPLAY_BYTES] = 0
      if derivation_offset and sequential_count < check_count then
        results[result_offset + RESULT_STATUS] =
          derived_records.decide_call(context, offset, result_offset, derivations, derivation_offset)
      else
        local run_operation = operation_functions[code] or load_operation(code)
        results[result_offset + RESULT_STATUS] = run_operation(context, offset, result_offset)
      end
      result_offset = result_offset + RESULT_SIZE + results[result_offset + RESULT_CHECK_COUNT] * CHECK_RESULT_SIZE
    end
    offset = end_offset
  end
  context.result_count = result_offset - 1
  subjects.flush_cache(context)
end

return run_operations
