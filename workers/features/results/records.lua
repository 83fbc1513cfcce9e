-- What outlives a message: a line of JSON with its final state, and then its result.

local fields = require('broker.lib.fields')
local lifetimes = require('broker.lib.lifetimes')
local notes = require('broker.lib.notes')
local now = require('broker.lib.clock').now

local records = {}

-- A worker sends as much of a payload: see requests.py.
local PREVIEW_BYTES = 256

-- The line is a list of these. Earlier releases wrote and read only its beginning.
local NAMES = {
  'status',
  'task',
  'failures',
  'progress',
  'hints',
  'ended_at',
  'queued_at',
  'ran_for',
  'size',
  'preview',
  'partition',
  'join',
  'cause',
}

-- Text is far quicker to encode than a number.
local ENDED_AT = require('broker.lib.basics').whole(now)

function records.status_of(how)
  return how == 'acked' and 'succeeded' or how
end

-- The payload's size and beginning, how long it ran, and when it arrived in any backlog.
local function summary_of(message)
  local data = message.map.data
  if data then return #data, string.sub(data, 1, PREVIEW_BYTES) end
  if message.summary then return unpack(message.summary) end
end

-- Store the record of a message that has ended so, for `keep` milliseconds.
function records.write(queue, message, how, keep)
  local note = message.note or message.entry and notes.of(queue, message.entry) or {}
  local data, hints = fields.split_hints(message.result or '')
  local size, preview, ran_for, arrival = summary_of(message)
  local line = cjson.encode({
    records.status_of(how),
    message.task or fields.task_in(message.map.data) or false,
    note.failures or 0,
    message.progress or note.progress or false,
    hints or false,
    ENDED_AT,
    arrival or message.entry and string.match(message.entry, '^%d+') or false,
    ran_for or false,
    size or 0,
    preview or '',
    message.map['wq1.partition'] or false,
    message.map['wq1.join'] or false,
    how ~= 'acked' and note.cause or false,
  })
  lifetimes.set(queue, queue:key_for('result', message.id), line .. '\n' .. data, keep)
end

-- What its line names, its `result` with any hints, and that `result_json` alone.
function records.read(queue, id)
  local stored = lifetimes.get(queue, queue:key_for('result', id))
  if not stored then return end
  local line_end, record = string.find(stored, '\n', 1, true), {}
  for at, value in ipairs(cjson.decode(string.sub(stored, 1, line_end))) do
    if NAMES[at] then record[NAMES[at]] = value or nil end
  end
  if line_end < #stored then
    record.result_json = string.sub(stored, line_end + 1)
    record.result = fields.with_hints(record.result_json, record.hints)
  end
  return record
end

return records
