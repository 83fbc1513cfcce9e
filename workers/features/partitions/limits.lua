-- Whether a partition lets a message start. A poll's `partition_limits` have the most `places` in
-- each, whether each is `ordered`, and the window of its `rate`.

local backlog = require('features.partitions.backlog')
local fields = require('broker.lib.fields')
local leases = require('broker.lib.leases')
local messages = require('broker.lib.messages')
local notes = require('broker.lib.notes')
local now = require('broker.lib.clock').now
local pacing = require('features.limits.pacing')
local places = require('features.partitions.places')
local rate = require('features.limits.rate')

local call = redis.call

local limits = {}

local NONE = {}
-- A partition's margin is up to this much wider than the queue's. Under equal rates it would miss
-- every other start by that, so the starts are put off instead.
local MOST_PUT_OFF = 2

local starts_left = {}

-- Messages with no partition have none.
function limits.of(poll, partition)
  return partition ~= '' and poll.terms.partition_limits or NONE
end

local function starts_of(queue, partition)
  return queue:key('starts:' .. partition)
end

-- If the partition's limits hold back a start while so many places are `taken`, when to look again.
function limits.held_until(poll, partition, taken)
  local own = limits.of(poll, partition)
  if taken and own.places and places.count_of(taken) >= own.places then
    return now + places.RECHECK
  end
  if not own.rate then return end
  local list = starts_of(poll.queue, partition)
  starts_left[partition] = starts_left[partition] or rate.starts_left(list, own.rate)
  if starts_left[partition] > 0 then return end
  local full_until, start, lead = rate.full_until(list, own.rate), pacing.next_start(poll)
  local early_by = full_until - start
  if early_by < 0 then return end
  if poll.starts and early_by < MOST_PUT_OFF then return pacing.put_off(poll, early_by + 0.001) end
  return math.min(math.floor(full_until - lead) + 1, now + places.RECHECK)
end

-- This comes after `held_until`, and before the claim itself.
function limits.count_start(poll, partition)
  local window = limits.of(poll, partition).rate
  if not window then return end
  rate.count(poll.queue, starts_of(poll.queue, partition), window, { (pacing.next_start(poll)) })
  starts_left[partition] = starts_left[partition] - 1
end

-- Whether its partition lets an entry start for the first time. If so, that has been counted.
function limits.start(poll, partition, entry)
  local queue, own = poll.queue, limits.of(poll, partition)
  if own.places then places.check(queue) end
  local taken = own.places
    and not queue:lacks('places:taken')
    and places.taken(queue, { partition })[1]
  if limits.held_until(poll, partition, taken) then return false end
  if own.places then places.take(queue, own, partition, entry, taken) end
  limits.count_start(poll, partition)
  return true
end

function limits.uncount_start(queue, lease)
  local name = fields.get(messages.fields_at(queue, lease.entry) or {}, backlog.PARTITION)
  if name then rate.uncount(starts_of(queue, backlog.partition_named(name)), lease.counted_at) end
end

local function hold_back(queue, entry, count, until_when)
  local note = notes.of(queue, entry) or {}
  note.is_held_back = true -- so its time in `retries` is no due time of its own
  queue:save('notes', entry, note)
  call('ZADD', queue:key('retries'), until_when, entry)
  queue:note_use('retries')
  leases.hand_to(queue, leases.WAITING, entry, count, 0)
end

-- Whether its partition lets an entry start again. If not, it waits at the partition's head.
function limits.may_restart(poll, entry, list, count)
  local queue, partition = poll.queue, backlog.partition_named(fields.get(list, backlog.PARTITION))
  local own = limits.of(poll, partition)
  if own == NONE then return true end
  places.check(queue)
  queue:check('zset', 'retries')
  queue:check('hash', 'notes')
  backlog.check(queue, partition)
  local needs_place = call('HEXISTS', queue:key('places'), entry) == 0
  local taken = needs_place and places.taken(queue, { partition })[1]
  local until_when, item = limits.held_until(poll, partition, taken), backlog.item_of_retry(entry)
  if not until_when then
    backlog.remove_item(queue, partition, item)
    if needs_place and own.places then places.take(queue, own, partition, entry, taken) end
    limits.count_start(poll, partition)
    return true
  end
  poll:spend_step(list)
  hold_back(queue, entry, count, until_when)
  if needs_place then
    backlog.add_item(queue, partition, item)
    backlog.block(queue, partition, until_when)
  end
  return false
end

return limits
