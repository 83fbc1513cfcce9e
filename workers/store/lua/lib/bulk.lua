-- One command for a batch costs Redis far less than one for each message.

-- Redis searches a small hash from its start, which is slow for hundreds of fields. One long field
-- turns it into a real hash table, for as long as the key lasts.
local LONG_FIELD, MANY_FIELDS = string.rep('-', 65), 64

-- Each may be a payload of megabytes.
local MOST_READ_AT_ONCE = 8

local batch

-- HSET, ZADD, HDEL or ZREM on the queue's key `name`, with the command's arguments for one member.
-- Within `in_bulk` it waits.
local function write(command, name, first, second)
  if not batch then return call(command, key(name), unpack({ first, second })) end
  local list = batch[command][name]
  if not list then
    batch[command][name] = { first, second, size = second and 2 or 1 }
  elseif second then
    local size = list.size + 2
    list[size - 1], list[size], list.size = first, second, size
  else
    local size = list.size + 1
    list[size], list.size = first, size
  end
end

local function write_all(command, name, list)
  if command == 'HSET' and #list > 2 * MANY_FIELDS then
    call(command, key(name), LONG_FIELD, '', unpack(list))
    call('HDEL', key(name), LONG_FIELD)
  else
    call(command, key(name), unpack(list))
  end
end

-- Run a function, and then make its writes, the removals last. So it must not read what it writes,
-- nor add what it has removed, nor write to another queue.
local function in_bulk(action, ...)
  local writes = { HSET = {}, ZADD = {}, HDEL = {}, ZREM = {} }
  batch = writes
  local refusal, result = refusal_of(action, ...)
  batch = nil
  for _, command in ipairs({ 'HSET', 'ZADD', 'HDEL', 'ZREM' }) do
    for name, list in pairs(writes[command]) do
      write_all(command, name, list)
    end
  end
  if refusal then error(refusal, 0) end
  return result
end

-- A function that gives the value of each of these fields of the hash `name`, in turn. Their sizes
-- are known only once they are read, so it reads few at first, and never many.
local function reader_of(name, fields)
  local page, before = {}, 0
  return function(at)
    if at > before + #page then
      before = at - 1
      page = call(
        'HMGET',
        key(name),
        unpack(fields, at, math.min(#fields, before + math.min(at, MOST_READ_AT_ONCE)))
      )
    end
    return page[at - before]
  end
end
