-- Schedules delivery attempts. Each delay has its own FIFO queue, which is therefore ordered by due time, so the
-- schedule needs only hash commands. Queue 0 holds the leases, and queue N the retries after 2^(N - 1) seconds.
local hashes = require('tables.hashes')
local outbox = require('alerts.outbox')

local schedule = {}

-- The header index of the number of removed items. That of the number of added items follows.
local function get_head_index(queue)
  return OUTBOX_FIRST_QUEUE + 2 * queue
end

local function get_item_field(queue, position)
  return string.format('q%d:%d', queue, position)
end

-- An event's earlier item becomes stale, because its due time is no longer the event's.
local function enqueue_event(hash, queue, event, due_time)
  local tail_index = get_head_index(queue) + 1
  event.due_time = due_time
  outbox.write_event(hash, event)
  outbox.add_to_header(hash, tail_index, 1)
  hashes.set_field(hash, get_item_field(queue, hash.header[tail_index]), struct.pack('<I6I6', event.number, due_time))
end

function schedule.lease_event(hash, event, now)
  event.attempt_count = event.attempt_count + 1
  enqueue_event(hash, 0, event, now + ALERT_LEASE_MS)
end

local function get_delay_ms(queue)
  return math.floor(1000 * 2 ^ (queue - 1))
end

-- The delay is at least `min_delay_ms`, unless that exceeds the last queue's.
function schedule.schedule_retry(hash, event, now, min_delay_ms)
  local last_queue = OUTBOX_QUEUE_COUNT - 1
  local queue = math.min(event.attempt_count, last_queue)
  while queue < last_queue and get_delay_ms(queue) < min_delay_ms do
    queue = queue + 1
  end
  enqueue_event(hash, queue, event, now + get_delay_ms(queue))
end

-- Removes the first item of `queue` if it is due. Returns true if it did, and the event unless the item is stale.
function schedule.dequeue_event(hash, queue, now)
  local head_index = get_head_index(queue)
  if hash.header[head_index] >= hash.header[head_index + 1] then
    return false
  end
  local field, number, due_time = get_item_field(queue, hash.header[head_index] + 1), 0, 0
  local bytes = hashes.get_field(hash, field)
  if bytes and #bytes == 12 then
    number, due_time = struct.unpack('<I6I6', bytes)
  end
  if due_time > now then
    return false
  end
  hashes.set_field(hash, field, nil)
  outbox.add_to_header(hash, head_index, 1)
  local event = outbox.read_event(hash, number)
  return true, event and event.due_time == due_time and event or nil
end

return schedule
