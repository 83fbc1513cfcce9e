-- A debounce key's record names the message that holds it, when its burst began, and a successor
-- that waits for it. A successor lies among the delayed messages, with no due time as yet.
-- uses: backlog

-- One with no delay takes the place in its partition that it would have had at once.
local function release_successor(successor)
  local packed = successor.arrival and call('HGET', key('delayed:fields'), successor.id)
  if not packed then return set_due('delayed', successor.id, successor.due) end
  store_ready(successor.id, cmsgpack.unpack(packed), tonumber(successor.arrival))
  remove_delayed(successor.id)
end

local function release_debounce(debounce, id)
  local record = load(key('debounce'), debounce)
  local successor = record and record.successor
  if successor and successor.id == id then
    record.successor = nil
    save(key('debounce'), debounce, record)
  elseif successor and record.id == id then
    save(key('debounce'), debounce, { id = successor.id, since = successor.since })
    release_successor(successor)
  elseif record and record.id == id then
    call('HDEL', key('debounce'), debounce)
  end
end

local function has_successor(debounce, id)
  local record = debounce and load(key('debounce'), debounce)
  return record and record.id == id and record.successor
end
