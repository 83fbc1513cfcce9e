-- A rate limit is a list of the times of recent and reserved starts, the oldest first.
-- Its `window` has the most `starts` in any `interval`.

local MAX_ENTRIES = require('broker.lib.basics').MAX_ENTRIES
local lifetimes = require('broker.lib.lifetimes')
local now = require('broker.lib.clock').now

local call = redis.call

-- No start is reserved further ahead, so a later one is from before the clock stepped back.
local rate = { FURTHEST_START = 250 }

function rate.starts_left(list, window)
  local oldest, expired = call('LRANGE', list, 0, MAX_ENTRIES), 0
  while oldest[expired + 1] and oldest[expired + 1] + window.interval < now do
    expired = expired + 1
  end
  for at = #oldest, expired + 1, -1 do
    if tonumber(oldest[at]) <= now + rate.FURTHEST_START then break end
    call('LSET', list, at - 1, now)
  end
  if expired > 0 then call('LTRIM', list, expired, -1) end
  return window.starts - (#oldest > 0 and call('LLEN', list) or 0)
end

function rate.count(queue, list, window, starts)
  if #starts == 0 then return end
  call('RPUSH', list, unpack(starts))
  lifetimes.expire_at(queue, list, math.ceil(starts[#starts] + window.interval) + 1)
end

-- For a start that was not used. A refusal only costs that start.
function rate.uncount(list, start)
  redis.pcall('LREM', list, -1, start)
end

-- The moment after which a full list has room again.
function rate.full_until(list, window)
  return call('LINDEX', list, -window.starts) + window.interval
end

return rate
