-- A leased entry takes up a place in its partition, if that is ordered or has a limit.
--
--   places         entry -> its partition
--   places:taken   partition -> how many of `places` are in it. The two change in one step.

local MAX_ENTRIES = require('broker.lib.basics').MAX_ENTRIES
local backlog = require('features.partitions.backlog')
local bulk = require('broker.lib.bulk')
local ending = require('broker.settle.ending')
local leases = require('broker.lib.leases')
local now = require('broker.lib.clock').now
local presence = require('broker.lib.presence')

local call = redis.call

-- A blocked partition is looked at this often, in case a deploy has changed its limits.
local places = { RECHECK = 60000 }

-- A place is kept until the lease ends. In an ordered partition it is kept until the message ends,
-- and one of these stands for the count. The second says that it had a message behind it.
local ORDERED, ORDERED_WITH_NEXT = 'o', 'f'

local has_checked = {}

function places.check(queue)
  if has_checked[queue] then return end
  queue:survey('places', 'places:taken')
  queue:check('hash', 'places', 'places:taken')
  backlog.check(queue)
  has_checked[queue] = true
end

-- What each of these partitions has `taken`, or false.
function places.taken(queue, partitions)
  return call('HMGET', queue:key('places:taken'), unpack(partitions))
end

function places.is_ordered(taken)
  return taken == ORDERED or taken == ORDERED_WITH_NEXT
end

function places.count_of(taken)
  return tonumber(taken) or taken and 1 or 0
end

-- Give an entry a place in a partition that has so many `taken`, and perhaps `has_more` messages.
function places.take(queue, limits, partition, entry, taken, has_more)
  local with_it = limits.ordered and (has_more and ORDERED_WITH_NEXT or ORDERED)
    or places.count_of(taken) + 1
  bulk.write('HSET', queue:key('places'), entry, partition)
  bulk.write('HSET', queue:key('places:taken'), partition, with_it)
  queue:note_use('places')
  queue:note_use('places:taken')
end

local function free(queue, entries)
  local partitions, freed = {}, {}
  for _, partition in ipairs(call('HMGET', queue:key('places'), unpack(entries))) do
    if partition then
      if not freed[partition] then partitions[#partitions + 1] = partition end
      freed[partition] = (freed[partition] or 0) + 1
    end
  end
  if #partitions == 0 then return end
  local taken, had_more = places.taken(queue, partitions), {}
  call('HDEL', queue:key('places'), unpack(entries))
  call('HDEL', queue:key('places:taken'), unpack(partitions))
  for at, partition in ipairs(partitions) do
    had_more[at] = taken[at] == ORDERED_WITH_NEXT
    local left = had_more[at] and 0 or places.count_of(taken[at]) - freed[partition]
    if left > 0 then bulk.write('HSET', queue:key('places:taken'), partition, left) end
  end
  for _, partition in ipairs(queue:uses('backlog:lanes') and partitions or {}) do
    backlog.unblock(queue, backlog.side_lanes(queue, partition), {}) -- first, as theirs are older
  end
  backlog.unblock(queue, partitions, had_more)
end

-- These entries have ended.
function places.release(queue, entries)
  bulk.run(free, queue, entries)
end

-- This entry's lease has ended, and it will run again.
function places.suspend(queue, entry)
  local partition = call('HGET', queue:key('places'), entry)
  if not partition then return end
  if not places.is_ordered(places.taken(queue, { partition })[1]) then
    return places.release(queue, { entry })
  end
  backlog.block(queue, partition, now + places.RECHECK)
end

-- Free the places of entries that a plain consumer has finished, or someone has deleted.
function places.tidy(queue)
  for _, entry in ipairs(call('HRANDFIELD', queue:key('places'), MAX_ENTRIES)) do
    local row = leases.at(queue, entry)
    if not row then
      places.release(queue, { entry })
    elseif leases.is_holding(row[2]) and not presence.has_entry(queue, entry) then
      ending.finish(queue, { entry = entry }, 'vanished')
    elseif leases.is_holding(row[2]) then
      places.suspend(queue, entry)
    end
  end
  if call('EXISTS', queue:key('places')) == 0 then call('DEL', queue:key('places:taken')) end
end

return places
