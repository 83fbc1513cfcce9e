-- Where the limits on a whole queue take part. A poll's terms may have `max_running`, with the
-- streams whose entries are `also_running`, and a `rate` with its `reservation`.

local hooks = {}

-- Places are counted from the pending lists themselves, so that a crash cannot leak one.
local function apply_max_running(poll)
  local leases, counts = require('broker.lib.leases'), poll.counts
  local on_hold = counts[leases.WAITING] + counts[leases.RETURNED] + counts[leases.SUSPECTS]
  local free = poll.terms.max_running - (poll.pending - on_hold)
  for _, stream in ipairs(poll.terms.also_running or {}) do
    -- The work goes on in another queue, and may have begun even if its message was put back.
    free = free - redis.call('XLEN', stream)
    poll.room_for_new = math.min(poll.room_for_new, free - on_hold)
  end
  poll.room = math.min(poll.room, free)
end

function hooks.polling(poll)
  if poll.terms.max_running then apply_max_running(poll) end
  if poll.terms.rate and poll.room > 0 then require('features.limits.pacing').plan(poll) end
end

function hooks.polled(poll)
  if poll.state == 'limited' then poll.limit = 'max_running' end
  if poll.limit and poll.terms.max_running then -- so that whoever frees a place wakes a worker
    redis.call('SET', poll.queue:key('limited'), 1, 'PX', poll.args.period + 1000)
  end
  if poll.starts then require('features.limits.pacing').record(poll) end
end

function hooks.given_back(queue, lease)
  if lease.start then require('features.limits.rate').uncount(queue:key('starts'), lease.start) end
end

return hooks
