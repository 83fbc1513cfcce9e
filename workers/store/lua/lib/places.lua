-- A leased entry takes up a place in its partition, if that is ordered or has a limit.
--
--   places         entry -> the kind of its place, and its partition
--   places:taken   partition -> how many of `places` are in it. The two change in one step.
-- uses: backlog

-- A place is kept until the lease ends or, in an ordered partition, until the message does. The
-- last kind is an ordered one that had a message behind it when it was taken.
local LIMITED, ORDERED, ORDERED_WITH_NEXT = 'l', 'o', 'f'

-- A blocked partition is looked at this often, in case a deploy has changed its limits.
local RECHECK_BLOCKED = 60000

local function places_taken(partitions)
  return call('HMGET', key('places:taken'), unpack(partitions))
end

local function take_place(partition, entry, kind, taken)
  write('HSET', 'places', entry, kind .. partition)
  write('HSET', 'places:taken', partition, taken and taken + 1 or '1')
  note_use('places')
end

local function free_places(entries)
  local partitions, freed, has_next = {}, {}, {}
  for at, place in ipairs(call('HMGET', key('places'), unpack(entries))) do
    if place then
      local partition = string.sub(place, 2)
      if not freed[partition] then partitions[#partitions + 1] = partition end
      freed[partition] = (freed[partition] or 0) + 1
      has_next[partition] = string.sub(place, 1, 1) == ORDERED_WITH_NEXT
      write('HDEL', 'places', entries[at])
    end
  end
  for at, taken in ipairs(#partitions > 0 and places_taken(partitions) or {}) do
    local partition = partitions[at]
    local left = (tonumber(taken) or 0) - freed[partition]
    write(left > 0 and 'HSET' or 'HDEL', 'places:taken', partition, left > 0 and left or nil)
    unblock(partition, has_next[partition])
  end
end

-- These entries have ended.
local function release_places(entries)
  if is_in_use('places') then in_bulk(free_places, entries) end
end

-- This entry's lease has ended, and it will run again.
local function suspend_place(entry)
  local place = is_in_use('places') and call('HGET', key('places'), entry)
  if not place then return end
  if string.sub(place, 1, 1) == LIMITED then return release_places({ entry }) end
  block(string.sub(place, 2), now + RECHECK_BLOCKED)
end
