-- What outlives a message: a line of JSON with its final state, and then its result.

local fields = require('broker.lib.fields')
local lifetimes = require('broker.lib.lifetimes')
local notes = require('broker.lib.notes')

local records = {}

local LONGEST_KEEP = 3153600000000

local function line_of(how, task, note, progress, hints)
  local status, failures = how == 'acked' and 'succeeded' or how, note and note.failures or 0
  progress = progress or note and note.progress or hints and false
  return cjson.encode({ status, task, failures, progress, hints }) .. '\n'
end

-- A function that stores the record of a message that has ended so, for `keep` milliseconds.
function records.writer(queue, how)
  local plain_lines = {} -- by task, for messages that have nothing more to say
  return function(message, keep)
    local task = message.task or fields.task_in(message.map.data) or false
    local note = message.note or message.entry and notes.of(queue, message.entry)
    local data, hints = fields.split_hints(message.result or '')
    local is_plain = not (note or hints or message.progress)
    local line = is_plain and plain_lines[task] or line_of(how, task, note, message.progress, hints)
    if is_plain then plain_lines[task] = line end
    local key = queue:key_for('result', message.id)
    lifetimes.set(queue, key, line .. data, keep < LONGEST_KEEP and keep or LONGEST_KEEP)
  end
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
