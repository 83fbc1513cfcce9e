-- A queue as one call sees it: its `stream`, the `prefix` of its other keys, and its `group`.

local basics = require('broker.lib.basics')

local call = redis.call

local queues = {}

local NONE = {}
local Queue = {}
Queue.__index = Queue

local opened, writable = {}, {}

-- `names` has the `stream` and the `prefix`.
function queues.open(names, group)
  local queue = opened[names.prefix]
  if not queue or queue.stream ~= names.stream then
    queue = { stream = names.stream, prefix = names.prefix, group = group, in_use = {} }
    opened[names.prefix] = setmetatable(queue, Queue)
  end
  return queue
end

function Queue:other(names)
  return queues.open(names, self.group)
end

function Queue:names()
  return { stream = self.stream, prefix = self.prefix }
end

function Queue:key(name)
  return self.prefix .. name
end

-- The key named by a user's text. One that was stored unescaped keeps its name.
function Queue:key_for(kind, text)
  local plain = self.prefix .. kind .. ':' .. text
  if not string.find(text, '[{}]') or redis.pcall('EXISTS', plain) == 1 then return plain end
  return self.prefix .. kind .. '%' .. basics.escaped(text)
end

-- Whether one of its keys exists. Redis is asked once in a call, so that a feature that is not used
-- costs nothing for each message. Whoever makes such a key calls `note_use`.
function Queue:uses(name)
  if self.in_use[name] == nil then
    self:note_found(name, redis.pcall('EXISTS', self.prefix .. name) == 1)
  end
  return self.in_use[name]
end

-- If it is the one key that a survey has counted, the others are absent.
function Queue:note_found(name, exists)
  local in_use = self.in_use
  in_use[name] = exists
  for _, other in ipairs(exists and self.surveyed_with and self.surveyed_with[name] or NONE) do
    if in_use[other] == nil then in_use[other] = false end
  end
end

-- Ask at once about keys that are mostly absent. If all are, `uses` and `check` need not ask. If
-- one exists, they need not once that has been found.
function Queue:survey(...)
  local in_use, names, keys = self.in_use, {}, {}
  for _, name in ipairs({ ... }) do
    if in_use[name] == nil then
      names[#names + 1], keys[#keys + 1] = name, self.prefix .. name
    end
  end
  local found = #keys > 1 and redis.pcall('EXISTS', unpack(keys))
  if found == 1 then self.surveyed_with = {} end
  for _, name in ipairs(names) do
    if found == 0 then in_use[name] = false end
    if found == 1 then self.surveyed_with[name] = names end
  end
end

-- Whether a key is known to be absent, without asking.
function Queue:lacks(name)
  return self.in_use[name] == false
end

function Queue:note_use(name)
  self.in_use[name] = true
end

-- These two keep a record as JSON, in a field of a hash.
function Queue:load(hash, field)
  local json = call('HGET', self.prefix .. hash, field)
  return json and cjson.decode(json) or nil
end

function Queue:save(hash, field, record)
  self.in_use[hash] = true
  call('HSET', self.prefix .. hash, field, cjson.encode(record))
end

-- At maxmemory Redis judges a script by its first write. Workers must be able to drain a full
-- server, so their scripts begin with this. Neither write changes anything: the first tells us
-- whether the server `is_full`, and the second is allowed even then.
function Queue:allow_when_full()
  local reply = redis.pcall('SET', self.prefix, '', 'XX')
  if type(reply) ~= 'table' or not reply.err then return end
  call('DEL', self.prefix)
  Queue.is_full = string.find(reply.err, 'OOM') ~= nil -- for every queue of this call
end

local function may_write(key, kind)
  local check = rawget(redis, 'acl_check_cmd') -- from Redis 7, which has read-only keys
  if kind == 'stream' then return 'XADD', not check or check('XADD', key, '*', 'field', '') end
  if kind == 'hash' then return 'HSET', not check or check('HSET', key, 'field', '') end
  if kind == 'zset' then return 'ZADD', not check or check('ZADD', key, '0', '') end
  return 'SET', not check or check('SET', key, '')
end

-- Scripts do not roll back, so a step with several writes first checks each key that it needs.
-- Its type is not asked for if it `is_known` not to be wrong.
function queues.check_key(key, kind, is_known)
  if writable[key] then return end
  local found = is_known and { ok = kind } or redis.pcall('TYPE', key)
  if found.err and (found.err:find('non local key') or found.err:find('same slot')) then
    local fix = 'give the queues one hash tag, as in {shop}:orders'
    error('CROSSSLOT ' .. key .. ' is not in the hash slot of ' .. KEYS[1] .. ': ' .. fix, 0)
  end
  local command, is_allowed = may_write(key, kind)
  if found.err or not is_allowed then
    error('NOPERM the ACL does not allow ' .. command .. ' on the key ' .. key, 0)
  end
  if found.ok ~= kind and found.ok ~= 'none' then
    error('WRONGTYPE the key ' .. key .. ' holds a ' .. found.ok .. ', not a ' .. kind, 0)
  end
  writable[key] = true
  return found.ok ~= 'none'
end

-- The same for the queue's own keys of one kind, by their names.
function Queue:check(kind, name, ...)
  local key = self.prefix .. name
  if not writable[key] then queues.check_key(key, kind, self:lacks(name)) end
  if ... then return self:check(kind, ...) end
end

-- Check a key that is written only if it exists. One command then also tells `uses`.
function Queue:check_if_used(kind, name)
  if self.in_use[name] == nil and not writable[self.prefix .. name] then
    self:note_found(name, queues.check_key(self.prefix .. name, kind))
  end
  if self:uses(name) then self:check(kind, name) end
end

-- For a key that is read before the first write, so that a wrong type has raised by then.
function Queue:check_access(kind, name)
  queues.check_key(self.prefix .. name, kind, true)
end

return queues
