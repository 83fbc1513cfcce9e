-- One command for a batch costs Redis far less than one for each message.

local basics = require('broker.lib.basics')

local call = redis.call

-- Each may be a payload of megabytes.
local bulk = { MOST_READ_AT_ONCE = 8 }

local MANY_FIELDS = 64
local waiting

function bulk.write_all(command, key, list)
  if command ~= 'HSET' or #list <= 2 * MANY_FIELDS then return call(command, key, unpack(list)) end
  -- Redis searches a small hash from its start, which is slow for hundreds of fields. One long
  -- field turns it into a real hash table, for as long as the key lasts.
  local long_field = string.rep('-', 65)
  call('HSET', key, long_field, '', unpack(list))
  call('HDEL', key, long_field)
end

-- HSET, ZADD, HDEL or ZREM, with the command's arguments for one member. Within `run` it waits.
function bulk.write(command, key, first, second)
  if not waiting then return call(command, key, unpack({ first, second })) end
  local list = waiting[command][key] or {}
  local size = #list
  waiting[command][key], list[size + 1], list[size + 2] = list, first, second
end

-- Run a function, and then make its writes, the removals last. So it must not read what it writes,
-- nor add what it has removed.
function bulk.run(action, ...)
  local writes = { HSET = {}, ZADD = {}, HDEL = {}, ZREM = {} }
  waiting = writes
  local refusal, result = basics.refusal_of(action, ...)
  waiting = nil
  for _, command in ipairs({ 'HSET', 'ZADD', 'HDEL', 'ZREM' }) do
    for key, list in pairs(writes[command]) do
      bulk.write_all(command, key, list)
    end
  end
  if refusal then error(refusal, 0) end
  return result
end

-- A function that gives the value of each of these fields of a hash, in turn. Their sizes are known
-- only once they are read, so it reads few at first, and never many.
function bulk.reader(key, fields)
  local page, before = {}, 0
  return function(at)
    if at > before + #page then
      before = at - 1
      local last = math.min(#fields, before + math.min(at, bulk.MOST_READ_AT_ONCE))
      page = call('HMGET', key, unpack(fields, at, last))
    end
    return page[at - before]
  end
end

return bulk
