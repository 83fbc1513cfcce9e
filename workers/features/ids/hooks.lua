-- Where chosen ids take part. Such a message's terms say that it `keeps_id`, and which task it
-- is the `id_of`.

local now = require('broker.lib.clock').now
local whole = require('broker.lib.basics').whole

local hooks = {}

-- Of a score that is a time in milliseconds.
local SMALLEST_STEP = 2 ^ -11

local function task_with(queue, id)
  local fields, live = require('broker.lib.fields'), require('broker.lib.messages').find(queue, id)
  if live then return fields.task_in(live.map.data) end
  local letter = redis.call('HGET', queue:key('dead:notes'), id)
  if letter then return cmsgpack.unpack(letter).task end
  return require('features.results.records').read(queue, id).task
end

local function is_taken(queue, id)
  local presence, kept = require('broker.lib.presence'), queue:key_for('result', id)
  if presence.is_alive(queue, id) or presence.is_parked(queue, id) then return true end
  return redis.call('EXISTS', kept) == 1
    and not require('broker.lib.lifetimes').has_lapsed(queue, kept)
end

function hooks.check_storing(queue, terms)
  if not terms.keeps_id then return end
  queue:check('hash', 'moved')
  local other = terms.id_of and is_taken(queue, terms.id) and task_with(queue, terms.id)
  if other and other ~= terms.id_of then
    error('IDTAKEN a message of another task has that id: put the name of the task in it', 0)
  end
end

function hooks.storing(queue, new)
  return new.terms.keeps_id and is_taken(queue, new.id) and new.id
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
