-- How long tasks have waited in Celery's lists, whose messages do not say when they were sent.
--
-- While a list has messages, a *mark* is made now and then: the time, and how many will have been
-- taken from that list once all that are there now have been. So an age is a lower bound.
--
--   celery:ages   `at`, the time of the last marks; `taken:LIST`; and `marks:LIST`, as JSON

local now = require('broker.lib.clock').now

local call = redis.call

local ages = {}

local NAME = 'celery:ages'
local BETWEEN_MARKS, KEEP, MOST_MARKS = 2000, 30000, 100

-- Those that have not been passed. Others may take from the list too, as `celery purge` does.
local function marks_of(queue, list, length)
  local taken, json = unpack(call('HMGET', queue:key(NAME), 'taken:' .. list, 'marks:' .. list))
  local marks, last = {}, (taken or 0) + length
  for _, mark in ipairs(json and length > 0 and cjson.decode(json) or {}) do
    if mark[2] > last - length then marks[#marks + 1] = { mark[1], math.min(mark[2], last) } end
  end
  return marks, last
end

-- The mark whose loss changes an age by the smallest share.
local function thin_out(marks)
  local best, least = 2, math.huge
  for at = 2, #marks - 1 do
    local share = (marks[at + 1][1] - marks[at - 1][1]) / (now - marks[at - 1][1] + 1)
    if share < least then
      best, least = at, share
    end
  end
  table.remove(marks, best)
end

function ages.mark(queue, lists)
  local key = queue:key(NAME)
  if math.abs(now - (call('HGET', key, 'at') or 0)) < BETWEEN_MARKS then return end
  for _, list in ipairs(lists) do
    local marks, last = marks_of(queue, list, call('LLEN', list))
    marks[#marks + 1] = { now, last }
    if #marks > MOST_MARKS then thin_out(marks) end
    call(
      'HSET',
      key,
      'at',
      require('broker.lib.basics').whole(now),
      'marks:' .. list,
      cjson.encode(marks)
    )
  end
  call('PEXPIRE', key, KEEP)
end

function ages.note_taken(queue, list, count)
  if queue:uses(NAME) then call('HINCRBY', queue:key(NAME), 'taken:' .. list, count) end
end

-- Since when its oldest message is known to wait.
function ages.oldest(queue, list, length)
  local first = marks_of(queue, list, length)[1]
  return first and first[1] or now
end

return ages
