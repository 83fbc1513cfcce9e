-- One poll: how much it may claim, and what it has.
--
-- It has the script's `args`, the features' `terms`, and the `counts` of pending entries by
-- consumer, which are `pending` in all. At `polling`, features may lower its `room`, and its
-- `room_for_new` messages. It `has_looked` for messages unless it was paused or had no room.

local basics = require('broker.lib.basics')
local bulk = require('broker.lib.bulk')
local ending = require('broker.settle.ending')
local expiry = require('broker.lib.expiry')
local fields = require('broker.lib.fields')
local hooks = require('broker.lib.hooks')
local leases = require('broker.lib.leases')
local messages = require('broker.lib.messages')
local now = require('broker.lib.clock').now
local totals = require('broker.lib.totals')

local call, MAX_ENTRIES, MAX_BYTES = redis.call, basics.MAX_ENTRIES, basics.MAX_BYTES

local polls = {}
local Poll = {}
Poll.__index = Poll

function polls.begin(queue, args)
  local room, counts, pending = math.min(args.want, MAX_ENTRIES), leases.totals(queue)
  return setmetatable({
    queue = queue,
    args = args,
    terms = args.terms,
    worker = args.worker,
    counts = counts,
    pending = pending,
    room = room,
    room_for_new = room,
    claims = {},
    claimed = 0,
    bytes = 0,
    steps_left = 2 * MAX_ENTRIES, -- messages that it looks at and does not claim cost time too
    ended = {},
    next_poll = math.huge,
  }, Poll)
end

function Poll:is_spent()
  return self.bytes >= MAX_BYTES or self.steps_left <= 0
end

function Poll:room_left()
  return self:is_spent() and 0 or self.room - self.claimed
end

-- How many entries to read next. Their sizes are known only once they are read.
function Poll:next_read()
  return math.min(self:room_left(), self.claimed + 1, bulk.MOST_READ_AT_ONCE)
end

function Poll:spend_step(list)
  local for_size = list and fields.size(list) / MAX_BYTES * MAX_ENTRIES or 0
  self.steps_left = self.steps_left - 1 - for_size
end

function Poll:last_delivered()
  return self.last_read or leases.group(self.queue)['last-delivered-id']
end

function Poll:again_by(moment)
  self.next_poll = math.min(self.next_poll, moment or math.huge)
end

-- `arrival` is the microsecond from which it waited outside the stream.
function Poll:add_claim(entry, list, count, note, arrival)
  if self.screens_all then hooks.each('starting', self, entry, list) end
  self.claimed, self.bytes = self.claimed + 1, self.bytes + fields.size(list)
  self.claims[self.claimed] = { entry, list, count, note or false, arrival or false }
end

function Poll:note_ending(message, outcome)
  table.insert(self.ended, { message.id, fields.task_in(message.map.data) or false, outcome })
end

function Poll:expire(message)
  self:spend_step(message.fields)
  ending.finish(self.queue, message, 'expired')
  totals.add(self.queue, 'expired', 1)
  self:note_ending(message, 'expired')
end

-- Whether a new entry may start.
function Poll:screen(entry, list)
  if #list == 2 and not self.screens_all then return true end
  if expiry.has_expired(self.queue, list) then return self:expire(messages.of(list, entry)) end
  return not hooks.first('diverts', self, entry, list)
end

function Poll:read_new(limit)
  local queue = self.queue
  local stream, group, worker = queue.stream, queue.group, self.worker
  while limit > 0 and self:room_left() > 0 do
    local step = math.min(limit, self:next_read())
    local read = call('XREADGROUP', 'GROUP', group, worker, 'COUNT', step, 'STREAMS', stream, '>')
    local entries = read and read[1][2] or {}
    for _, found in ipairs(entries) do
      self.last_read = found[1]
      local may_start = self:screen(found[1], found[2])
      if may_start and self.bytes < MAX_BYTES then
        self:add_claim(found[1], found[2], 1)
        limit = limit - 1
      elseif may_start then
        leases.put_back(queue, found[1], 0)
      end
    end
    if #entries < step then break end
  end
end

local function note_at(queue, entry)
  return queue:uses('notes') and call('HGET', queue:key('notes'), entry)
end

-- Claim an entry of a holding consumer that has been delivered `count` times, unless it ends or
-- must wait. Entries are taken singly, since any may be large.
function Poll:take(entry, count, note)
  local queue = self.queue
  if ending.finish_if_cancelled(queue, entry) then return end
  local found = call('XCLAIM', queue.stream, queue.group, self.worker, '0', entry)[1]
  call('ZREM', queue:key('retries'), entry)
  local list = found and found[2]
  if not list then return ending.finish(queue, { entry = entry }, 'vanished') end
  if expiry.has_expired(queue, list, entry, count) then
    return self:expire(messages.of(list, entry))
  end
  if hooks.first('holds_back', self, entry, list, count) then return end
  self:add_claim(entry, list, count + 1, note or note_at(queue, entry))
end

-- The same for one that has waited. A suspect that a feature held back must still run alone.
function Poll:take_retry(entry, count)
  local json = note_at(self.queue, entry)
  local note = json and string.find(json, '"isolate"', 1, true) and cjson.decode(json)
  if not (note and note.isolate) then return self:take(entry, count, json) end
  call('ZREM', self.queue:key('retries'), entry)
  leases.put_back(self.queue, entry, count, note)
  self:again_by(now)
end

return polls
