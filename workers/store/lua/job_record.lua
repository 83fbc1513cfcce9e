-- Record what came of a call to the backend. The first final state wins.
-- `event` names a function below, whose own arguments follow.
-- uses: jobs

local job = load_job(args.id)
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
  if now - since >= tonumber(grace) then job:finish('failed', 'the backend cannot find the job') end
end

function events.succeeded(result)
  answered()
  job:update({ result = result })
  job:finish('succeeded')
end

function events.failed(error)
  answered()
  job:finish('failed', error)
end

function events.raised(error, steps_done)
  local field = IS_FINAL[job.status] and 'cleanup_error' or 'error'
  job:update({
    [field] = error,
    error_streak = (job.error_streak or 0) + 1,
    steps_done = steps_done,
  })
end

function events.closed()
  job:update({ closed = 1, cleanup_error = false, error_streak = false })
  job:start_expiry()
end

if not job.status then return false end
allow_when_full()
local event = args.event
if not IS_FINAL[job.status] or event == 'raised' or event == 'closed' then
  events[event](unpack(ARGV, 2))
end
job:update({ updated_at = now, unanswered = false })
job:fail_if_overdue()
return job:reply()
