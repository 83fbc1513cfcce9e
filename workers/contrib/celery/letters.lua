-- Celery forgets a task that has failed, so an app may never look at its dead letters.

local fields = require('broker.lib.fields')

local letters = {}

local MOST_LETTERS, MOST_BYTES = 10000, 64 * 1048576

-- As many stay as would fit if all were like the newest. Only two go at a time, so that a single
-- large one does not push the others out.
function letters.drop_oldest(queue, newest)
  local most = math.min(MOST_LETTERS, math.ceil(MOST_BYTES / fields.size(newest.fields)))
  local surplus = math.min(2, redis.call('ZCARD', queue:key('dead')) - most)
  if surplus <= 0 then return end
  for _, id in ipairs(redis.call('ZRANGE', queue:key('dead'), 0, surplus - 1)) do
    require('broker.settle.ending').remove_dead(queue, id)
  end
end

return letters
