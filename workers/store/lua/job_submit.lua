-- Queue a job and record it, unless its id is taken. The entry's fields follow the arguments.
-- uses: jobs

local job = load_job(args.id)

-- A job that lost its entry before any launch was recorded would otherwise wait for ever.
if job.status and (job.status ~= 'pending' or job:has_message()) then return 0 end

require_writable(job_index('pending'), 'zset')
local message = call('XADD', queue.stream, '*', unpack(ARGV, 2))
job:update({
  queue = 'pending',
  message = message,
  submitted_at = now,
  keep = args.keep,
  max_duration = args.max_duration or false,
})
job:set_status('pending')
return 1
