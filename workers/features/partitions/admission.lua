-- First deliveries, while there is a backlog.
--
-- An admitted message is added at the stream's end and leased at once. The group's last delivered
-- id must then move past it, or a reader would get it again. If that passes unread entries,
-- `skipped` holds the id after which they begin, and polls claim them from there.

local adding = require('broker.enqueue.adding')
local backlog = require('features.partitions.backlog')
local basics = require('broker.lib.basics')
local direct = require('features.partitions.direct')
local fields = require('broker.lib.fields')
local leases = require('broker.lib.leases')
local messages = require('broker.lib.messages')
local places = require('features.partitions.places')
local queues = require('broker.lib.queues')
local turns = require('features.partitions.turns')

local call, is_before = redis.call, basics.is_before

local admission = {}

-- Lua can pass only a few thousand arguments, as it must to move an entry.
local MOST_FIELDS = 1000

-- Move a new entry into the backlog. Returns true.
function admission.divert(poll, entry, list)
  local queue, message = poll.queue, messages.of(list, entry)
  poll:spend_step(list)
  if #list > 2 * MOST_FIELDS then
    local why = { reason = 'it has a partition or a priority, and over 1,000 fields', count = 0 }
    require('broker.settle.parking').park(queue, message, {}, why)
    poll:note_ending(message, 'parked')
    return true
  end
  backlog.add(queue, message.id, fields.without(list, fields.ID))
  call('HDEL', queue:key('moved'), message.id)
  call('XDEL', queue.stream, entry)
  call('XACK', queue.stream, queue.group, entry)
  return true
end

-- Once all that was started ahead of the skipped entries has ended, any reader can have them.
function admission.rewind(queue)
  local skipped = call('GET', queue:key('skipped'))
  if #call('XPENDING', queue.stream, queue.group, '(' .. skipped, '+', 1) > 0 then return end
  call('XGROUP', 'SETID', queue.stream, queue.group, skipped)
  call('DEL', queue:key('skipped'))
end

-- Reads the entries that nobody has been given, without moving the group's id.
local function unread_entries(poll, taking, last_delivered, skipped)
  local queue, reader = poll.queue, { after = skipped or last_delivered }
  local page, at = {}, 0
  local function advance()
    at = at + 1
    if not page[at] then
      local count = math.max(1, poll:next_read())
      page, at = call('XRANGE', queue.stream, '(' .. reader.after, '+', 'COUNT', count), 1
    end
    reader.is_at_end = not page[at] or page[at][1] == taking.first_admitted
  end
  function reader.next()
    while not reader.is_at_end and poll.steps_left > 0 do
      local entry, list = unpack(page[at])
      local is_taken = skipped and leases.at(queue, entry)
      reader.after = entry
      advance()
      if not is_taken then return entry, list end
      poll:spend_step(list)
    end
  end
  advance()
  return reader
end

-- Claim up to `limit` first deliveries, from the backlog and the stream in turn.
function admission.take(poll, limit)
  local queue, taking = poll.queue, { unleased = {} }
  direct.recall(queue)
  direct.consider(queue)
  local last_delivered = leases.group(queue)['last-delivered-id']
  local skipped = queue:uses('skipped') and call('GET', queue:key('skipped'))
  queue:check('hash', 'moved')
  places.check(queue)
  queues.check_key(queue:key('skipped'), 'string')
  call('XGROUP', 'SETID', queue.stream, queue.group, last_delivered) -- to be refused now, if at all
  local appended_before = adding.last_appended(queue)
  local unread = unread_entries(poll, taking, last_delivered, skipped)
  if not (unread.is_at_end or call('ZSCORE', queue:key('turns'), turns.STREAM)) then
    backlog.give_turn(queue, turns.STREAM, backlog.DEFAULT_RANK)
  end

  function taking.serve_stream()
    local entry, list = unread.next()
    if entry and poll:screen(entry, list) then
      poll:add_claim(entry, list, 1)
      table.insert(taking.unleased, entry)
    end
    if not unread.is_at_end then backlog.give_turn(queue, turns.STREAM, backlog.DEFAULT_RANK) end
  end

  -- What was admitted before a refusal is leased all the same, or it would lose its place in line.
  local refusal = basics.refusal_of(turns.serve, poll, poll.claimed + limit, taking)
  turns.lease_all(poll, taking)

  local newest = taking.last_admitted
    or is_before(last_delivered, unread.after) and unread.after
    or last_delivered
  -- An expiry may have added an entry that the reader has not seen, such as a join's callback.
  local any_unread = not unread.is_at_end or adding.last_appended(queue) ~= appended_before
  if any_unread and is_before(unread.after, newest) then
    call('SET', queue:key('skipped'), unread.after)
    queue:note_use('skipped')
  elseif skipped then
    call('DEL', queue:key('skipped'))
  end
  call('XGROUP', 'SETID', queue.stream, queue.group, newest)
  poll.last_read = newest
  if call('ZCARD', queue:key('turns')) == 1 then call('ZREM', queue:key('turns'), turns.STREAM) end
  if refusal then error(refusal, 0) end
end

return admission
