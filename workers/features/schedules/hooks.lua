-- Where stored schedules take part. See timetable.lua.

local hooks = {}

-- A worker registers when it boots or reconnects, and when its bell has rung.
function hooks.polled(poll)
  if not poll.args.record then return end
  poll.next_tick = require('broker.lib.waking').earliest(poll.queue, 'schedules:due')
end

function hooks.worker_left(queue)
  if queue:uses('schedules:firing') and redis.call('EXISTS', queue:key('workers')) == 0 then
    redis.call('HDEL', queue:key('schedules:firing'), 'firer', 'watched')
  end
end

return hooks
