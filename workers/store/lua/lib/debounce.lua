-- A debounce key's record is the claim of the message that holds it, with that of any `successor`
-- that waits for it. A successor lies among the delayed messages, with no due time as yet.
--
-- A claim has the message's `id`, `since` when its burst has lasted, when it is `due`, and the
-- microsecond in which it was first `enqueued`.
-- uses: presence expiry

local LARGE = 16384

-- A large message's claim has its fields in `outline`, so that it can be replaced without being read.
local function outline_of(fields)
  if size_of(fields) <= LARGE then return end
  local outline = {}
  for at, text in ipairs(fields) do
    outline[at] = #text > LARGE and string.sub(text, 1, 1024) or text
  end
  return outline
end

local function message_with(claim)
  if not claim.outline then return find_message(claim.id) end
  local place, entry = place_of(claim.id)
  if not place then return end
  local message = message_of(claim.outline, entry)
  message.id, message[place] = claim.id, true
  return message
end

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
    save(key('debounce'), debounce, successor)
    release_successor(successor)
  elseif record and record.id == id then
    call('HDEL', key('debounce'), debounce)
  end
end

local function debounce_claim_of(message)
  local record = message.debounce and load(key('debounce'), message.debounce)
  for _, claim in ipairs({ record, record and record.successor }) do
    if claim.id == message.id then return claim end
  end
end

local function will_run(claim)
  local message = message_with(claim)
  return message and is_bound_to_run(message)
end

-- Whether a message with this key, enqueued after that microsecond, runs or will.
local function has_newer(debounce, enqueued)
  local record = load(key('debounce'), debounce)
  for _, claim in ipairs({ record, record and record.successor }) do
    if (tonumber(claim.enqueued) or math.huge) > enqueued and will_run(claim) then return true end
  end
end

-- Whether a newer message would run in this one's place.
local function has_successor(debounce, id)
  local record = debounce and load(key('debounce'), debounce)
  return record and record.id == id and record.successor and will_run(record.successor)
end
