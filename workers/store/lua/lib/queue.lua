-- What every script needs: its arguments, the queue, Redis's clock, and a way to wake workers.
-- ARGV[1] is a JSON object of named arguments. Binary data follows it.

local call = redis.call
local args = cjson.decode(ARGV[1])
local queue = { stream = KEYS[1], prefix = KEYS[2] }

local clock = call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
local micros = clock[1] * 1000000 + clock[2]
local exact_now = clock[1] * 1000 + clock[2] / 1000

-- Bounds on the work of one call, which keep every script to a few milliseconds.
local MAX_ENTRIES, MAX_BYTES = 200, 1048576
-- Workers poll every second, so they need waking only for a due time that is nearer than this.
local SOON = 1500

-- For each queue, which of its keys are known to exist or not.
local in_use = {}
local in_use_by_queue = { [queue.prefix] = in_use }

-- Run a function as if the script had been called on another queue.
local function within(other, action, ...)
  if other.prefix == queue.prefix then return action(...) end
  local own, own_jobs = queue, args.jobs
  in_use_by_queue[other.prefix] = in_use_by_queue[other.prefix] or {}
  queue, args.jobs, in_use = other, nil, in_use_by_queue[other.prefix]
  local succeeded, result = pcall(action, ...)
  queue, args.jobs, in_use = own, own_jobs, in_use_by_queue[own.prefix]
  if not succeeded then error(type(result) == 'table' and result.err or result, 0) end
  return result
end

-- A whole number as text. Redis 7.2.0 to 7.2.4 would hand a command 100000000 as 1e+8.
local function whole(number)
  return string.format('%.0f', number)
end

local function key(name, of)
  return (of or queue).prefix .. name
end

-- Some hosts hash a key by its last braces, which a user's text in it would take over.
local function escaped(text)
  return (string.gsub(text, '[%%{}]', { ['%'] = '%25', ['{'] = '%7B', ['}'] = '%7D' }))
end

-- The key named by a user's text. One that was stored unescaped keeps its name.
local function key_for(kind, text, of)
  local plain = (of or queue).prefix .. kind .. ':' .. text
  if not string.find(text, '[{}]') or redis.pcall('EXISTS', plain) == 1 then return plain end
  return key(kind .. '%' .. escaped(text), of)
end

local function load(hash, field)
  local json = call('HGET', hash, field)
  return json and cjson.decode(json) or nil
end

-- Whether one of the queue's keys exists. It is asked once in a call, so that a feature that is
-- not used costs nothing for each message.
local function is_in_use(name)
  if in_use[name] == nil then in_use[name] = redis.pcall('EXISTS', key(name)) == 1 end
  return in_use[name]
end

local function note_use(name)
  in_use[name] = true
end

local function save(hash, field, record)
  note_use(string.sub(hash, #queue.prefix + 1))
  call('HSET', hash, field, cjson.encode(record))
end

-- Of two fields of one name the first counts, as it does in a worker.
local function as_map(pairs_list)
  local map = {}
  for at = #pairs_list - 1, 1, -2 do
    map[pairs_list[at]] = pairs_list[at + 1]
  end
  return map
end

-- At maxmemory Redis judges a script by its first write. Workers must be able to drain a full
-- server, so their scripts begin with a write that is always allowed and changes nothing.
local function allow_when_full()
  call('DEL', queue.prefix)
end

-- Run a function. Returns the text of what Redis refused in it, or else nil and its result.
local function refusal_of(action, ...)
  local succeeded, result = pcall(action, ...)
  if succeeded then return nil, result end
  return type(result) == 'table' and result.err or tostring(result)
end

local TYPICAL_WRITES = {
  stream = { 'XADD', '*', 'field', '' },
  hash = { 'HSET', 'field', '' },
  zset = { 'ZADD', '0', '' },
  string = { 'SET', '' },
}
local SORTED_SETS = {
  delayed = true,
  retries = true,
  dead = true,
  failing = true,
  joins = true,
  backlog = true,
  ['backlog:partitions'] = true,
  turns = true,
  blocked = true,
}
local writable = {}

-- Scripts do not roll back, so a step with several writes first checks each key that it needs.
local function require_writable(name, kind)
  if writable[name] then return end
  local found, write = redis.pcall('TYPE', name), TYPICAL_WRITES[kind]
  local check = rawget(redis, 'acl_check_cmd') -- from Redis 7, which has read-only keys
  if found.err and (found.err:find('non local key') or found.err:find('same slot')) then
    local fix = 'give the queues one hash tag, as in {shop}:orders'
    error('CROSSSLOT ' .. name .. ' is not in the hash slot of ' .. KEYS[1] .. ': ' .. fix, 0)
  end
  if found.err or (check and not check(write[1], name, unpack(write, 2))) then
    error('NOPERM the ACL does not allow ' .. write[1] .. ' on the key ' .. name, 0)
  end
  if found.ok ~= kind and found.ok ~= 'none' then
    error('WRONGTYPE the key ' .. name .. ' holds a ' .. found.ok .. ', not a ' .. kind, 0)
  end
  writable[name] = true
end

local function require_key(name, of)
  local full = (of or queue).prefix .. name
  if not writable[full] then require_writable(full, SORTED_SETS[name] and 'zset' or 'hash') end
end

local function require_keys(of, ...)
  for _, name in ipairs({ ... }) do
    require_key(name, of)
  end
end

local function wake_stream(worker)
  return key('bell:' .. worker)
end

local function wake_each()
  for _, worker in ipairs(call('HKEYS', key('workers'))) do
    local stream = wake_stream(worker)
    local last = call('XREVRANGE', stream, '+', '-', 'COUNT', 1)[1]
    if not last or last[2][1] == 'nudge' then call('XADD', stream, 'NOMKSTREAM', '*', 'look', 1) end
  end
end

local woken = {}

-- Have each worker poll, unless it has been told to since its last poll. It polls within a second
-- anyway, so a refusal here must not fail the step.
local function wake_all()
  if not woken[queue.prefix] then woken[queue.prefix] = pcall(wake_each) end
end

local function earliest(due_times)
  return tonumber(call('ZRANGE', due_times, 0, 0, 'WITHSCORES')[2])
end

local function due_in(name, limit)
  return call('ZRANGEBYSCORE', key(name), '-inf', now, 'LIMIT', 0, limit)
end

local soonest = {}

-- Wake the workers if this due time, which is about to be stored, is the next and is near.
local function wake_for(name, due)
  if due - now >= SOON then return end
  local due_times = key(name)
  soonest[due_times] = soonest[due_times] or earliest(due_times) or math.huge
  if due >= soonest[due_times] then return end
  soonest[due_times] = due
  wake_all()
end

local function set_due(name, member, due)
  wake_for(name, due)
  call('ZADD', key(name), due, member)
end

local KEEP_TOTALS = 3600000

-- Only for the rates in `status`, so a refusal must not fail the step.
local function count_outcome(outcome, amount)
  if type(redis.pcall('HINCRBY', key('totals'), outcome, amount)) == 'number' then
    redis.pcall('PEXPIRE', key('totals'), KEEP_TOTALS)
  end
end
