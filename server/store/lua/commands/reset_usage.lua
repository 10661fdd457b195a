-- As operations/reset.lua, with an audit event for each check that has a description: `description1` and so on.
-- Without checks it adds one event.
local allowance = require('allowance')
local audit = require('tables.audit')
local protocol = require('protocol')
local reset_checks = require('operations.reset')
local subjects = require('subjects')

local function build_audit_value(used)
  return used and { expiry = NO_EXPIRY, value = string.format('{"used":%d}', used) }
end

-- Returns nil if the record is corrupt. That must not restart the batch, because a reset repairs the record.
local function read_usage(context, check_offset)
  local key = context.operations[check_offset + CHECK_SUBJECT_KEY]
  local has_succeeded, record, time = pcall(subjects.get_record, context, check_offset)
  if has_succeeded then
    return record and allowance.get_used(record, time)
  elseif not context.should_restart then
    error(record, 0)
  end
  context.corrupt_keys[key], context.should_restart = nil, false
end

local function reset_usage(context, offset, request)
  local list, usages = audit.open_list(context, offset), {}
  local check_count = context.operations[offset + OPERATION_CHECK_COUNT]
  for i = 1, check_count do
    usages[i] = read_usage(context, protocol.get_check_offset(offset, i))
  end
  if not list or reset_checks(context, offset) ~= STATUS_OK then
    return nil
  end
  for i = 1, math.max(check_count, 1) do
    local description = request['description' .. i]
    if description then
      audit.add_event(list, context.now, description, build_audit_value(usages[i]), build_audit_value(0))
    end
  end
  return 'true'
end

return reset_usage
