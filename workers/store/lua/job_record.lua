-- Record what came of a call to the backend. The first final state wins.
-- `event` names a function below, whose own arguments follow.
-- uses: jobs memory

-- On a full server a job with such a result still ends, since that frees its message.
local SMALL_RESULT = 256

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
  local data, hints = split_hints(result)
  job:update({ result = data, result_hints = hints or false })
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
local event, is_full = args.event, begin_and_ask_if_full()
if is_full and event == 'succeeded' and #ARGV[2] > SMALL_RESULT and not overdraw(#ARGV[2]) then
  return refuse_for_memory()
end
if not IS_FINAL[job.status] or event == 'raised' or event == 'closed' then
  events[event](unpack(ARGV, 2))
end
job:update({ updated_at = now, unanswered = false })
job:fail_if_overdue()
return job:reply()
