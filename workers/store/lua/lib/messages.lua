-- Where a message is stored, and the id that stays with it.
-- uses: bulk

local ID, DELIVERED, DEDUP = 'wq1.id', 'wq1.delivered', 'wq1.dedup'
local EXPIRES = 'wq1.expires'

-- An ending may add messages, and adding one may end another. lib/adding.lua defines these.
local require_room, add

local function size_of(fields)
  local size = 0
  for at = 1, #fields do
    size = size + #fields[at]
  end
  return size
end

-- Reading a megabyte into Lua takes milliseconds, so a loop over messages keeps count.
local bytes_read = 0

local function has_read_enough()
  return bytes_read > MAX_BYTES
end

local function fields_at(entry)
  local found = call('XRANGE', queue.stream, entry, entry)[1]
  if not found then return end
  bytes_read = bytes_read + size_of(found[2])
  return found[2]
end

local function field_of(fields, name)
  for at = 1, #fields, 2 do
    if fields[at] == name then return fields[at + 1] end
  end
end

local function add_field(fields, name, value)
  local size = #fields
  fields[size + 1], fields[size + 2] = name, value
end

local function without_fields(fields, unwanted)
  local kept = {}
  for at = 1, #fields, 2 do
    if not unwanted[fields[at]] then add_field(kept, fields[at], fields[at + 1]) end
  end
  return kept
end

local function is_before(entry, other)
  local time, sequence = string.match(entry, '(%d+)%-(%d+)')
  local other_time, other_sequence = string.match(other, '(%d+)%-(%d+)')
  if time == other_time then return tonumber(sequence) < tonumber(other_sequence) end
  return tonumber(time) < tonumber(other_time)
end

-- Binary data is sent end to end in ARGV[2], and the arguments say where each piece lies.
local function sent_data(offset, size)
  return string.sub(ARGV[2], offset + 1, offset + size)
end

local function sent_fields(message)
  local fields, offset = {}, message.offset
  for at, size in ipairs(message.sizes) do
    fields[at], offset = sent_data(offset, size), offset + size
  end
  return fields
end

-- A result or a step's value comes and goes as its JSON, with any hints after a zero byte. The two
-- are stored apart, so that whoever knows nothing of hints can read the JSON.
local function split_hints(encoded)
  local at = string.find(encoded, '\0', 1, true)
  if not at then return encoded end
  return string.sub(encoded, 1, at - 1), string.sub(encoded, at + 1)
end

local function with_hints(data, hints)
  return hints and data .. '\0' .. hints or data
end

-- The entry that holds a message now: its id itself, unless the message has been moved.
local function entry_of(id)
  local entry = call('HGET', key('moved'), id) or id
  local time, sequence = string.match(entry, '^(%d+)%-(%d+)$')
  if time and #time < 20 and #sequence < 20 then return entry end -- more could overflow 64 bits
end

-- These three give a message in the form that `end_message` takes, or nothing if it is gone.
local function message_of(fields, entry)
  local map = as_map(fields)
  return {
    id = map[ID] or entry,
    entry = entry,
    fields = fields,
    map = map,
    dedup = map[DEDUP],
    debounce = map['wq1.debounce'],
    join = map['wq1.join'],
    joined = map['wq1.joined'],
  }
end

local function message_at(entry)
  local fields = fields_at(entry)
  return fields and message_of(fields, entry)
end

local function find_message(id)
  for _, place in ipairs({ 'delayed', 'backlog' }) do
    local packed = call('HGET', key(place .. ':fields'), id)
    if packed then
      local fields = place == 'backlog' and { cmsgpack.unpack(packed) } or cmsgpack.unpack(packed)
      local message = message_of(fields)
      message.id, message[place], bytes_read = id, true, bytes_read + #packed
      return message
    end
  end
  local entry = entry_of(id)
  local message = entry and message_at(entry)
  return message and message.id == id and message or nil
end

-- For each queue, the last entry that this call has added for any reader to take.
local last_appended = {}

local function append(fields)
  last_appended[queue.prefix] = call('XADD', queue.stream, '*', unpack(fields))
  return last_appended[queue.prefix]
end

-- Add an entry for a message that already has an id. The caller has required the key `moved`.
local function append_as(id, fields)
  add_field(fields, ID, id)
  write('HSET', 'moved', id, append(fields))
end

local function remove_delayed(id)
  write('HDEL', 'delayed:fields', id)
  write('ZREM', 'delayed', id)
end
