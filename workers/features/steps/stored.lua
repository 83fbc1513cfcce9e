-- A message's stored steps.
--
--   steps      id -> how many it has
--   steps:ID   name -> the step's value, and the byte 255 and the name -> its hints

local fields = require('broker.lib.fields')
local memory = require('broker.lib.memory')
local presence = require('broker.lib.presence')

local call = redis.call

local stored = {}

local HINTS = '\255' -- no name has that byte, since it is not UTF-8

function stored.count(queue, id)
  return tonumber(call('HGET', queue:key('steps'), id)) or 0
end

function stored.read(queue, id, name)
  local data, hints = unpack(call('HMGET', queue:key_for('steps', id), name, HINTS .. name))
  return data and fields.with_hints(data, hints)
end

function stored.add(queue, id, name, value)
  local key, data, hints = queue:key_for('steps', id), fields.split_hints(value)
  call('HINCRBY', queue:key('steps'), id, 1)
  if hints then call('HSET', key, HINTS .. name, hints) end
  call('HSET', key, name, data)
end

function stored.names(queue, id)
  local names = {}
  for _, name in ipairs(call('HKEYS', queue:key_for('steps', id))) do
    if string.sub(name, 1, 1) ~= HINTS then names[#names + 1] = name end
  end
  return names
end

function stored.remove(queue, id)
  if call('HEXISTS', queue:key('steps'), id) == 0 then return end
  call('UNLINK', queue:key_for('steps', id))
  call('HDEL', queue:key('steps'), id)
  memory.repay(queue, id)
end

function stored.remove_if_gone(queue, id)
  if not (presence.is_parked(queue, id) or presence.is_alive(queue, id)) then
    stored.remove(queue, id)
  end
end

return stored
