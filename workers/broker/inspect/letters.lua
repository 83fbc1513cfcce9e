-- Reads dead letters.

local fields = require('broker.lib.fields')
local inspection = require('broker.inspect.inspection')
local messages = require('broker.lib.messages')
local notes = require('broker.lib.notes')

local call = redis.call

local letters = {}

-- The note of a large letter has its other fields, so that a list need not read its payload.
local function message_of(queue, id, note, whole)
  local packed = (whole or not note.others) and call('HGET', queue:key('dead:fields'), id)
  local message =
    messages.kept_in('dead', id, packed and cmsgpack.unpack(packed) or note.others or {})
  message.map.data = message.map.data or note.preview
  return message
end

-- As `inspection.describe`, with the attributes of a `DeadLetter`, or nothing if it is gone.
function letters.read(queue, id, whole)
  local packed = call('HGET', queue:key('dead:notes'), id)
  if not packed then return nil, 0 end
  local note = cmsgpack.unpack(packed)
  return inspection.row_of(queue, message_of(queue, id, note, whole), {
    size = note.size,
    reason = note.reason,
    error = notes.whole_error(queue, note.error),
    failures = note.failures,
    crashes = note.crashes,
    delivery = note.delivery,
    parked_at = note.parked_at / 1000,
    task = note.task or fields.task_in(note.preview),
    cause = note.cause,
    stamp = call('ZSCORE', queue:key('dead'), id) or '',
  }, whole)
end

return letters
