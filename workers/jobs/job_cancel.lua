local queue, args = ...
local ending = require('broker.settle.ending')
local leases = require('broker.lib.leases')
local messages = require('broker.lib.messages')
local now = require('broker.lib.clock').now
local records = require('jobs.records')
local waking = require('broker.lib.waking')

local job = records.load(queue, args.id)
if job:is_final() then return 0 end
if not (job.status or args.found) then return -1 end
queue:allow_when_full()
if not job.status then job:update(args.found) end
job:finish('cancelled', nil, true)

local its_queue = job.queues[job.queue]
local entry = job.message and messages.entry_of(its_queue, job.message)
if not job:has_message() then
  job:start_expiry()
elseif job.queue == 'pending' and not job.started_at then
  -- A worker that has just claimed the entry will find the job cancelled, and delete it itself.
  if not leases.holder_of(queue, entry) then
    ending.finish(queue, { id = job.message, entry = entry }, 'cancelled')
    job:start_expiry()
  end
elseif entry and redis.call('ZSCORE', its_queue:key('retries'), entry) then
  waking.set_due(its_queue, 'retries', entry, now)
end
return 1
