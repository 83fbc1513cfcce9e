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

local function new_places()
  return { size = 0, by_entry = {}, by_partition = {} }
end

local function add_place(places, partition, entry, kind, taken)
  local size, by_entry, by_partition = places.size + 2, places.by_entry, places.by_partition
  places.size, by_entry[size - 1], by_entry[size] = size, entry, kind .. partition
  by_partition[size - 1], by_partition[size] = partition, taken and taken + 1 or '1'
  return places
end

local function take_places(places)
  if places.size == 0 then return end
  write_all('HSET', 'places', places.by_entry)
  write_all('HSET', 'places:taken', places.by_partition)
  note_use('places')
end

local function free_places(entries)
  local places = call('HMGET', key('places'), unpack(entries))
  local partitions, has_next, freed, count = {}, {}, {}, 0
  for at = 1, #places do
    local partition = places[at] and string.sub(places[at], 2)
    if freed[partition] then
      freed[partition] = freed[partition] + 1
    elseif partition then
      count, freed[partition] = count + 1, 1
      partitions[count] = partition
      has_next[count] = string.sub(places[at], 1, 1) == ORDERED_WITH_NEXT
    end
  end
  if count == 0 then return end
  local taken = places_taken(partitions)
  call('HDEL', key('places'), unpack(entries))
  for at = 1, count do
    local partition = partitions[at]
    local left = (tonumber(taken[at]) or 0) - freed[partition]
    write(left > 0 and 'HSET' or 'HDEL', 'places:taken', partition, left > 0 and left or nil)
  end
  unblock(partitions, has_next)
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
