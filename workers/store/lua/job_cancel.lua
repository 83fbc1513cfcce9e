-- Cancel a job that has not ended. Returns whether it did, or -1 if there is no record.
-- For a job with no record, `found` says where its message is.
-- uses: adding

local job = load_job(args.id)
if IS_FINAL[job.status] then return 0 end
if not (job.status or args.found) then return -1 end
allow_when_full()
if not job.status then job:update(args.found) end
job:finish('cancelled', nil, true)

local of = args.jobs[job.queue]
local entry = job.message and within(of, entry_of, job.message)
if not job:has_message() then
  job:start_expiry()
elseif job.queue == 'pending' and not job.started_at then
  -- A worker that has just claimed the entry will find the job cancelled, and delete it itself.
  if not owner_of(entry) then
    end_message({ id = job.message, entry = entry }, 'cancelled')
    job:start_expiry()
  end
elseif entry and call('ZSCORE', key('retries', of), entry) then
  within(of, set_due, 'retries', entry, now)
end
return 1
