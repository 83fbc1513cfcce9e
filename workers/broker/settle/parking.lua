-- Moves a message, whole, into the dead letters.

local clock = require('broker.lib.clock')
local ending = require('broker.settle.ending')
local fields = require('broker.lib.fields')
local hooks = require('broker.lib.hooks')
local messages = require('broker.lib.messages')
local notes = require('broker.lib.notes')
local totals = require('broker.lib.totals')

local call = redis.call

local parking = {}

local PREVIEW_BYTES, LARGE = 1024, 16384

-- A list shows a letter's other fields, and should not have to read a large payload for them.
local function others_of(message, data)
  local others = #data > LARGE and fields.without(message.fields, 'data')
  return others and fields.size(others) < LARGE and others or nil
end

-- Later than every other letter's, so that an order with a cut-off cannot reach this one.
local function next_score(queue)
  local newest = tonumber(call('ZRANGE', queue:key('dead'), -1, -1, 'WITHSCORES')[2]) or 0
  return math.max(clock.exact, newest + 0.001)
end

-- `why` has the `reason`, the delivery `count`, and perhaps the `cause` to group it by, how long to
-- `keep` its final state, and the `error_parts` of its note's error. Any `due` time that the
-- message has applies again when it is sent back. Returns its id.
function parking.park(queue, message, note, why)
  queue:check('zset', 'dead')
  queue:check('hash', 'dead:fields', 'dead:notes')
  ending.check(queue, { message }, 'parked')
  message.keep, message.parked_for = why.keep, why.reason
  local id, data = message.id, message.map.data or ''
  local letter = {
    reason = why.reason,
    error = note.error or '',
    failures = note.failures or 0,
    crashes = notes.crashes_in(note),
    delivery = why.count + (tonumber(message.map[fields.DELIVERED]) or 0),
    cause = why.cause,
    task = fields.task_in(data),
    progress = note.progress,
    parked_at = clock.now,
    due = message.due,
    size = #data,
    preview = string.sub(data, 1, PREVIEW_BYTES),
    others = others_of(message, data),
  }
  hooks.each('parking', queue, message, letter)
  notes.retain_error(queue, letter.error, why.error_parts)
  call('HSET', queue:key('dead:fields'), id, cmsgpack.pack(message.fields))
  call('HSET', queue:key('dead:notes'), id, cmsgpack.pack(letter))
  call('ZADD', queue:key('dead'), next_score(queue), id)
  ending.finish(queue, message, 'parked')
  totals.add(queue, 'parked', 1)
  return id
end

-- The same for an entry, which may have been deleted.
function parking.park_entry(queue, entry, note, why)
  local message = messages.at(queue, entry)
  if not message then return ending.finish(queue, { entry = entry }, 'vanished') end
  return parking.park(queue, message, note, why)
end

return parking
