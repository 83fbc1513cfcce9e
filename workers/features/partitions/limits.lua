-- Whether a partition lets a message start. A poll's `partition_limits` have the most `places` in
-- each, whether each is `ordered`, and the window of its `rate`.

local backlog = require('features.partitions.backlog')
local fields = require('broker.lib.fields')
local leases = require('broker.lib.leases')
local messages = require('broker.lib.messages')
local notes = require('broker.lib.notes')
local now = require('broker.lib.clock').now
local places = require('features.partitions.places')
local rate = require('features.limits.rate')
local windows = require('features.limits.windows')

local call = redis.call

local limits = {}

local NONE = {}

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
  local reopens_at = own.rate
    and windows.closed_until(poll, starts_of(poll.queue, partition), own.rate)
  return reopens_at and math.min(reopens_at, now + places.RECHECK)
end

-- This comes after `held_until`, and before the claim itself.
function limits.count_start(poll, partition)
  local window = limits.of(poll, partition).rate
  if window then windows.count_start(poll, starts_of(poll.queue, partition), window) end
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

-- Have a claimed entry wait as a retry does.
function limits.hold_back(queue, entry, count, until_when)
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
  limits.hold_back(queue, entry, count, until_when)
  if needs_place then
    backlog.add_item(queue, partition, item)
    backlog.block(queue, partition, until_when)
  end
  return false
end

return limits
