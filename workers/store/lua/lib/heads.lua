-- The heads of partitions, and their way into the stream. This is the hot path of an ordered
-- queue, so a batch is kept in parallel lists, and what can be is read and written for all at once.
-- uses: claims

local NO_LIMITS = {}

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

-- Each partition's head, which is '' if it has none, and the id in that.
-- A key that was overwritten counts as empty, so that it stops no other partition.
local function find_heads(partitions)
  local items, ids, orders = {}, {}, order_of('')
  local by_arrival = goes_by_arrival()
  for at = 1, #partitions do
    local item = redis.pcall('ZRANGE', orders .. partitions[at], '0', '0')[1] or ''
    if by_arrival and item ~= '' and is_limited(partitions[at]) then
      item = oldest_item(partitions[at], item)
    end
    items[at], ids[at] = item, string.sub(item, ID_AT)
  end
  return items, ids
end

-- What `admit` has added to the stream, and `store_admitted` has yet to record.
local function new_admitted()
  local admitted = { ids = {}, entries = {}, partitions = {}, orders = {}, taken = {} }
  admitted.count, admitted.by_arrival = 0, goes_by_arrival()
  return admitted
end

-- Move a head into the stream and claim it. Its partition has so many places `taken`.
local function admit(admitted, partition, item, fields, taken)
  local entry = call('XADD', queue.stream, '*', unpack(fields))
  local at, order = admitted.count + 1, order_of(partition)
  admitted.count, admitted.ids[at], admitted.entries[at] = at, fields[2], entry
  admitted.partitions[at], admitted.orders[at], admitted.taken[at] = partition, order, taken
  if is_limited(partition) and limits.rate then count_start(partition) end
  add_claim(entry, fields, 1, nil, item)
  if admitted.by_arrival then
    call('ZREM', order, item)
  else
    call('ZREMRANGEBYRANK', order, '0', '0') -- quicker than by name
  end
end

-- Record where they are, take their places, and give a turn to each partition that may go on.
local function store_admitted(admitted)
  if admitted.count == 0 then return end
  remove_stored(admitted.ids)
  local all_have_more = call('EXISTS', unpack(admitted.orders)) == admitted.count
  local moved, places, is_ranked = {}, new_places(), is_in_use('backlog:ranked')
  for at, partition in ipairs(admitted.partitions) do
    local entry, own = admitted.entries[at], is_limited(partition) and limits or NO_LIMITS
    local has_more = all_have_more or call('EXISTS', admitted.orders[at]) == 1
    moved[2 * at - 1], moved[2 * at] = admitted.ids[at], entry
    if own.places then
      local kind = own.ordered and (has_more and ORDERED_WITH_NEXT or ORDERED)
      add_place(places, partition, entry, kind or count_of(admitted.taken[at]) + 1)
    end
    if not has_more then
      write('ZREM', 'backlog:partitions', partition)
    elseif not own.ordered then
      give_turn(partition, is_ranked and rank_in(first_item(partition)) or DEFAULT_RANK)
    end
  end
  write_all('HSET', 'moved', moved)
  take_places(places)
end
