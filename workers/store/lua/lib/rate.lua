-- A rate limit is a list of the times of recent starts, the oldest first.
-- `rate` has the most `starts` in any `interval`.

local function starts_left(list, rate)
  local oldest, expired = call('LRANGE', list, 0, MAX_ENTRIES), 0
  while oldest[expired + 1] and oldest[expired + 1] + rate.interval < now do
    expired = expired + 1
  end
  for at = #oldest, expired + 1, -1 do -- starts from before the clock stepped back count from now
    if tonumber(oldest[at]) > now then call('LSET', list, at - 1, now) end
  end
  if expired > 0 then call('LTRIM', list, expired, -1) end
  return rate.starts - (#oldest > 0 and call('LLEN', list) or 0)
end

local function record_starts(list, rate, count)
  for _ = 1, count do
    call('RPUSH', list, now)
  end
  if count > 0 then call('PEXPIRE', list, rate.interval + 1) end
end

-- When a full list has room again.
local function next_start(list, rate)
  return call('LINDEX', list, 0) + rate.interval + 1
end
