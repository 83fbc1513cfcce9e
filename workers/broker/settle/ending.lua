-- How messages end. Only ack.lua goes around it, for those that need none of its steps.
--
-- A message is as in lib/messages.lua, but may lack its `fields`. One that its worker settles has
-- only our own in its `map`, and may have a `result`, and `follow_ups`, each with its queue's
-- names. It ends as 'acked', 'parked', 'cancelled', 'expired', or 'vanished' if someone else
-- removed it.

local adding = require('broker.enqueue.adding')
local hooks = require('broker.lib.hooks')
local leases = require('broker.lib.leases')
local messages = require('broker.lib.messages')
local notes = require('broker.lib.notes')
local refusal_of = require('broker.lib.basics').refusal_of
local totals = require('broker.lib.totals')

local call = redis.call

local ending = {}

local NONE = {}

local signs = {}
for _, sign in ipairs(hooks.at('sign')) do
  for _, name in ipairs({ sign() }) do
    signs[#signs + 1] = name
  end
end

function ending.remove_dead(queue, id)
  local note = call('HGET', queue:key('dead:notes'), id)
  if note then notes.release_error(queue, cmsgpack.unpack(note).error) end
  call('HDEL', queue:key('dead:fields'), id)
  call('HDEL', queue:key('dead:notes'), id)
  call('ZREM', queue:key('dead'), id)
end

-- Raise now if the ending of any of these would be refused partway.
function ending.check(queue, batch, how)
  queue:survey(unpack(signs))
  queue:check('hash', 'notes', 'errors')
  queue:check('zset', 'failing', 'retries')
  for at = 1, #batch do
    if batch[at].id ~= batch[at].entry then queue:check('hash', 'moved') end
    for _, each in ipairs(batch[at].follow_ups or NONE) do
      adding.check(queue:other(each), each.terms)
    end
  end
  hooks.each('check_ending', queue, batch, how)
end

-- What comes before the follow-ups does no harm if it is repeated.
local function prepare(queue, batch, how)
  ending.check(queue, batch, how)
  hooks.each('ending', queue, batch, how)
end

local function add_follow_ups(queue, message)
  for _, each in ipairs(message.follow_ups or NONE) do
    adding.add(queue:other(each), each.fields, each.terms)
  end
end

local function remove_entries(queue, entries, how, group)
  if how ~= 'acked' then call('ZREM', queue:key('retries'), unpack(entries)) end
  if queue:uses('cancelled') then call('HDEL', queue:key('cancelled'), unpack(entries)) end
  notes.remove(queue, entries)
  hooks.each('removing', queue, entries)
  call('XDEL', queue.stream, unpack(entries))
  redis.pcall('XACK', queue.stream, group or queue.group, unpack(entries)) -- there may be no group
end

-- The messages themselves go last. A feature removes those in a place of its own at `ended`.
local function conclude(queue, batch, how)
  hooks.each('ended', queue, batch, how)
  local entries, moved = {}, {}
  for at = 1, #batch do
    local message = batch[at]
    if message.entry then
      entries[#entries + 1] = message.entry
    elseif message.place == 'delayed' then
      adding.remove_delayed(queue, message.id)
    elseif message.place == 'dead' then
      ending.remove_dead(queue, message.id)
    end
    if message.id ~= message.entry then moved[#moved + 1] = message.id end
  end
  if #entries > 0 then remove_entries(queue, entries, how, batch[1].group) end
  if #moved > 0 then call('HDEL', queue:key('moved'), unpack(moved)) end
end

function ending.finish(queue, message, how)
  message.id, message.map = message.id or message.entry, message.map or NONE
  prepare(queue, { message }, how)
  add_follow_ups(queue, message)
  conclude(queue, { message }, how)
end

-- The same steps, each for a whole batch. A message that Redis refuses stays, with its `refusal`.
function ending.finish_all(queue, batch, how)
  hooks.each('single_out', queue, batch)
  local together, ended = {}, {}
  for at = 1, #batch do
    if not batch[at].is_alone then together[#together + 1] = batch[at] end
  end
  local is_refused = #together > 0 and refusal_of(prepare, queue, together, how)
  for at = 1, #batch do
    local message = batch[at]
    if is_refused or message.is_alone then
      message.refusal = refusal_of(ending.finish, queue, message, how)
    else
      if message.follow_ups then message.refusal = refusal_of(add_follow_ups, queue, message) end
      if not message.refusal then ended[#ended + 1] = message end
    end
  end
  if #ended > 0 then conclude(queue, ended, how) end
end

-- Have its worker stop the handler. Returns whether that is news.
local function force_stop(queue, entry)
  local note = queue:load('notes', entry) or {}
  if note.forced then return false end
  note.forced = true
  queue:save('notes', entry, note)
  return true
end

-- Returns whether it changed anything. A leased message is cancelled only with `running`. It is
-- marked, and ends when its lease does.
function ending.cancel(queue, message, running, force)
  if leases.is_cancelled(queue, message.entry) then
    return force and force_stop(queue, message.entry) or false
  end
  if not leases.is_leased(queue, message) then
    ending.finish(queue, message, 'cancelled')
    return true
  end
  if not running then return false end
  ending.check(queue, { message }, 'cancelled')
  call('HSET', queue:key('cancelled'), message.entry, message.keep or 0)
  queue:note_use('cancelled')
  hooks.each('cancelling', queue, { message })
  if force then force_stop(queue, message.entry) end
  return true
end

-- End a message that was cancelled while it was leased, now that its lease is over. A worker that
-- settles it gives its `lease`.
function ending.finish_if_cancelled(queue, entry, lease)
  if not leases.is_cancelled(queue, entry) then return false end
  local message = messages.at(queue, entry) or { entry = entry }
  lease = lease or NONE
  message.keep = lease.keep or tonumber(call('HGET', queue:key('cancelled'), entry))
  message.progress, message.summary = lease.progress, lease.summary
  ending.finish(queue, message, 'cancelled')
  totals.add(queue, 'cancelled', 1)
  return true
end

return ending
