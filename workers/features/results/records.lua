-- What outlives a message: a line of JSON with its final state, and then its result.

local fields = require('broker.lib.fields')
local lifetimes = require('broker.lib.lifetimes')
local notes = require('broker.lib.notes')

local records = {}

local LONGEST_KEEP = 3153600000000

function records.store(queue, message, how, keep)
  local note = message.note or message.entry and notes.of(queue, message.entry)
  local data, hints = fields.split_hints(message.result or '')
  local line = cjson.encode({
    how == 'acked' and 'succeeded' or how,
    message.task or fields.task_in(message.map.data) or false,
    note and note.failures or 0,
    message.progress or note and note.progress or hints and false,
    hints,
  })
  local key = queue:key_for('result', message.id)
  lifetimes.set(queue, key, line .. '\n' .. data, math.min(keep, LONGEST_KEEP))
end

-- Its `status`, `task`, `failures` and `progress`, and its `result` if it has one.
function records.read(queue, id)
  local record = lifetimes.get(queue, queue:key_for('result', id))
  if not record then return end
  local line_end = string.find(record, '\n', 1, true)
  local status, task, failures, progress, hints =
    unpack(cjson.decode(string.sub(record, 1, line_end)))
  local result = line_end < #record and fields.with_hints(string.sub(record, line_end + 1), hints)
  return { status = status, task = task, failures = failures, progress = progress, result = result }
end

return records
