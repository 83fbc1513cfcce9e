-- The one way into a queue.
--
-- A message's `terms` say how it is stored. Times are in milliseconds.
--   `id`                         for it to go by if it cannot enter the stream at once
--   `keeps_id`                   it goes by that id in any case
--   `delay` or `at`              when it is due
--   `expires_in` or `expires_at` after when it must not start
--   `revived`                    the dead letter that it was
-- Features have further ones.

local bulk = require('broker.lib.bulk')
local fields = require('broker.lib.fields')
local hooks = require('broker.lib.hooks')
local now = require('broker.lib.clock').now
local queues = require('broker.lib.queues')
local waking = require('broker.lib.waking')
local whole = require('broker.lib.basics').whole

local call = redis.call

local adding = {}

local last_appended = {}

local function append(queue, list)
  last_appended[queue] = call('XADD', queue.stream, '*', unpack(list))
  return last_appended[queue]
end

-- The last entry that this call has added for any reader to take.
function adding.last_appended(queue)
  return last_appended[queue]
end

-- Add an entry for a message that already has an id.
function adding.append_as(queue, id, list)
  queue:check('hash', 'moved')
  fields.add(list, fields.ID, id)
  bulk.write('HSET', queue:key('moved'), id, append(queue, list))
end

function adding.remove_delayed(queue, id)
  bulk.write('HDEL', queue:key('delayed:fields'), id)
  bulk.write('ZREM', queue:key('delayed'), id)
end

-- A delayed message, as it is `packed`, has fallen due. It may take an earlier `arrival`'s place.
function adding.promote(queue, id, packed, arrival)
  local list = packed and cmsgpack.unpack(packed)
  if list and not hooks.first('keep_ready', queue, id, list, arrival) then
    adding.append_as(queue, id, list)
  end
  adding.remove_delayed(queue, id)
end

function adding.check_delayed(queue)
  queue:check('zset', 'delayed')
  queue:check('hash', 'delayed:fields')
end

-- Raise now if `add` would be refused partway.
function adding.check(queue, terms)
  queues.check_key(queue.stream, 'stream')
  if not next(terms) then return end
  if terms.delay or terms.at then adding.check_delayed(queue) end
  hooks.each('check_storing', queue, terms)
end

local function store(queue, new)
  local id, list = new.id, new.fields
  if new.is_held or (new.due or now) > now then
    call('HSET', queue:key('delayed:fields'), id, cmsgpack.pack(list))
    waking.set_due(queue, 'delayed', id, new.is_held and math.huge or new.due)
  elseif id and hooks.first('keep_ready', queue, id, list, new.arrival) then
    return
  elseif new.terms.revived or new.terms.keeps_id then
    adding.append_as(queue, id, list)
  else
    new.id = append(queue, list)
  end
end

-- Returns the message's id, and those of any that it has `replaced`.
--
-- At `storing`, a feature may move its `due` time, give it an earlier `arrival`'s place, or say
-- that it `is_held` until that feature promotes it.
function adding.add(queue, list, terms)
  if not next(terms) then return append(queue, list) end
  local new = { id = terms.id, fields = list, terms = terms }
  new.due = terms.at or terms.delay and now + terms.delay + 1
  local stand_in = hooks.first('storing', queue, new)
  if stand_in then return stand_in end
  new.expires_at = terms.expires_at
    or terms.expires_in and math.max(new.due or now, now) + terms.expires_in
  if new.expires_at then fields.add(list, fields.EXPIRES, whole(new.expires_at)) end
  store(queue, new)
  hooks.each('stored', queue, new)
  return new.id, new.replaced
end

return adding
