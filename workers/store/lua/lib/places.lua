-- A leased entry takes up a place in its partition, if that is ordered or has a limit.
--
--   places         entry -> its partition
--   places:taken   partition -> how many of `places` are in it. The two change in one step.
-- uses: backlog

-- A place is kept until the lease ends. In an ordered partition it is kept until the message ends,
-- and one of these stands for the count. The second says that it had a message behind it.
local ORDERED, ORDERED_WITH_NEXT = 'o', 'f'

-- A blocked partition is looked at this often, in case a deploy has changed its limits.
local RECHECK_BLOCKED = 60000

local function places_taken(partitions)
  return call('HMGET', key('places:taken'), unpack(partitions))
end

local function count_of(taken)
  return tonumber(taken) or taken and 1 or 0
end

local function new_places()
  return { size = 0, by_entry = {}, by_partition = {} }
end

-- `taken` is what its partition has with it.
local function add_place(places, partition, entry, taken)
  local size, by_entry, by_partition = places.size + 2, places.by_entry, places.by_partition
  places.size, by_entry[size - 1], by_entry[size] = size, entry, partition
  by_partition[size - 1], by_partition[size] = partition, taken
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
  local partitions, freed, count = {}, {}, 0
  for at = 1, #places do
    local partition = places[at]
    if freed[partition] then
      freed[partition] = freed[partition] + 1
    elseif partition then
      count, freed[partition] = count + 1, 1
      partitions[count] = partition
    end
  end
  if count == 0 then return end
  local taken, had_more = places_taken(partitions), {}
  call('HDEL', key('places'), unpack(entries))
  call('HDEL', key('places:taken'), unpack(partitions))
  for at = 1, count do
    local partition = partitions[at]
    had_more[at] = taken[at] == ORDERED_WITH_NEXT
    local left = had_more[at] and 0 or count_of(taken[at]) - freed[partition]
    if left > 0 then write('HSET', 'places:taken', partition, left) end
  end
  unblock(partitions, had_more)
end

-- These entries have ended.
local function release_places(entries)
  if is_in_use('places') then in_bulk(free_places, entries) end
end

-- This entry's lease has ended, and it will run again.
local function suspend_place(entry)
  local partition = is_in_use('places') and call('HGET', key('places'), entry)
  if not partition then return end
  local taken = places_taken({ partition })[1]
  if taken ~= ORDERED and taken ~= ORDERED_WITH_NEXT then return release_places({ entry }) end
  block(partition, now + RECHECK_BLOCKED)
end
