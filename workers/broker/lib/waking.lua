-- Waking workers, and the sorted sets of due times that they wake for.

local now = require('broker.lib.clock').now

local call = redis.call

local waking = {}

-- Workers poll every second, so they need waking only for a due time that is nearer than this.
local SOON = 1500
local woken, soonest = {}, {}

function waking.stream_of(queue, worker)
  return queue:key('bell:' .. worker)
end

local function wake_each(queue)
  for _, worker in ipairs(call('HKEYS', queue:key('workers'))) do
    local stream = waking.stream_of(queue, worker)
    local last = call('XREVRANGE', stream, '+', '-', 'COUNT', 1)[1]
    if not last or last[2][1] == 'nudge' then call('XADD', stream, 'NOMKSTREAM', '*', 'look', 1) end
  end
end

-- Have each worker poll, unless it has been told to since its last poll. It polls within a second
-- anyway, so a refusal here must not fail the step.
function waking.wake_all(queue)
  if not woken[queue] then woken[queue] = pcall(wake_each, queue) end
end

-- The lowest score in the queue's sorted set `name`.
function waking.earliest(queue, name)
  return tonumber(call('ZRANGE', queue:key(name), 0, 0, 'WITHSCORES')[2])
end

function waking.due_in(queue, name, limit)
  return call('ZRANGEBYSCORE', queue:key(name), '-inf', now, 'LIMIT', 0, limit)
end

-- Store due times, and wake the workers if one is the next and is near.
function waking.set_all_due(queue, name, members, due_times)
  local key, first, words = queue:key(name), math.min(unpack(due_times)), {}
  if first - now < SOON then
    soonest[key] = soonest[key] or waking.earliest(queue, name) or math.huge
    if first < soonest[key] then
      soonest[key] = first
      waking.wake_all(queue)
    end
  end
  for at = 1, #members do
    words[2 * at - 1], words[2 * at] = due_times[at], members[at]
  end
  call('ZADD', key, unpack(words))
end

function waking.set_due(queue, name, member, due)
  waking.set_all_due(queue, name, { member }, { due })
end

return waking
