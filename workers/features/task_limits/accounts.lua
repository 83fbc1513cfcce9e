-- How much of each limit is in use. A limit has its `key`, and the most `places` or a `rate`.
--
--   task_places       entry -> the keys of the limits in which its lease has a place,
--                     and key -> how many of those it has
--   task_starts:KEY   as in limits/rate.lua

local basics = require('broker.lib.basics')
local now = require('broker.lib.clock').now
local windows = require('features.limits.windows')

local call = redis.call

-- A full limit is looked at this often, in case a deploy has changed it.
local accounts = { RECHECK = 5000 }

local taken = {}

function accounts.starts_of(queue, key)
  return queue:key('task_starts:' .. basics.escaped(key))
end

local function places_left(queue, limit)
  local key = limit.key
  taken[key] = taken[key] or tonumber(call('HGET', queue:key('task_places'), key)) or 0
  return limit.places - taken[key]
end

-- If the limit holds back the poll's next claim, when to look again.
function accounts.held_until(poll, limit)
  local queue = poll.queue
  if limit.places and places_left(queue, limit) <= 0 then return now + accounts.RECHECK end
  local reopens_at = limit.rate
    and windows.closed_until(poll, accounts.starts_of(queue, limit.key), limit.rate)
  return reopens_at and math.min(reopens_at, now + accounts.RECHECK)
end

-- How many may start, under a limit that holds none back.
function accounts.room(queue, limit)
  local places = limit.places and places_left(queue, limit) or math.huge
  local list = accounts.starts_of(queue, limit.key)
  local starts = limit.rate and windows.starts_left(list, limit.rate) or math.huge
  return math.max(1, math.min(places, starts))
end

-- The first of these limits that holds back the poll's next claim, and until when.
function accounts.first_full(poll, limits)
  for _, limit in ipairs(limits) do
    local until_when = accounts.held_until(poll, limit)
    if until_when then return limit, until_when end
  end
end

-- This comes after `first_full` has found none, and before the claim itself.
function accounts.take(poll, limits, entry)
  local queue, keys = poll.queue, {}
  for _, limit in ipairs(limits) do
    if limit.rate then
      windows.count_start(poll, accounts.starts_of(queue, limit.key), limit.rate)
    end
    if limit.places then keys[#keys + 1] = limit.key end
  end
  -- It still has its places if its last lease was ended by a release that knows nothing of them.
  if #keys == 0 or call('HSETNX', queue:key('task_places'), entry, cmsgpack.pack(keys)) == 0 then
    return
  end
  queue:note_use('task_places')
  for _, key in ipairs(keys) do
    taken[key] = call('HINCRBY', queue:key('task_places'), key, 1)
  end
end

-- The leases of these entries have ended. Returns the keys of the limits that have room again.
function accounts.release(queue, entries)
  local freed, keys = {}, {}
  for _, packed in ipairs(call('HMGET', queue:key('task_places'), unpack(entries))) do
    for _, key in ipairs(packed and cmsgpack.unpack(packed) or {}) do
      if not freed[key] then keys[#keys + 1] = key end
      freed[key] = (freed[key] or 0) + 1
    end
  end
  local gone = { unpack(entries) }
  for _, key in ipairs(keys) do
    taken[key] = math.max(0, call('HINCRBY', queue:key('task_places'), key, -freed[key]))
    if taken[key] == 0 then gone[#gone + 1] = key end
  end
  if #keys > 0 then call('HDEL', queue:key('task_places'), unpack(gone)) end
  return keys
end

return accounts
