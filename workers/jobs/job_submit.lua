local queue, args = ...
local adding = require('broker.enqueue.adding')
local now = require('broker.lib.clock').now
local queues = require('broker.lib.queues')
local records = require('jobs.records')

local job = records.load(queue, args.id)

-- A job that lost its entry before any launch was recorded would otherwise wait for ever.
if job.status and (job.status ~= 'pending' or job:has_message()) then return 0 end

queues.check_key(job:index('pending'), 'zset')
job:update({
  queue = 'pending',
  message = adding.add(queue, args.fields, {}),
  submitted_at = now,
  keep = args.keep,
  max_duration = args.max_duration or false,
})
job:set_status('pending')
return 1
