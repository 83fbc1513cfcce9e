-- How a message ends. Every ending goes through `end_message`, except the bulk ack of messages
-- that have nothing stored beside them.
-- uses: messages leases

local PREVIEW_BYTES = 1024

-- Release all that is stored for a message, and then remove the message itself.
-- `message` has `id` and `dedup` as far as they are known, and says where it is: at an `entry`,
-- `delayed` or `dead`. `ending` is 'acked', 'parked', 'cancelled', or 'vanished' if someone else
-- removed it from the stream.
local function end_message(message, ending)
  local id, entry = message.id or message.entry, message.entry
  call('HDEL', key('moved'), id)
  local claim = message.dedup and load(key('dedup'), message.dedup)
  if claim and claim.id == id then
    -- `dedup_for` counts from a run's end, so a message that never ran frees its key at once.
    end_dedup(message.dedup, claim, ending == 'cancelled' and -math.huge or now)
  end

  if entry then
    call('HDEL', key('notes'), entry)
    if ending == 'cancelled' then call('ZREM', key('retries'), entry) end
    call('XDEL', queue.stream, entry)
    redis.pcall('XACK', queue.stream, group, entry) -- the group may not exist yet
  elseif message.delayed then
    remove_delayed(id)
  elseif message.dead then
    remove_dead(id)
  end
end

-- Move a message, whole, into the dead letters. Returns its id, unless it had been deleted.
local function park(entry, count, note, reason)
  local fields = fields_at(entry)
  if not fields then return end_message({entry = entry}, 'vanished') end
  local map = as_map(fields)
  local id, data = map[ID] or entry, map.data or ''
  call('HSET', key('dead:fields'), id, cmsgpack.pack(fields))
  call('HSET', key('dead:notes'), id, cmsgpack.pack({
    reason = reason,
    error = note.error or '',
    failures = note.failures or 0,
    crashes = #(note.killed or {}) + #(note.suspected or {}),
    delivery = count + (tonumber(map[DELIVERED]) or 0),
    parked_at = now,
    size = #data,
    preview = string.sub(data, 1, PREVIEW_BYTES),
  }))
  call('ZADD', key('dead'), now, id)
  end_message({id = id, entry = entry, dedup = map[DEDUP]}, 'parked')
  count_outcome('parked', 1)
  return id
end
