-- What an operator is shown of a message that has ended.

local inspection = require('broker.inspect.inspection')
local lifetimes = require('broker.lib.lifetimes')
local records = require('features.results.records')

local views = {}

local PREVIEW_BYTES = 1024

local function seconds(millis)
  return millis and millis / 1000
end

-- As `inspection.describe`, or nothing unless it is kept, and with any `status` that is given.
function views.describe(queue, id, whole, status)
  local record = records.read(queue, id)
  if not record or (status and status ~= record.status) then return nil, 0 end
  local result = record.result_json
  local map =
    { data = record.preview, ['wq1.partition'] = record.partition, ['wq1.join'] = record.join }
  local row, size = inspection.row_of(queue, { id = id, map = map, place = 'ended' }, {
    state = record.status,
    task = record.task,
    size = record.size,
    failures = record.failures,
    cause = record.cause,
    progress = record.progress,
    result = result and (whole and result or string.sub(result, 1, PREVIEW_BYTES)),
    queued_at = seconds(record.queued_at),
    started_at = record.ran_for and seconds(record.ended_at - record.ran_for),
    ended_at = seconds(record.ended_at),
    kept_until = seconds(lifetimes.end_of(queue, queue:key_for('result', id))),
  }, whole)
  return row, size + #(result or '')
end

return views
