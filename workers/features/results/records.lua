-- What outlives a message: a line of JSON with its final state, and then its result.

local fields = require('broker.lib.fields')
local lifetimes = require('broker.lib.lifetimes')
local notes = require('broker.lib.notes')
local now = require('broker.lib.clock').now

local records = {}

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

local ENDED_AT = require('broker.lib.basics').whole(now)

function records.status_of(how)
  return how == 'acked' and 'succeeded' or how
end

-- The line is written in parts, since to encode all of it for each message would slow a drain.
local function items(...)
  return string.sub(cjson.encode({ ... }), 2, -2)
end

local function opening_of(how, task, note, progress, hints)
  local failures = note and note.failures or 0
  progress = progress or note and note.progress or false
  return '[' .. items(records.status_of(how), task, failures, progress, hints or false, ENDED_AT)
end

-- As in summary.py, for a message that no worker has settled.
local function summary_of(message)
  local data = message.map.data or ''
  local queued_at = message.entry and string.match(message.entry, '^%d+') or false
  return items(queued_at, false, #data, string.sub(data, 1, PREVIEW_BYTES))
end

local function without_preview(summary)
  return string.match(summary, '^[^"]*') .. '""'
end

local function closing_of(message, cause)
  local partition, join = message.map['wq1.partition'], message.map['wq1.join']
  if not (partition or join or cause) then return ']\n' end
  return ',' .. items(partition or false, join or false, cause or false) .. ']\n'
end

-- A function that stores the record of a message that has ended so, for `keep` milliseconds.
function records.writer(queue, how)
  local plain_openings = {} -- by task, for messages that have nothing more to say
  return function(message, keep)
    local task = message.task or fields.task_in(message.map.data) or false
    local note = message.note or message.entry and notes.of(queue, message.entry)
    local data, hints = fields.split_hints(message.result or '')
    local is_plain = not (note or hints or message.progress)
    local opening = is_plain and plain_openings[task]
      or opening_of(how, task, note, message.progress, hints)
    if is_plain then plain_openings[task] = opening end
    local summary = message.summary
    if not summary or summary == '' then summary = summary_of(message) end
    if queue.is_full then summary = without_preview(summary) end
    local closing = closing_of(message, how ~= 'acked' and note and note.cause)
    local record = opening .. ',' .. summary .. closing .. data
    lifetimes.set(queue, queue:key_for('result', message.id), record, keep)
  end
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
