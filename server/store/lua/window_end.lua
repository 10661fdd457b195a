-- Returns the end of a fixed window, and otherwise one window length from `time`.
local function get_window_end(record, config, time)
  if config.algorithm ~= require('algorithms.fixed_window') then
    return time + config.window_ms
  end
  -- The record has no window yet if every amount was charged to grants.
  return time + config.charge_amount({ expiry = record.expiry, used = 0 }, config, time, 0)
end

return get_window_end
