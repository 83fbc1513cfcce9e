-- The lanes that wait for a limit. However many they are, only so many get a turn as it has room
-- for. Each is also `blocked`, so that none is stranded if these keys are lost or unknown.
--
--   held       key -> when to look at that limit again
--   held:KEY   its lanes, in the order of their coming

local accounts = require('features.task_limits.accounts')
local backlog = require('features.partitions.backlog')
local basics = require('broker.lib.basics')
local now = require('broker.lib.clock').now
local places = require('features.partitions.places')
local queues = require('broker.lib.queues')
local waking = require('broker.lib.waking')

local call = redis.call

local waiting = {}

-- Where messages have priorities, so many lanes compete for each place.
local RIVALS = 20

local function lanes_of(queue, key)
  return queue:key('held:' .. basics.escaped(key))
end

function waiting.check(queue, key)
  queue:check('zset', 'held')
  queues.check_key(lanes_of(queue, key), 'zset')
end

-- The lane is looked at by the time that its head `expires_at`, to drop that.
function waiting.add(queue, lane, key, until_when, expires_at)
  waiting.check(queue, key)
  local lanes = lanes_of(queue, key)
  local last = tonumber(call('ZRANGE', lanes, -1, -1, 'WITHSCORES')[2]) or 0
  call('ZADD', lanes, 'NX', last + 1, lane)
  call('ZADD', queue:key('held'), until_when, key)
  queue:note_use('held')
  backlog.block(queue, lane, math.min(now + places.RECHECK, (expires_at or math.huge) + 1))
end

-- These limits have room again.
function waiting.wake(queue, keys)
  for _, key in ipairs(#keys > 0 and queue:uses('held') and keys or {}) do
    if call('ZADD', queue:key('held'), 'XX', 'CH', now, key) == 1 then waking.wake_one(queue) end
  end
end

local function limit_with(poll, key)
  for _, limits in pairs(poll.terms.task_limits or {}) do
    for _, limit in ipairs(limits) do
      if limit.key == key then return limit end
    end
  end
end

-- A limit that this release does not have holds nothing back.
local function let_through(poll, key)
  local queue, limit = poll.queue, limit_with(poll, key)
  local lanes, until_when = lanes_of(queue, key), limit and accounts.held_until(poll, limit)
  local count = until_when and 1 or limit and accounts.room(queue, limit) or math.huge
  if not until_when and queue:uses('backlog:ranked') then count = math.max(count, RIVALS) end
  local first = call('ZRANGE', lanes, 0, math.min(count, basics.MAX_ENTRIES) - 1)
  if until_when and first[1] and backlog.first_item(queue, first[1]) then
    return call('ZADD', queue:key('held'), until_when, key)
  end
  if #first > 0 then call('ZREM', lanes, unpack(first)) end
  backlog.unblock(queue, first, {})
  if call('EXISTS', lanes) == 0 then call('ZREM', queue:key('held'), key) end
end

function waiting.let_due_through(poll)
  if not poll.queue:uses('backlog:partitions') then return waiting.clear(poll.queue) end
  for _, key in ipairs(waking.due_in(poll.queue, 'held', basics.MAX_ENTRIES)) do
    let_through(poll, key)
  end
end

-- Once the backlog is gone, nothing waits.
function waiting.clear(queue)
  for _, key in ipairs(call('ZRANGE', queue:key('held'), 0, basics.MAX_ENTRIES - 1)) do
    call('UNLINK', lanes_of(queue, key))
    call('ZREM', queue:key('held'), key)
  end
end

return waiting
