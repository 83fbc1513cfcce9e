-- A debounce key's record is the claim of the message that holds it, with that of any `successor`
-- that waits for it. A successor lies among the delayed messages, with no due time as yet.
--
-- A claim has the message's `id`, `since` when its burst has lasted, when it is `due`, and the
-- microsecond in which it was first `enqueued`.

local adding = require('broker.enqueue.adding')
local backlog = require('features.partitions.backlog')
local clock = require('broker.lib.clock')
local ending = require('broker.settle.ending')
local expiry = require('broker.lib.expiry')
local fields = require('broker.lib.fields')
local leases = require('broker.lib.leases')
local messages = require('broker.lib.messages')
local presence = require('broker.lib.presence')
local waking = require('broker.lib.waking')
local whole = require('broker.lib.basics').whole

local call, now = redis.call, clock.now

local bursts = {}

local LARGE = 16384

-- A large message's claim has its fields in `outline`, so that it can be replaced without being
-- read.
local function outline_of(list)
  if fields.size(list) <= LARGE then return end
  local outline = {}
  for at, text in ipairs(list) do
    outline[at] = #text > LARGE and string.sub(text, 1, 1024) or text
  end
  return outline
end

local function message_with(queue, claim)
  if not claim.outline then return messages.find(queue, claim.id) end
  local found = presence.locate(queue, claim.id)
  if not found then return end
  local message = messages.of(claim.outline, found.entry)
  message.id, message.place = claim.id, found.place
  return message
end

local function will_run(queue, claim)
  local message = message_with(queue, claim)
  return message and expiry.is_bound_to_run(queue, message)
end

local function claims_of(queue, key)
  local record = queue:load('debounce', key)
  return { record, record and record.successor }
end

-- Cancel whatever waits under the key. Returns `since` when the burst has lasted, the `arrival` of
-- a message that was ready, and the claim of one that is `running`.
local function cancel_waiting(queue, key, cancelled)
  local record, found = queue:load('debounce', key) or {}, {}
  local function cancel(message)
    ending.finish(queue, message, 'cancelled')
    table.insert(cancelled, message.id)
  end
  local successor = record.successor and message_with(queue, record.successor)
  if successor then
    found.since = record.successor.since
    cancel(successor)
  end
  local holder = record.id and message_with(queue, record)
  if not holder then return found end
  if leases.is_leased(queue, holder) then
    found.running = record
    return found
  end
  if holder.place then found.since = record.since end
  found.arrival = holder.place == backlog.PLACE and backlog.arrival_of(queue, holder.id)
  cancel(holder)
  return found
end

function bursts.check(queue)
  queue:check('hash', 'debounce', 'moved', 'notes', 'errors')
  queue:check('zset', 'failing')
  adding.check_delayed(queue)
  backlog.check(queue)
end

-- Put a new message in the place of what waits under its key, and behind what runs.
function bursts.replace(queue, new)
  new.replaced = {}
  local terms, before = new.terms, cancel_waiting(queue, new.terms.debounce, new.replaced)
  new.since, new.is_held = math.min(before.since or now, now), before.running
  new.due = terms.delay and math.min(now + terms.delay, new.since + terms.debounce_max) + 1
    or terms.at
    or now
  -- It keeps the place of the one that it replaces, or steady writes could starve it. A
  -- partition's order is that of enqueueing, though.
  if not fields.get(new.fields, backlog.PARTITION) then new.arrival = before.arrival or nil end
end

function bursts.claim(queue, new)
  -- Microseconds are kept as text, since JSON here keeps only 14 digits.
  local claim = { id = new.id, since = new.since, due = new.due, outline = outline_of(new.fields) }
  claim.enqueued = whole(new.terms.enqueued or clock.micros)
  local running = new.is_held
  if running then
    running.successor = claim
    claim.arrival = new.due <= now and whole(backlog.next_arrival(queue)) or nil
  end
  queue:save('debounce', new.terms.debounce, running or claim)
end

-- One with no delay takes the place in its partition that it would have had at once.
local function release_successor(queue, successor)
  local packed = successor.arrival and call('HGET', queue:key('delayed:fields'), successor.id)
  if not packed then return waking.set_due(queue, 'delayed', successor.id, successor.due) end
  adding.promote(queue, successor.id, packed, tonumber(successor.arrival))
end

function bursts.release(queue, key, id)
  local record, successor = unpack(claims_of(queue, key))
  if successor and successor.id == id then
    record.successor = nil
    queue:save('debounce', key, record)
  elseif successor and record.id == id then
    queue:save('debounce', key, successor)
    release_successor(queue, successor)
  elseif record and record.id == id then
    call('HDEL', queue:key('debounce'), key)
  end
end

function bursts.release_if_gone(queue, key)
  local holder = queue:load('debounce', key).id
  if not presence.is_alive(queue, holder) then bursts.release(queue, key, holder) end
end

-- Whether a newer message would run in this one's place.
function bursts.has_successor(queue, key, id)
  local record, successor = unpack(claims_of(queue, key))
  return successor and record.id == id and will_run(queue, successor)
end

-- A dead letter keeps what `revive` needs.
function bursts.keep_times(queue, key, id, letter)
  for _, claim in ipairs(claims_of(queue, key)) do
    if claim.id == id then
      letter.enqueued = claim.enqueued
      if letter.due == math.huge then letter.due = claim.due end
    end
  end
end

-- Returns true if a message with its key that was enqueued after it runs or will.
function bursts.revive(queue, key, letter, terms)
  local enqueued = tonumber(letter.note.enqueued) or letter.note.parked_at * 1000
  for _, claim in ipairs(claims_of(queue, key)) do
    local is_newer = (tonumber(claim.enqueued) or math.huge) > enqueued
    if is_newer and will_run(queue, claim) then return true end
  end
  terms.debounce, terms.enqueued = key, enqueued
  terms.backlog = letter.map[backlog.PARTITION] or ''
end

return bursts
