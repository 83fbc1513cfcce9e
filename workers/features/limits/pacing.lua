-- Under the queue's `rate`, a poll reserves a start for each claim, now or a little ahead. Their
-- times are the poll's `starts`, of which the first are `spare` ones, for messages that the worker
-- already has.

local clock = require('broker.lib.clock')
local rate = require('features.limits.rate')

local call, now, exact_now = redis.call, clock.now, clock.exact

local pacing = {}

local reopens_in

-- From how many milliseconds ahead, and up to how many, it may reserve; and how many spare starts.
local function reservation_of(poll)
  local earliest, latest, spare = unpack(poll.terms.reservation or { 0, 0, 0 })
  return earliest * 1000, latest * 1000, spare
end

-- The times of up to `most` further starts. If the limit allows fewer, also how long it is until
-- one more could be reserved.
local function next_starts(list, window, most, lead, reach)
  local left, starts = rate.starts_left(list, window), {}
  local last = tonumber(call('LINDEX', list, -1)) or 0
  local time = math.max(exact_now + lead, last <= now + rate.FURTHEST_START and last or 0)
  local latest, text = math.max(exact_now + reach, time), string.format('%.3f', time)
  -- Each start past those that are left follows, by one interval, the one `window.starts` before
  -- it.
  local first, free = math.max(0, -left), math.max(0, left)
  local earlier = left < most and call('LRANGE', list, first, first + most) or {}
  for at = 1, most do
    if at > free then
      local due = (earlier[at - free] or starts[at - window.starts]) + window.interval
      if due > latest then return starts, due - reach - exact_now end
      if due > time then
        time, text = due, string.format('%.3f', due)
      end
    end
    starts[at] = text
  end
  return starts
end

function pacing.plan(poll)
  local lead, reach, spare = reservation_of(poll)
  -- One more than there is room for, to learn whether the next poll has to wait.
  local list, most = poll.queue:key('starts'), spare + poll.room + 1
  poll.starts, reopens_in = next_starts(list, poll.terms.rate, most, lead, reach)
  poll.room = math.min(poll.room, #poll.starts - spare)
end

-- When the next claim would start, and the least time for which a start is reserved ahead.
function pacing.next_start(poll)
  if not poll.starts then return now, 0 end
  local lead, _, spare = reservation_of(poll)
  return poll.starts[spare + poll.claimed + 1], lead
end

-- Move the starts that no claim has yet.
function pacing.put_off(poll, by)
  local starts, _, _, spare = poll.starts, reservation_of(poll)
  for at = spare + poll.claimed + 1, #starts do
    starts[at] = string.format('%.3f', starts[at] + by)
  end
end

function pacing.record(poll)
  local _, _, spare = reservation_of(poll)
  local used = math.min(#poll.starts, spare + poll.claimed)
  if reopens_in and used == #poll.starts then
    poll.limit, poll.next_poll = 'rate', now + math.ceil(reopens_in)
    if poll.state == 'open' then poll.state = 'limited' end
  end
  poll.starts = { unpack(poll.starts, 1, used) }
  rate.count(poll.queue, poll.queue:key('starts'), poll.terms.rate, poll.starts)
end

return pacing
