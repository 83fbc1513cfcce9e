-- Finds and reads a message, wherever it is stored.
--
-- A `message` has its `id`, its `fields` and their `map`. It is either at an `entry` of the stream
-- or in a `place` outside it: 'delayed', 'dead', or one that a feature keeps.

local basics = require('broker.lib.basics')
local fields = require('broker.lib.fields')
local hooks = require('broker.lib.hooks')

local call = redis.call

local messages = {}

-- Reading a megabyte into Lua takes milliseconds, so a loop over messages keeps count.
local bytes_read = 0

function messages.has_read_enough()
  return bytes_read > basics.MAX_BYTES
end

function messages.of(list, entry)
  local map = basics.as_map(list)
  return { id = map[fields.ID] or entry, entry = entry, fields = list, map = map }
end

-- A message that has been read from a place outside the stream.
function messages.kept_in(place, id, list)
  local message = messages.of(list)
  message.id, message.place, bytes_read = id, place, bytes_read + fields.size(list)
  return message
end

function messages.fields_at(queue, entry)
  local found = call('XRANGE', queue.stream, entry, entry)[1]
  if not found then return end
  bytes_read = bytes_read + fields.size(found[2])
  return found[2]
end

function messages.at(queue, entry)
  local list = messages.fields_at(queue, entry)
  return list and messages.of(list, entry)
end

-- The entry that holds a message now: its id itself, unless the message has been moved.
function messages.entry_of(queue, id)
  local entry = call('HGET', queue:key('moved'), id) or id
  local time, sequence = string.match(entry, '^(%d+)%-(%d+)$')
  if time and #time < 20 and #sequence < 20 then return entry end -- more could overflow 64 bits
end

-- Nothing if it has ended or is parked.
function messages.find(queue, id)
  local packed = call('HGET', queue:key('delayed:fields'), id)
  if packed then return messages.kept_in('delayed', id, cmsgpack.unpack(packed)) end
  local kept = hooks.first('find', queue, id)
  if kept then return kept end
  local entry = messages.entry_of(queue, id)
  local message = entry and messages.at(queue, entry)
  return message and message.id == id and message or nil
end

return messages
