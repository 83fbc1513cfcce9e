-- Where the figures take part. Workers count their own runs, so this is for what they cannot count.
-- No step fails because Redis refuses figures.

local hooks = {}

local LONGEST_NAME = 1024

local function attempt(action, ...)
  require('broker.lib.basics').refusal_of(action, ...)
end

local function task_of(queue, entry, record)
  if not record.has_tasks then return '(handler)' end
  local message = require('broker.lib.messages').at(queue, entry)
  local task = message and require('broker.lib.fields').task_in(message.map.data)
  return task and #task <= LONGEST_NAME and task or '(unknown)'
end

local function count_lost(queue, entry, record, lost)
  local periods = require('features.figures.periods')
  local row = periods.row_of_lost(lost.timeouts or 0, lost.crashes or 0)
  periods.add(queue, require('broker.lib.clock').now, { [task_of(queue, entry, record)] = row })
end

-- The failures of a release that counts no successes would make a false rate.
function hooks.runs_lost(queue, entry, record, lost)
  if record.has_tasks ~= nil then attempt(count_lost, queue, entry, record, lost) end
end

function hooks.worker_left(queue)
  attempt(require('features.figures.tallies').close_abandoned, queue)
end

return hooks
