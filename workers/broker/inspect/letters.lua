-- Reads dead letters.

local fields = require('broker.lib.fields')
local notes = require('broker.lib.notes')

local call = redis.call

local letters = {}

-- The fields of `DeadLetter` and how many bytes they take, or nothing if the letter is gone.
-- Its payload is only its beginning, unless it is wanted `whole`.
function letters.read(queue, id, whole)
  local packed = call('HGET', queue:key('dead:notes'), id)
  if not packed then return nil, 0 end
  local note = cmsgpack.unpack(packed)
  local data, error = note.preview, notes.whole_error(queue, note.error)
  if whole and note.size > #data then
    data = fields.get(cmsgpack.unpack(call('HGET', queue:key('dead:fields'), id)), 'data')
  end
  local row = {
    id,
    data,
    note.size,
    note.reason,
    error,
    note.failures,
    note.crashes,
    note.delivery,
    note.parked_at,
    note.task or fields.task_in(note.preview) or false,
    note.cause or false,
    call('ZSCORE', queue:key('dead'), id),
  }
  return row, #data + #error + #packed
end

return letters
