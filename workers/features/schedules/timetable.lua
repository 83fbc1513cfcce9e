-- When stored schedules are due, and which worker fires them.
--
-- Every worker knows the earliest due time. The *firer*, which fired last, looks on time. The rest
-- look a little later, and take over only if it has done nothing for a while.
--
--   schedules:firing   the `firer` and when it last took ticks (`taken_at`); since when the fleet
--                      has `watched` the queue, and been `behind`; the `clock` at the last write;
--                      after a step back of that, the name from which to go on `rewinding`

local basics = require('broker.lib.basics')
local now = require('broker.lib.clock').now
local waking = require('broker.lib.waking')

local call = redis.call

local timetable = {}

local LEAST_STEP_BACK = 1000

function timetable.earliest(queue)
  return waking.earliest(queue, 'schedules:due')
end

function timetable.firing(queue)
  return basics.as_map(call('HGETALL', queue:key('schedules:firing')))
end

function timetable.has_stepped_back(firing)
  return now + LEAST_STEP_BACK < (tonumber(firing.clock) or 0)
end

-- After a step back, due times may lie far ahead, so all schedules need a look.
function timetable.note_clock(queue, firing)
  local key = queue:key('schedules:firing')
  if timetable.has_stepped_back(firing) then
    firing.rewinding = '-'
    call('HSET', key, 'rewinding', firing.rewinding)
  end
  call('HSET', key, 'clock', basics.whole(now))
end

-- For a producer. Workers need telling only if this comes before all else.
function timetable.add(queue, name, due)
  timetable.note_clock(queue, timetable.firing(queue))
  if due < (timetable.earliest(queue) or math.huge) then waking.wake_all(queue) end
  call('ZADD', queue:key('schedules:due'), basics.whole(due), name)
end

return timetable
