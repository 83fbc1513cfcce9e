-- A rate limit is a list of the times of recent and reserved starts, the oldest first.
-- `rate` has the most `starts` in any `interval`.
-- uses: lifetimes

-- No start is reserved further ahead, so a later one is from before the clock stepped back.
local FURTHEST_START = 250

local function starts_left(list, rate)
  local oldest, expired = call('LRANGE', list, 0, MAX_ENTRIES), 0
  while oldest[expired + 1] and oldest[expired + 1] + rate.interval < now do
    expired = expired + 1
  end
  for at = #oldest, expired + 1, -1 do
    if tonumber(oldest[at]) <= now + FURTHEST_START then break end
    call('LSET', list, at - 1, now)
  end
  if expired > 0 then call('LTRIM', list, expired, -1) end
  return rate.starts - (#oldest > 0 and call('LLEN', list) or 0)
end

local function record_starts(list, rate, starts)
  if #starts == 0 then return end
  call('RPUSH', list, unpack(starts))
  expire_at(list, math.ceil(starts[#starts] + rate.interval) + 1)
end

-- The moment after which a full list has room again.
local function next_start(list, rate)
  return call('LINDEX', list, -rate.starts) + rate.interval
end

-- The times of up to `most` further starts, between `rate.earliest` and `rate.latest` from now.
-- If the limit allows fewer, also how long it is until one more could be reserved.
local function plan_starts(list, rate, most)
  local left, starts = starts_left(list, rate), {}
  local last = tonumber(call('LINDEX', list, -1)) or 0
  local time = math.max(exact_now + rate.earliest, last <= now + FURTHEST_START and last or 0)
  local latest, text = math.max(exact_now + rate.latest, time), string.format('%.3f', time)
  -- Each start past those that are left follows, by one interval, the one `rate.starts` before it.
  local first = math.max(0, -left)
  local earlier = left < most and call('LRANGE', list, first, first + most) or {}
  local free = math.max(0, left)
  for at = 1, most do
    if at > free then
      local due = (earlier[at - free] or starts[at - rate.starts]) + rate.interval
      if due > latest then return starts, due - rate.latest - exact_now end
      if due > time then
        time, text = due, string.format('%.3f', due)
      end
    end
    starts[at] = text
  end
  return starts
end
