-- Decides a call that has a receipt, a request id or storage checks.
local array_codec = require('array_codec')
local decide_call = require('operations.decide')
local get_check_offset = require('protocol').get_check_offset
local receipts = require('receipts')
local ttl_records = require('ttl_records')

local function decide_with_metadata(context, offset, result_offset)
  local operations, results = context.operations, context.results
  local check_count = operations[offset + OPERATION_CHECK_COUNT]
  local idempotency_key, payload = operations[offset + OPERATION_IDEMPOTENCY_KEY], nil
  if idempotency_key > 0 then
    payload = context.args[operations[offset + OPERATION_PAYLOAD_ARGUMENT]]
    if not ttl_records.is_readable(context, idempotency_key) then
      return STATUS_UNREADABLE
    end
    local stored_result = ttl_records.get_body(context, idempotency_key)
    if stored_result then
      require('idempotency_records').count_replay(context, idempotency_key, payload)
      return require('protocol').add_replay(context, result_offset, stored_result)
    end
  end

  local last_config = check_count > 0
    and context.limit_configs[operations[get_check_offset(offset, check_count) + CHECK_CONFIG]]
  local storage_limits = last_config and last_config.is_storage and require('storage_limits')
  local storage = storage_limits and storage_limits.evaluate_checks(context, offset)
  local is_over_storage_limit = storage and storage.is_refused
  local reservation_count = storage and storage_limits.count_reservations(storage) or check_count
  check_count = storage and storage.rule_count or check_count

  -- An optional receipt is issued only if the call acquires a slot and the receipt's key is writable.
  local receipt_key = operations[offset + OPERATION_RECEIPT_KEY]
  local is_optional = operations[offset + OPERATION_IS_RECEIPT_OPTIONAL] == 1
  local has_receipt = receipt_key > 0 and ttl_records.is_readable(context, receipt_key)
  if has_receipt then
    receipts.start_receipt(context, reservation_count)
  elseif receipt_key > 0 and not is_optional then
    return STATUS_UNREADABLE
  end
  local status, has_charged =
    decide_call(context, offset, result_offset, has_receipt and receipts.record_reservation, is_over_storage_limit)
  if status == STATUS_UNREADABLE then
    return status
  end
  local is_reserved = has_receipt and status == STATUS_OK and (context.receipt.max_lease_ms or not is_optional)
  if storage then
    storage_limits.charge_checks(context, offset, result_offset, storage, has_charged, is_reserved)
  end
  if is_reserved then
    results[result_offset + RESULT_RENEW_WITHIN_MS] = receipts.save_receipt(context, offset, reservation_count)
  end

  if payload and (has_charged or is_reserved) and not is_over_storage_limit then
    results[result_offset + RESULT_STATUS] = status
    local last_offset = result_offset + RESULT_SIZE + check_count * CHECK_RESULT_SIZE - 1
    local body = array_codec.encode_array(results, result_offset, last_offset)
    if context.has_runtime_limits then
      body = require('runtime_limits.configs').append_reports(context, body, check_count)
    end
    ttl_records.put_body(context, idempotency_key, body, IDEMPOTENCY_TTL_MS, payload)
  end
  if storage then
    storage_limits.append_results(context, result_offset, storage)
  end
  return status
end

return decide_with_metadata
