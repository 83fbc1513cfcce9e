local queue, args = ...
local fields = require('broker.lib.fields')
local memory = require('broker.lib.memory')
local now = require('broker.lib.clock').now
local records = require('jobs.records')

-- On a full server a job with such a result still ends, since that frees its message.
local SMALL_RESULT = 256

local job = records.load(queue, args.id)
local events = {}

local function answered()
  job:update({ error = false, error_streak = false, unknown_since = false })
end

local function launched()
  if job.status ~= 'pending' then return end
  job:set_status('processing')
  job:update({ queue = 'processing', message = false })
end

function events.processing(progress)
  answered()
  launched()
  job:update({ progress = progress })
end

function events.unknown(grace)
  local since = job.unknown_since or now
  answered()
  launched()
  job:update({ unknown_since = since })
  if now - since >= grace then job:finish('failed', 'the backend cannot find the job') end
end

function events.succeeded(result)
  answered()
  local data, hints = fields.split_hints(result)
  job:update({ result = data, result_hints = hints or false })
  job:finish('succeeded')
end

function events.failed(error)
  answered()
  job:finish('failed', error)
end

function events.raised(error, steps_done)
  job:update({
    [job:is_final() and 'cleanup_error' or 'error'] = error,
    error_streak = (job.error_streak or 0) + 1,
    steps_done = steps_done,
  })
end

function events.closed()
  job:update({ closed = 1, cleanup_error = false, error_streak = false })
  job:start_expiry()
end

if not job.status then return false end
queue:allow_when_full()
local event = args.event
local size = event == 'succeeded' and #args.details[1] or 0
if queue.is_full and size > SMALL_RESULT and not memory.overdraw(queue, size) then
  return memory.refusal()
end
if not job:is_final() or event == 'raised' or event == 'closed' then
  events[event](unpack(args.details))
end
job:update({ updated_at = now, unanswered = false })
job:fail_if_overdue()
return job:reply()
