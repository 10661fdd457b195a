-- Corrects each reservation to its actual amount, and deletes the receipt.
local allowance = require('allowance')
local receipts = require('receipts')
local settle_bytes = require('settle_bytes')
local subjects = require('subjects')
local ttl_records = require('ttl_records')

local function settle_reservations(context, offset)
  local status, reservations, count = receipts.load_reservations(context, offset)
  if status ~= STATUS_OK then
    return status
  end
  local spent_amounts = context.receipt.spent_amounts
  for i = 1, count do
    local reservation = reservations[i]
    local record, time, actual_amount = reservation.record, reservation.time, reservation.actual_amount
    local difference = actual_amount == UNCHANGED_AMOUNT and 0 or actual_amount - reservation.amount
    local spent = spent_amounts and spent_amounts[reservation.check_index]
    local is_increase = difference > (spent and spent.amount or 0)
    if (spent or record.config.base) and actual_amount ~= UNCHANGED_AMOUNT then
      difference = require('runtime_limits.grants').settle_reservation(context, reservation, spent)
    end
    -- The limit is 0 if only an override or a grant that has ended allowed the call.
    if difference > 0 and record.config.limit > 0 then
      allowance.charge_amount(context, record, time, allowance.get_used(record, time), difference)
    elseif difference < 0 and reservation.is_refundable then
      record.config.algorithm.refund_amount(record, record.config, time, -difference, reservation)
      subjects.mark_dirty(record, time)
    end
    if is_increase and record.config.alert then
      local check_offset = require('protocol').get_check_offset(offset, reservation.check_index)
      require('alerts.record_events')(context, check_offset, record, time, allowance.get_used(record, time))
    end
  end
  return STATUS_OK
end

local function settle_receipt(context, offset)
  local index = context.operations[offset + OPERATION_RECEIPT_KEY]
  local body = ttl_records.is_readable(context, index) and ttl_records.get_body(context, index)
  local status = body and settle_bytes(context, offset, body) and STATUS_OK or settle_reservations(context, offset)
  if status == STATUS_OK then
    ttl_records.delete_record(context, index)
  end
  return status
end

return settle_receipt
