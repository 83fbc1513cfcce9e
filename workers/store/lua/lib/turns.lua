-- Partitions take turns, and the head of each enters the stream if its limits let it start.
--
-- The turns are served in rounds. A round has each partition at most once, so it can make all its
-- writes at its end. What needs to see those writes, such as an expiry, ends the round.
-- uses: claims

-- The name under which the stream's own entries take their turn.
local STREAM_TURN = ''

local is_admitted, last_admitted = {}, nil

-- An ordered partition goes by arrival alone, so its head may be at any priority.
local function oldest_item(partition, first)
  local oldest, id, arrival = first, parts_of(first, partition)
  local other = id and first
  while other do
    other = first_items(partition, rank_in(other, partition) + 1)
    local _, others_arrival = parts_of(other or oldest, partition)
    if others_arrival < arrival then
      oldest, arrival = other, others_arrival
    end
  end
  return oldest
end

-- After a turn that admitted nothing, and may have changed anything in the partition.
local function give_next_turn(partition)
  local first = first_items(partition)
  if not first then return call('ZREM', key('turns'), partition) end
  give_turn(partition, rank_in(first, partition))
end

local function resume_retry(partition, item, entry)
  spend_step()
  call('ZREM', key('backlog:order'), item)
  local row, note = pending_of(WAITING, 1, entry, entry)[1], note_of(entry)
  if row and note and note.isolate then
    put_back(entry, row[4], note)
  elseif row then
    take(entry, row[4])
    hand_over()
  end
  give_next_turn(partition)
end

local function drop_head(partition, item, id, fields)
  if fields then
    local message = message_of(fields)
    message.id, message.backlog = id, true
    expire(message)
  else
    spend_step()
    remove_item(id, item)
  end
  give_next_turn(partition)
end

-- Give a partition its turn, in which so many places are `taken`. Returns the entry that it added
-- to the stream, or else perhaps what must be done for it once the round has ended.
local function serve(partition, rank, taken)
  local item, following = first_items(partition)
  if not item then return spend_step() end
  local has_limits = is_limited(partition)
  local is_ordered = has_limits and limits.ordered
  if is_in_use('backlog:ranked') then
    item = is_ordered and oldest_item(partition, item) or item
    if rank_in(item, partition) > rank then -- it ranked by a message that is gone, or not its head
      spend_step()
      return give_turn(partition, rank_in(item, partition))
    end
  end

  local id, arrival = parts_of(item, partition)
  local packed = id and call('HGET', key('backlog:fields'), id)
  local fields = packed and cmsgpack.unpack(packed)
  if id and (not fields or has_expired(fields)) then
    return nil, { drop_head, partition, item, id, fields }
  end
  local until_when = has_limits and (taken or limits.rate) and held_until(partition, taken)
  if until_when then
    spend_step()
    return block(partition, until_when)
  end
  if not id then return nil, { resume_retry, partition, item, arrival } end

  local entry = append_as(id, fields)
  remove_item(id, item)
  add_claim(entry, fields, 1, nil, math.floor(arrival / 1000))
  if has_limits and limits.rate then count_start(partition) end
  if is_ordered then
    take_place(partition, entry, following and ORDERED_WITH_NEXT or ORDERED, taken)
    return entry
  end
  if has_limits and limits.places then take_place(partition, entry, LIMITED, taken) end
  if following then give_turn(partition, rank_in(following, partition)) end
  return entry
end

-- Returns how many turns it served, and what must be done next.
local function serve_round(size, entries, serve_stream)
  local first = earliest(key('turns'))
  if not first then return { 0 } end
  local rank = rank_of_turn(first)
  local last = (rank + 1) * TURNS_PER_RANK - 1
  local partitions = call('ZRANGEBYSCORE', key('turns'), first, last, 'LIMIT', 0, size)
  local taken = limits and limits.places and places_taken(partitions) or {}
  local served, entry, afterwards = 0, nil, nil
  while partitions[served + 1] and not afterwards and room_left() > 0 do
    served = served + 1
    if partitions[served] == STREAM_TURN then
      afterwards = { serve_stream }
    else
      entry, afterwards = serve(partitions[served], rank, taken[served])
      if afterwards then give_turn(partitions[served], rank) end -- in case that is refused
      if entry then
        entries[#entries + 1], is_admitted[entry], last_admitted = entry, true, entry
      end
    end
  end
  call('ZREMRANGEBYRANK', key('turns'), 0, served - 1)
  return { served, afterwards }
end

-- Serve turns until the poll has claimed `limit`, and list the `entries` that are admitted.
local function serve_turns(limit, entries, serve_stream)
  local size = limit
  while #claimed < limit and room_left() > 0 do
    local served, afterwards =
      unpack(in_bulk(serve_round, math.min(size, limit - #claimed), entries, serve_stream))
    if served == 0 then return end
    if afterwards then afterwards[1](unpack(afterwards, 2, 5)) end
    size = 2 * served -- or rounds that keep ending early would each read every turn
  end
end
