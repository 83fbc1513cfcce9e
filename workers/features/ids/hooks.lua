-- Where chosen ids take part. Such a message's terms say that it `keeps_id`.

local now = require('broker.lib.clock').now
local whole = require('broker.lib.basics').whole

local hooks = {}

-- Of a score that is a time in milliseconds.
local SMALLEST_STEP = 2 ^ -11

local function is_kept(queue, id)
  local key = queue:key_for('result', id)
  return redis.call('EXISTS', key) == 1
    and not require('broker.lib.lifetimes').has_lapsed(queue, key)
end

function hooks.check_storing(queue, terms)
  if terms.keeps_id then queue:check('hash', 'moved') end
end

function hooks.storing(queue, new)
  if not new.terms.keeps_id then return end
  local is_taken = require('broker.lib.messages').find(queue, new.id)
    or require('broker.lib.presence').is_parked(queue, new.id)
    or is_kept(queue, new.id)
  return is_taken and new.id
end

-- Redis orders messages that are due in one millisecond by their ids, and chosen ones may sort in
-- any way. So a fraction of that millisecond keeps them in the order of their enqueue.
function hooks.stored(queue, new)
  if not new.terms.keeps_id or new.is_held or (new.due or 0) <= now then return end
  local key, due = queue:key('delayed'), math.floor(new.due)
  local last =
    redis.call('ZREVRANGEBYSCORE', key, '(' .. whole(due + 1), due, 'WITHSCORES', 'LIMIT', 0, 1)
  redis.call('ZADD', key, math.min(last[2] + SMALLEST_STEP, due + 1 - SMALLEST_STEP), new.id)
end

return hooks
