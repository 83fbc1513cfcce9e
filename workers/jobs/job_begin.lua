local queue, args = ...
local now = require('broker.lib.clock').now
local records = require('jobs.records')

local job = records.load(queue, args.id)
local role, message, queued_at = args.role, args.message, math.min(now, args.queued_at or now)
queue:allow_when_full()

local function is_duplicate()
  if not job.message or (job.queue == role and job.message == message) then return false end
  local has_moved_on = role == 'processing' and job.queue == 'pending'
  return not has_moved_on and job:has_message()
end

if not job.status then -- a plain producer's
  job:update({ submitted_at = queued_at })
  job:set_status(role)
elseif job.closed or is_duplicate() then
  return false
elseif role == 'pending' and job.status == 'cancelled' and not job.started_at then
  job:start_expiry()
  return false
end

if not job.started_at then
  -- On the processing queue it was launched by a plain consumer, which knows nothing of cancels.
  local started_at = role == 'pending' and now or queued_at
  local max_duration = tonumber(job.max_duration) or args.max_duration
  job:update({ started_at = started_at, deadline = max_duration and started_at + max_duration })
end
job:update({ queue = role, message = message })
job:update({ keep = args.keep, unanswered = (job.unanswered or 0) + 1 })

if job:is_final() then
  job:stop_expiry()
elseif role == 'pending' and job.status == 'pending' then
  job:fail_if_overdue()
elseif job.status == 'pending' then
  job:set_status('processing')
end
return job:reply()
