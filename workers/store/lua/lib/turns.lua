-- Partitions take turns, and the head of each enters the stream if its limits let it start.
--
-- The turns are served in rounds. A round has each partition at most once, so it can make most of
-- its writes at its end. What needs to see those writes, such as an expiry, ends the round.
-- uses: heads

-- The name under which the stream's own entries take their turn. No escaped name has braces.
local STREAM_TURN = '{}'

local first_admitted, last_admitted

-- After a turn that admitted nothing, and may have changed anything in the partition.
local function give_next_turn(partition)
  local first = first_item(partition)
  if not first then return call('ZREM', key('turns'), partition) end
  give_turn(partition, rank_in(first))
end

local function resume_retry(partition, item, entry)
  remove_item(partition, item)
  local row, note = pending_of(WAITING, 1, entry, entry)[1], note_of(entry)
  if row and note and note.isolate then
    call('ZREM', key('retries'), entry)
    put_back(entry, row[4], note)
  elseif row then
    take(entry, row[4])
  end
  spend_step()
  give_next_turn(partition)
end

local function drop_head(partition, item, id, fields)
  if fields then
    local message = message_of(fields)
    message.backlog = true
    expire(message)
  else
    spend_step()
    remove_stored({ id })
    remove_item(partition, item)
  end
  give_next_turn(partition)
end

-- Returns whether the head may not be admitted, and perhaps a function to call after the round.
local function hold_back(partition, rank, taken, item, fields)
  local id, entry = parts_of(item)
  if item == '' or rank_in(item) > rank then -- it ranked by a message that is gone, or not its head
    spend_step()
    if item ~= '' then give_turn(partition, rank_in(item)) end
    return true
  end
  if id and (not fields or has_expired(fields)) then
    return true, function()
      drop_head(partition, item, id, fields)
    end
  end
  local until_when = held_until(partition, taken)
  if until_when then
    spend_step()
    block(partition, until_when)
    return true
  end
  if id then return false end
  return true, function()
    resume_retry(partition, item, entry)
  end
end

-- Returns how many of these turns it served, and perhaps what must be done next.
local function serve(partitions, rank, admitted)
  local items, ids = find_heads(partitions)
  local read = reader_of('backlog:fields', ids)
  local taken = limits and limits.places and places_taken(partitions) or {}
  local checks_all = is_in_use('backlog:ranked') or limits and limits.rate
  for at = 1, #partitions do
    if room_left() <= 0 then return { at - 1 } end
    local partition, packed = partitions[at], read(at)
    local fields = packed and { ID, ids[at], cmsgpack.unpack(packed) }
    local is_held, afterwards
    if checks_all or taken[at] or not fields or has_expired(fields) then
      is_held, afterwards = hold_back(partition, rank, taken[at], items[at], fields)
    end
    if afterwards then
      give_turn(partition, rank) -- in case that is refused
      return { at, afterwards }
    end
    if not is_held then admit(admitted, partition, items[at], fields, taken[at]) end
  end
  return { #partitions }
end

-- The partitions that come next at the best rank, that rank, and whether the stream follows them.
local function next_turns(most)
  local first = earliest(key('turns'))
  if not first then return {} end
  local rank, streams = rank_of_turn(first), tonumber(call('ZSCORE', key('turns'), STREAM_TURN))
  local last = math.min(select(2, turns_of(rank)), streams or math.huge)
  local partitions = call('ZRANGEBYSCORE', key('turns'), first, last, 'LIMIT', 0, most)
  return partitions, rank, partitions[#partitions] == STREAM_TURN and table.remove(partitions)
end

-- Returns how many turns it served, and perhaps what must be done next.
local function serve_round(size, entries, serve_stream)
  local partitions, rank, is_stream_next = next_turns(size)
  local served, afterwards = 0, nil
  if #partitions > 0 then
    local admitted = new_admitted()
    local refusal, outcome = refusal_of(serve, partitions, rank, admitted)
    store_admitted(admitted)
    local before = #entries
    for at, entry in ipairs(admitted.entries) do
      entries[before + at], first_admitted, last_admitted = entry, first_admitted or entry, entry
    end
    if refusal then error(refusal, 0) end
    served, afterwards = unpack(outcome)
  end
  if is_stream_next and served == #partitions and not afterwards and room_left() > 0 then
    served, afterwards = served + 1, serve_stream
  end
  -- The turns that it has given are written after this, as the round ends.
  if served > 0 then call('ZREMRANGEBYRANK', key('turns'), 0, served - 1) end
  return { served, afterwards }
end

-- Lease the listed entries to the worker, and empty the list.
local function lease_all(entries)
  if #entries == 0 then return end
  for _, word in ipairs({ 'FORCE', 'RETRYCOUNT', 1, 'JUSTID' }) do
    entries[#entries + 1] = word
  end
  call('XCLAIM', queue.stream, group, worker, 0, unpack(entries))
  for at = #entries, 1, -1 do
    entries[at] = nil
  end
end

-- Serve turns until the poll has claimed `limit`, and list the `entries` that are yet to be leased.
local function serve_turns(limit, entries, serve_stream)
  local size = limit
  while claimed < limit and room_left() > 0 do
    local served, afterwards =
      unpack(in_bulk(serve_round, math.min(size, limit - claimed), entries, serve_stream))
    if served == 0 then return end
    if afterwards then
      lease_all(entries) -- an ending may add a message that would replace one which is not leased
      afterwards()
    end
    size = 2 * served -- or rounds that keep ending early would each read every turn
  end
end
