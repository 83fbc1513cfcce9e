-- The one way in which a message ends: `release` and then `remove`, which takes a batch.
--
-- A message is as in lib/messages.lua, but may lack its `fields`. One that its worker settles has
-- only our own in its `map`, and may have `follow_ups`, a `result` and more from that worker.
-- It ends as 'acked', 'parked', 'cancelled', 'expired', or 'vanished' if someone else removed it.

local adding = require('broker.enqueue.adding')
local hooks = require('broker.lib.hooks')
local leases = require('broker.lib.leases')
local messages = require('broker.lib.messages')
local notes = require('broker.lib.notes')
local totals = require('broker.lib.totals')

local call = redis.call

local ending = {}

local NONE = {}
local has_checked = {}

function ending.remove_dead(queue, id)
  local note = call('HGET', queue:key('dead:notes'), id)
  if note then notes.release_error(queue, cmsgpack.unpack(note).error) end
  call('HDEL', queue:key('dead:fields'), id)
  call('HDEL', queue:key('dead:notes'), id)
  call('ZREM', queue:key('dead'), id)
end

-- Raise now if the message's ending would be refused partway.
function ending.check(queue, message)
  if not has_checked[queue] then
    queue:check('hash', 'moved', 'notes', 'errors')
    queue:check('zset', 'failing', 'retries')
    has_checked[queue] = true
  end
  local follow_ups = message.follow_ups or NONE
  for at = 1, #follow_ups do
    adding.check(queue:other(follow_ups[at].queue), follow_ups[at].terms)
  end
  hooks.each('check_ending', queue, message)
end

-- Store what follows from the ending, and release all that is kept beside the message.
function ending.release(queue, message, how)
  local entry, follow_ups = message.entry, message.follow_ups or NONE
  message.id, message.map = message.id or entry, message.map or NONE
  ending.check(queue, message)
  hooks.each('ending', queue, message, how)
  for at = 1, #follow_ups do
    local each = follow_ups[at]
    adding.add(queue:other(each.queue), each.fields, each.terms)
  end
  hooks.each('ended', queue, message, how)
  if not entry then return end
  if how ~= 'acked' then call('ZREM', queue:key('retries'), entry) end
  if queue:uses('cancelled') then call('HDEL', queue:key('cancelled'), entry) end
  notes.remove(queue, entry)
end

-- The messages themselves go last. A feature removes those in a place of its own at `ended`.
function ending.remove(queue, released)
  local entries, moved = {}, {}
  for at = 1, #released do
    local message = released[at]
    entries[#entries + 1] = message.entry
    if message.place == 'delayed' then adding.remove_delayed(queue, message.id) end
    if message.place == 'dead' then ending.remove_dead(queue, message.id) end
    if message.id ~= message.entry then moved[#moved + 1] = message.id end
  end
  if #entries > 0 then
    hooks.each('removing', queue, entries)
    call('XDEL', queue.stream, unpack(entries))
    -- There may be no group yet.
    redis.pcall('XACK', queue.stream, released[1].group or queue.group, unpack(entries))
  end
  if #moved > 0 then call('HDEL', queue:key('moved'), unpack(moved)) end
end

function ending.finish(queue, message, how)
  ending.release(queue, message, how)
  ending.remove(queue, { message })
end

-- Returns whether it did. A leased message is cancelled only with `running`. It is marked, and
-- ends when its lease does.
function ending.cancel(queue, message, running)
  if leases.is_cancelled(queue, message.entry) then return false end
  if not leases.is_leased(queue, message) then
    ending.finish(queue, message, 'cancelled')
    return true
  end
  if not running then return false end
  ending.check(queue, message)
  call('HSET', queue:key('cancelled'), message.entry, message.keep or 0)
  queue:note_use('cancelled')
  hooks.each('cancelling', queue, message)
  return true
end

-- End a message that was cancelled while it was leased, now that its lease is over. Its worker may
-- give its `progress`, and how long to `keep` its final state.
function ending.finish_if_cancelled(queue, entry, progress, keep)
  if not leases.is_cancelled(queue, entry) then return false end
  local message = messages.at(queue, entry) or { entry = entry }
  message.keep = keep or tonumber(call('HGET', queue:key('cancelled'), entry))
  message.progress = progress
  ending.finish(queue, message, 'cancelled')
  totals.add(queue, 'cancelled', 1)
  return true
end

return ending
