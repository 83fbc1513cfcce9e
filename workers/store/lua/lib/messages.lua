-- Where a message is stored, and how it gets there: delay, deduplication and its lasting id.

local ID, DELIVERED, DEDUP = 'wq1.id', 'wq1.delivered', 'wq1.dedup'

local function fields_at(entry, of)
  local found = call('XRANGE', (of or queue).stream, entry, entry)[1]
  return found and found[2]
end

local function add_field(fields, name, value)
  table.insert(fields, name)
  table.insert(fields, value)
end

local function size_of(fields)
  local size = 0
  for _, text in ipairs(fields) do size = size + #text end
  return size
end

-- The entry that holds a message now: its id itself, unless the message has been moved.
local function entry_of(id, of)
  local entry = call('HGET', key('moved', of), id) or id
  local time, sequence = string.match(entry, '^(%d+)%-(%d+)$')
  if time and #time < 20 and #sequence < 20 then return entry end -- more could overflow 64 bits
end

local function is_alive(id, of)
  if call('HEXISTS', key('delayed:fields', of), id) == 1 then return true end
  local entry = entry_of(id, of)
  return entry and fields_at(entry, of) ~= nil
end

-- These two give a message in the form that `end_message` takes, or nothing if it is gone.
local function message_at(entry)
  local fields = fields_at(entry)
  local map = fields and as_map(fields)
  return map and {id = map[ID] or entry, entry = entry, fields = fields, map = map, dedup = map[DEDUP]}
end

local function find_message(id)
  local delayed = call('HGET', key('delayed:fields'), id)
  local map = delayed and as_map(cmsgpack.unpack(delayed))
  if map then return {id = id, delayed = true, map = map, dedup = map[DEDUP]} end
  local entry = entry_of(id)
  local message = entry and message_at(entry)
  return message and message.id == id and message or nil
end

-- Add an entry for a message that already has an id.
local function append_as(id, fields)
  require_keys(queue, 'moved')
  add_field(fields, ID, id)
  call('HSET', key('moved'), id, call('XADD', queue.stream, '*', unpack(fields)))
end

local function end_dedup(dedup, claim, ended_at, of)
  local left = ended_at + claim.keep - now
  if left > 0 then call('SET', key_for('dedup', dedup, of), claim.id, 'PX', left) end
  call('HDEL', key('dedup', of), dedup)
end

-- The id of the message that holds a dedup key. A plain consumer's ack tells us nothing, so a
-- message found to be gone counts as having ended when it was last seen.
local function holder_of(dedup, of)
  local claim = load(key('dedup', of), dedup)
  if claim and is_alive(claim.id, of) then return claim.id, claim end
  if claim then end_dedup(dedup, claim, claim.seen, of) end
  return call('GET', key_for('dedup', dedup, of))
end

-- Fail now if `add` would be refused partway.
local function require_room(of, terms)
  require_writable(of.stream, 'stream')
  if terms.id then require_keys(of, 'delayed', 'delayed:fields') end
  if terms.dedup then
    require_keys(of, 'dedup', 'moved', 'delayed:fields')
    require_writable(key_for('dedup', terms.dedup, of), 'string')
  end
end

-- terms: `id` with `delay` or `at` for a delayed message; `dedup` with `keep`. All optional.
local function add(of, fields, terms)
  if terms.dedup then
    local first = holder_of(terms.dedup, of)
    if first then return first end
    add_field(fields, DEDUP, terms.dedup)
  end
  local id
  local due = terms.at or (terms.delay and now + terms.delay + 1)
  if due and due > now then
    id = terms.id
    call('HSET', key('delayed:fields', of), id, cmsgpack.pack(fields))
    set_due('delayed', id, due, of)
  else
    id = call('XADD', of.stream, '*', unpack(fields))
  end
  if terms.dedup then
    save(key('dedup', of), terms.dedup, {id = id, keep = terms.keep, seen = now})
  end
  return id
end

local function remove_delayed(id)
  call('HDEL', key('delayed:fields'), id)
  call('ZREM', key('delayed'), id)
end
