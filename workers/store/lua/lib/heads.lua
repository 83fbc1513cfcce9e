-- The heads of partitions, and their way into the stream. This is the hot path of an ordered
-- queue, so a batch is kept in parallel lists, and what can be is read and written for all at once.
-- uses: claims

-- An ordered partition goes by arrival alone, so its head may be at any priority.
local function goes_by_arrival()
  return limits and limits.ordered and is_in_use('backlog:ranked')
end

local function oldest_item(partition, first)
  local oldest, id, arrival = first, parts_of(first)
  local other = id and first
  while other do
    other = first_item(partition, rank_in(other) + 1)
    local _, others_arrival = parts_of(other or oldest)
    if others_arrival < arrival then
      oldest, arrival = other, others_arrival
    end
  end
  return oldest
end

-- Each partition's head, which is '' if it has none, the id in that, and an item behind it.
-- A key that was overwritten counts as empty, so that it stops no other partition.
local function find_heads(partitions)
  local items, ids, following, orders = {}, {}, {}, order_of('')
  local by_arrival = goes_by_arrival()
  for at = 1, #partitions do
    local first = redis.pcall('ZRANGE', orders .. partitions[at], '0', '1')
    local item = first[1] or ''
    if by_arrival and first[2] and is_limited(partitions[at]) then
      item = oldest_item(partitions[at], item)
    end
    items[at], ids[at], following[at] = item, string.sub(item, ID_AT), first[2] or false
  end
  return items, ids, following
end

-- What `admit` has added to the stream, and `store_admitted` has yet to record.
local function new_admitted()
  return { count = 0, ids = {}, moved = {}, places = new_places(), by_arrival = goes_by_arrival() }
end

-- Move a head into the stream and claim it. Its partition has so many places `taken`.
local function admit(admitted, partition, item, following, fields, taken)
  local id, entry = fields[2], call('XADD', queue.stream, '*', unpack(fields))
  local count, moved = admitted.count + 1, admitted.moved
  admitted.count, admitted.ids[count], moved[2 * count - 1], moved[2 * count] = count, id, id, entry
  add_claim(entry, fields, 1, nil, string.sub(item, ARRIVAL_AT, ID_AT - 1))
  if following and not admitted.by_arrival then
    call('ZREMRANGEBYRANK', order_of(partition), '0', '0') -- quicker than by name
  else
    remove_item(partition, item)
  end

  local own = partition ~= NO_PARTITION and limits
  if own and own.places then
    local kind = own.ordered and (following and ORDERED_WITH_NEXT or ORDERED) or LIMITED
    add_place(admitted.places, partition, entry, kind, taken)
  end
  if following and not (own and own.ordered) then give_turn(partition, rank_in(following)) end
  if own and own.rate then count_start(partition) end
end

-- It also adds their entries to `entries`.
local function store_admitted(admitted, entries)
  if admitted.count == 0 then return end
  write_all('HSET', 'moved', admitted.moved)
  remove_stored(admitted.ids)
  take_places(admitted.places)
  local before = #entries
  for at = 1, admitted.count do
    entries[before + at] = admitted.moved[2 * at]
  end
end
