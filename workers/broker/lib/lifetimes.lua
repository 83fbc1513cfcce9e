-- Keys that last for a time. Where a worker has set `evicts`, a full server drops keys that have a
-- TTL, so they get none. `expiring` lists them instead, and the sweep deletes them.

local now = require('broker.lib.clock').now
local whole = require('broker.lib.basics').whole

local call = redis.call

local lifetimes = {}

local MOST_DELETED = 1000
-- A batch mostly sets one lifetime, and to format it costs as much as a command.
local as_text = {}

local function list_until(queue, key, moment)
  call('ZADD', queue:key('expiring'), whole(moment), key)
  queue:note_use('expiring')
end

local function unlist(queue, key)
  if queue:uses('expiring') then call('ZREM', queue:key('expiring'), key) end
end

function lifetimes.expire_at(queue, key, moment)
  queue:survey('evicts', 'expiring')
  if queue:uses('evicts') then
    list_until(queue, key, moment)
    call('PERSIST', key)
  else
    call('PEXPIRE', key, whole(moment - now))
    unlist(queue, key)
  end
end

-- When a key's time is up, if it has one.
function lifetimes.end_of(queue, key)
  local listed = queue:uses('expiring') and call('ZSCORE', queue:key('expiring'), key)
  if listed then return tonumber(listed) end
  local left = call('PTTL', key)
  return left >= 0 and now + left or nil
end

-- Like `expire_at`, but it never shortens a lifetime.
function lifetimes.keep_until(queue, key, moment)
  if moment > (lifetimes.end_of(queue, key) or 0) then lifetimes.expire_at(queue, key, moment) end
end

function lifetimes.persist(queue, key)
  call('PERSIST', key)
  unlist(queue, key)
end

-- Store a string for so many milliseconds.
function lifetimes.set(queue, key, value, millis)
  if queue:uses('evicts') then
    call('SET', key, value)
    list_until(queue, key, now + millis)
  else
    as_text[millis] = as_text[millis] or whole(millis)
    call('SET', key, value, 'PX', as_text[millis])
    unlist(queue, key)
  end
end

-- Whether a key's time is up, though no sweep has deleted it yet.
function lifetimes.has_lapsed(queue, key)
  local moment = queue:uses('expiring') and call('ZSCORE', queue:key('expiring'), key)
  return moment and tonumber(moment) < now
end

function lifetimes.get(queue, key)
  local value = call('GET', key)
  return value and not lifetimes.has_lapsed(queue, key) and value
end

function lifetimes.delete_if_lapsed(queue, key)
  if not lifetimes.has_lapsed(queue, key) then return end
  call('UNLINK', key)
  unlist(queue, key)
end

-- Returns whether more may be left.
function lifetimes.delete_lapsed(queue)
  if not queue:uses('expiring') then return false end
  local keys = call('ZRANGEBYSCORE', queue:key('expiring'), '-inf', now, 'LIMIT', 0, MOST_DELETED)
  if #keys == 0 then return false end
  call('UNLINK', unpack(keys))
  call('ZREMRANGEBYRANK', queue:key('expiring'), 0, #keys - 1)
  return #keys == MOST_DELETED
end

-- A lock that would outlast the time it was set for is from before the clock stepped back.
function lifetimes.is_locked(queue, name, longest)
  local left = call('PTTL', queue:key(name))
  return left > 0 and left <= longest
end

return lifetimes
