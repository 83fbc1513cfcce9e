-- Waking workers, and the sorted sets of due times that they wake for.
--
-- A worker that waits reads its own *bell*, a stream, and one that all share. Redis gives each
-- entry of a shared bell to one reader, or keeps it for the next that has a free slot.

local now = require('broker.lib.clock').now

local call = redis.call

local waking = { ANY = 'bell:any' }

-- The keeper looks every second, so only a due time that is nearer than this wakes anyone.
local SOON = 1500
local has_woken_one, has_woken_all, soonest = {}, {}, {}

function waking.bell_of(queue, worker)
  return queue:key('bell:' .. worker)
end

-- A refusal must not fail the step, and the keeper's next poll makes up for it.
function waking.ring(queue, bell, field, value)
  redis.pcall('XADD', queue:key(bell), 'NOMKSTREAM', 'MAXLEN', 1, '*', field, value)
end

-- Have one worker poll. If that leaves work behind, it wakes the next.
function waking.wake_one(queue)
  if has_woken_one[queue] then return end
  has_woken_one[queue] = true
  waking.ring(queue, waking.ANY, 'look', 1)
end

-- For a poll, which sees at its end whether another is needed.
function waking.wake_none(queue)
  has_woken_one[queue] = true
end

local function wake_each(queue)
  for _, worker in ipairs(call('HKEYS', queue:key('workers'))) do
    local bell = waking.bell_of(queue, worker)
    local last = call('XREVRANGE', bell, '+', '-', 'COUNT', 1)[1]
    if not last or last[2][1] == 'nudge' then call('XADD', bell, 'NOMKSTREAM', '*', 'look', 1) end
  end
end

-- Have each worker poll, unless it has been told to already. It is for what is rare.
function waking.wake_all(queue)
  if not has_woken_all[queue] then has_woken_all[queue] = pcall(wake_each, queue) end
end

-- The lowest score in the queue's sorted set `name`.
function waking.earliest(queue, name)
  if queue:lacks(name) then return nil end
  return tonumber(call('ZRANGE', queue:key(name), 0, 0, 'WITHSCORES')[2])
end

function waking.due_in(queue, name, limit)
  if queue:lacks(name) then return {} end
  return call('ZRANGEBYSCORE', queue:key(name), '-inf', now, 'LIMIT', 0, limit)
end

-- Store due times, and wake a worker if one is the next and is near.
function waking.set_all_due(queue, name, members, due_times)
  local key, first, words = queue:key(name), math.min(unpack(due_times)), {}
  if first - now < SOON and not has_woken_one[queue] then
    soonest[key] = soonest[key] or waking.earliest(queue, name) or math.huge
    if first < soonest[key] then waking.wake_one(queue) end
  end
  for at = 1, #members do
    words[2 * at - 1], words[2 * at] = due_times[at], members[at]
  end
  call('ZADD', key, unpack(words))
  queue:note_use(name)
end

function waking.set_due(queue, name, member, due)
  waking.set_all_due(queue, name, { member }, { due })
end

return waking
