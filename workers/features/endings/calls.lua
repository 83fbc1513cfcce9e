-- Stores the call for an ending. It goes ahead of the queue's backlog.
--
-- Its payload names no task of the app, so a release that knows nothing of calls leaves it to a
-- newer one. What it tells is in the fields that ending.py reads.

local adding = require('broker.enqueue.adding')
local clock = require('broker.lib.clock')
local fields = require('broker.lib.fields')
local messages = require('broker.lib.messages')
local notes = require('broker.lib.notes')
local whole = require('broker.lib.basics').whole

local calls = {}

local STATUSES = { acked = 'succeeded', parked = 'failed' }
local CONTEXT = {
  'wq1.headers',
  'traceparent',
  'tracestate',
  'baggage',
  'sentry-trace',
  'sentry-baggage',
  'envelope', -- the message of another framework
}

local TIDIED = 20

local made = 0

function calls.check(queue)
  adding.check(queue, { backlog = '' })
  queue:check('zset', 'on_end:calls')
end

function calls.note_pending(queue, id)
  redis.call('ZADD', queue:key('on_end:calls'), clock.now, id)
end

-- Forget those that someone else has removed.
function calls.tidy(queue)
  local key, presence = queue:key('on_end:calls'), require('broker.lib.presence')
  for _, id in ipairs(redis.call('ZRANDMEMBER', key, TIDIED)) do
    if not presence.is_alive(queue, id) then redis.call('ZREM', key, id) end
  end
end

-- A worker that settles a message gives only our own fields of it.
local function map_of(queue, message)
  local read = not message.fields and message.entry and messages.at(queue, message.entry)
  return (read or message).map
end

-- A producer may not know the group, and a queue that has never had a worker has none.
local function count_of(queue, message)
  local group, entry = message.group or queue.group, message.entry
  local pending = redis.pcall('XPENDING', queue.stream, group, entry, entry, 1)[1]
  return pending and pending[4]
end

local function facts_of(queue, message, map)
  local letter = message.letter
  local note = letter or message.note or message.entry and notes.of(queue, message.entry) or {}
  local count = message.count or message.entry and count_of(queue, message) or 0
  local deliveries = count + (tonumber(map[fields.DELIVERED]) or 0)
  return {
    id = message.id,
    at = whole(clock.now),
    data = fields.with_hints(map.data or '', map['wq1.hints']),
    result = message.result ~= '' and message.result or nil,
    failures = whole(note.failures or 0),
    deliveries = whole(note.delivery or deliveries),
    progress = message.progress or note.progress,
    reason = letter and letter.reason,
    error = letter and notes.whole_error(queue, letter.error),
  }
end

function calls.add(queue, message, how)
  local map, status = map_of(queue, message), STATUSES[how] or how
  local task = string.sub(fields.task_in(map.data) or '', 1, 1024)
  local name, id = cjson.encode('on_end:' .. task), cjson.encode(message.id)
  local data = '{"task":' .. name .. ',"args":{"id":' .. id .. ',"status":"' .. status .. '"}}'
  local list = { 'data', data, 'wq1.ended', status, 'wq1.priority', '100', 'ended.task', task }
  for fact, value in pairs(facts_of(queue, message, map)) do
    if value then fields.add(list, 'ended.' .. fact, value) end
  end
  for _, field in ipairs(CONTEXT) do
    if map[field] then fields.add(list, field, map[field]) end
  end
  made = made + 1
  local unique = string.sub(redis.sha1hex(message.id), 1, 8) -- even if the clock steps back
  local terms = { id = 'end-' .. whole(clock.micros) .. '-' .. made .. unique }
  calls.note_pending(queue, (adding.add(queue, list, terms)))
end

return calls
