-- What Redis keeps of schedules. One is *declared* in an app's code, or else *stored* by `set`.
--
--   schedule:NAME       its `rule`, `since` when it has had that, and its latest `tick`
--   schedules           the names of those that are stored
--   schedules:due       name -> when a worker is to look at it, which is never after its next tick
--   schedules:problems  the names of those that could not fire -> since when
--   schedule:           a declared one's name -> when it is forgotten. It lasts as long as they do

local basics = require('broker.lib.basics')
local lifetimes = require('broker.lib.lifetimes')
local now = require('broker.lib.clock').now
local queues = require('broker.lib.queues')

local call = redis.call

local records = { DECLARED = 'schedule:' } -- no schedule has an empty name

-- A replica that declares a schedule says so each half minute.
local DECLARED_FOR = 90000
local TIMES = { 'since', 'tick', 'declared_at', 'last' }
local FLAGS = { 'is_stored', 'is_paused', 'drops_missed', 'skips_overlap' }
local TEXTS = { 'rule', 'task', 'last_id', 'problem' }
local FIELDS = {}
for _, kind in ipairs({ TIMES, FLAGS, TEXTS }) do
  for _, field in ipairs(kind) do
    FIELDS[#FIELDS + 1] = field
  end
end

-- All but its message. It has a `key` even if there is no such schedule.
function records.read(queue, name)
  local record = { name = name, key = queue:key_for('schedule', name) }
  local values = redis.pcall('HMGET', record.key, unpack(FIELDS))
  if values.err and not values.err:find('WRONGTYPE') then error(values.err, 0) end
  if values.err then
    return { name = name, key = record.key, is_stored = true, is_foreign = true }
  end
  for at, field in ipairs(FIELDS) do
    local value = values[at] or nil
    if at <= #TIMES then value = tonumber(value) end
    record[field] = value
  end
  for _, flag in ipairs(FLAGS) do
    record[flag] = record[flag] and true
  end
  record.is_declared = record.declared_at and record.declared_at + DECLARED_FOR > now
  return record
end

function records.exists(record)
  return record.is_stored or record.declared_at ~= nil
end

function records.done_until(record)
  return math.max(record.since or 0, record.tick or 0)
end

function records.check(queue, record)
  queues.check_key(record.key, 'hash')
  queue:check('zset', 'schedules', 'schedules:due', 'schedules:problems', records.DECLARED)
  queue:check('hash', 'schedules:firing')
end

-- A field is removed for false.
local function put(record, field, value)
  if value then return call('HSET', record.key, field, value == true and 1 or value) end
  call('HDEL', record.key, field)
end

-- Its message and its options.
function records.define(record, definition)
  put(record, 'message', cmsgpack.pack({ definition.fields, definition.terms }))
  put(record, 'task', definition.task)
  put(record, 'drops_missed', not definition.catch_up)
  put(record, 'skips_overlap', not definition.overlap)
end

-- The fields and the terms of its message, which may go by this `id`.
function records.message_of(record, id)
  local list, terms = unpack(cmsgpack.unpack(call('HGET', record.key, 'message')))
  if next(terms) then terms.id = id end
  return list, terms
end

-- The clock has stepped back, so forget the ticks that now lie in the future.
function records.rewind(record)
  for _, field in ipairs({ 'tick', 'since' }) do
    if (record[field] or 0) > now then call('HSET', record.key, field, basics.whole(now)) end
  end
end

-- Keep a declared schedule for so many milliseconds more.
function records.keep(queue, record, millis)
  local index = queue:key(records.DECLARED)
  lifetimes.expire_at(queue, record.key, now + millis)
  if not record.declared_at then return end
  call('ZADD', index, basics.whole(now + millis), record.name)
  local forgotten = call('ZCOUNT', index, '-inf', basics.whole(now))
  if forgotten > 0 then call('ZREMRANGEBYRANK', index, 0, forgotten - 1) end
  lifetimes.expire_at(queue, index, tonumber(call('ZRANGE', index, -1, -1, 'WITHSCORES')[2]))
end

-- Why it could not fire, or false once that may have been mended.
function records.set_problem(queue, record, problem)
  if (record.problem or false) == problem then return end
  put(record, 'problem', problem)
  local index = queue:key('schedules:problems')
  if problem then return call('ZADD', index, basics.whole(now), record.name) end
  call('ZREM', index, record.name)
end

-- It is stored no more.
function records.unlist(queue, name)
  call('ZREM', queue:key('schedules:problems'), name)
  call('ZREM', queue:key('schedules:due'), name)
  call('ZREM', queue:key('schedules'), name)
  if call('EXISTS', queue:key('schedules')) == 0 then call('DEL', queue:key('schedules:firing')) end
end

-- A message that expired while it waited is only yet to be dropped.
local function is_unfinished(queue, id, terms)
  if not (terms.expires_in or terms.expires_at) then
    return require('broker.lib.presence').is_alive(queue, id)
  end
  local message = require('broker.lib.messages').find(queue, id)
  return message
    and (
      require('broker.lib.leases').is_leased(queue, message)
      or require('broker.lib.expiry').is_bound_to_run(queue, message)
    )
end

-- Enqueue its message for that `moment`, and return the id. Nothing if it would overlap the last.
function records.enqueue(queue, record, moment, list, terms)
  local adding, last_id = require('broker.enqueue.adding'), record.last_id
  if record.skips_overlap and last_id and is_unfinished(queue, last_id, terms) then return end
  queues.check_key(record.key, 'hash')
  adding.check(queue, terms)
  local id = adding.add(queue, list, terms)
  call('HSET', record.key, 'last', basics.whole(moment), 'last_id', id)
  return id
end

return records
