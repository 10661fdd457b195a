-- Runs one batch of operations atomically. ../protocol/constants.ts defines the request, the reply and every
-- upper-case name that a file does not declare.
--
-- `keys` holds the subject keys, then the TTL keys (receipts and idempotency records), then the pages keys of logs.
-- Modules may stay loaded between batches, so all state that affects a result is in `context`.
local limit_configs = require('limit_configs')
local protocol = require('protocol')
local transaction = require('transaction')

-- The reply's fields. A batch writes each field before it reads it, so all batches share one array.
local results = { 0, 0, 0, 0, 0 }

-- Growing a table is slow, so `context` is preallocated for 16 fields, and `writes` for the keys of one call.
local function create_context(keys, args, now, corrupt_keys, missing_pages)
  local header = protocol.decode_header(args)
  local subject_count = header[1 + HEADER_SUBJECT_COUNT]
  return {
    keys = keys,
    args = args,
    now = now,
    header = header,
    limit_configs = limit_configs.get_config_list(args[4], now),
    subject_count = subject_count,
    string_key_count = subject_count + header[1 + HEADER_TTL_KEY_COUNT],
    -- Sets of key indexes. They are kept when the batch restarts.
    corrupt_keys = corrupt_keys,
    missing_pages = missing_pages,
    should_restart = false,
    results = results,
    result_count = REPLY_SIZE,
    -- By key index: the stored values, and the buffered writes.
    values = false,
    writes = { nil, nil, nil, nil },
    expiries = { nil, nil, nil, nil },
    page_writes = {},
    -- sequential.lua adds its own fields.
  }
end

local function evaluate_aggregates(context, is_complete)
  local over_limit_keys, aggregates = require('aggregate')(context)
  local derivations
  is_complete = is_complete and not next(over_limit_keys)
  if context.header[1 + HEADER_DERIVATION_ARGUMENT] > 0 then
    local derived_records = require('derived_records')
    derivations = derived_records.read_derivations(context, aggregates)
    is_complete = is_complete and derivations and derived_records.save_all_records(context, derivations)
  end
  if not is_complete then
    require('sequential')(context, over_limit_keys, derivations)
  end
end

local function evaluate_batch(context)
  local header = context.header
  local expiry = header[1 + HEADER_EXPIRY_MS]
  if expiry > 0 and context.now > expiry then
    results[1 + REPLY_STATUS] = BATCH_EXPIRED
    return
  end
  transaction.read_values(context)
  local value_sizes = header[1 + HEADER_CHECKS_MEMORY] == 1 and require('memory_guard').get_value_sizes(context)
  local aggregation = header[1 + HEADER_AGGREGATION]
  if aggregation == AGGREGATION_NONE then
    require('sequential')(context)
  else
    evaluate_aggregates(context, aggregation == AGGREGATION_COMPLETE)
  end
  if value_sizes then
    require('memory_guard').check_growth(context, value_sizes)
  end
end

-- Redis cannot roll back a script, so the reply is complete before the first write. Corruption that is found
-- during evaluation therefore restarts the batch, and fails only the operations that use the corrupt key.
local function run_batch(keys, args)
  local now, corrupt_keys, missing_pages = transaction.read_time(), {}, {}
  results[1 + REPLY_STATUS] = BATCH_COMPLETED
  while true do
    local context = create_context(keys, args, now, corrupt_keys, missing_pages)
    local has_succeeded, message = pcall(evaluate_batch, context)
    if has_succeeded then
      local reply = protocol.encode_reply(context, now)
      transaction.commit_writes(context)
      return reply
    elseif not context.should_restart then
      error(message, 0)
    end
  end
end

return run_batch
