-- Whether a queue has a backlog at all. Every poll asks, so this is kept apart from the rest.

local signs = {}

local KEYS_OF_BACKLOG = {
  'backlog',
  'backlog:fields',
  'backlog:partitions',
  'backlog:ranked',
  'backlog:lanes',
  'turns',
  'blocked',
  'skipped',
  'held', -- of task_limits, whose lanes are the backlog's
}

local has_surveyed = {}

function signs.survey(queue)
  if has_surveyed[queue] then return end
  has_surveyed[queue] = true
  queue:survey(unpack(KEYS_OF_BACKLOG))
end

function signs.is_known_empty(queue)
  return queue:lacks('backlog') and queue:lacks('backlog:partitions')
end

-- Whether messages wait that no read of the stream would find.
function signs.has_turns(queue)
  if queue:lacks('turns') and queue:lacks('skipped') then return false end
  return redis.call('EXISTS', queue:key('turns'), queue:key('skipped')) > 0
end

return signs
