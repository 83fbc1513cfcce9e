-- When a worker that has stopped renewing loses its leases.
--
-- After an outage, or a step forward in Redis's clock, every lease looks expired. So time counts
-- only as far as another clock confirms it. The sweeper's `watch` says for how long it has
-- `watched` since its last sweep, its `host_time`, and for how long Redis's clock has been
-- `steady`, unless that is now past `latest`.

local crashes = require('broker.recover.crashes')
local now = require('broker.lib.clock').now

local silence = {}

local MOST_DISAGREEMENT = 2000

-- How much of a silence is sure to be no step in Redis's clock: all of it if the two hosts' clocks
-- agree with Redis's, and otherwise what this sweeper has seen.
local function confirmed(millis, record, host_time, steady)
  if not record.host_time then return millis end
  local by_hosts = host_time - record.host_time
  local agree = math.abs(by_hosts - millis) <= MOST_DISAGREEMENT
  return math.min(millis, math.max(steady, agree and by_hosts or 0))
end

-- How long until a worker's leases may be taken, or nil while it is renewing.
--
-- It must have been `silent_for` its visibility timeout, which is when `lease.lost` turns true. And
-- since it may have had no Redis to talk to, sweepers must have watched it be `missed_for` long
-- enough to renew again.
function silence.time_left(queue, worker, record, watch)
  local visibility, watched, steady = record.visibility, watch.watched, watch.steady
  if now > (watch.latest or now) then
    watched, steady = 0, 0
  end
  if record.seen > now then -- the clock stepped back, so count its silence from now
    record.seen, record.restarted_at = now, now
    queue:save('workers', worker, record)
  end
  local unseen_for = now - record.seen
  if unseen_for < visibility / 2 then return end
  local missed_for, silent_for = 0, 0
  if record.missed_at and record.seen <= record.missed_at then
    local passed = math.max(0, math.min(now - record.missed_at, watched))
    missed_for, silent_for = record.missed_for + passed, (record.silent_for or 0) + passed
  end
  record.missed_at, record.missed_for = now, missed_for
  record.silent_for = math.max(silent_for, confirmed(unseen_for, record, watch.host_time, steady))
  queue:save('workers', worker, record)
  local grace = crashes.renewal_period(record) + math.min(2000, visibility / 4)
  return math.max(grace - missed_for, visibility - math.min(unseen_for, record.silent_for))
end

-- How idle a silent worker's entry must look to have expired. One that it claimed after its last
-- renewal is younger than its silence, by up to a renewal period.
function silence.expired_at_idle(record)
  if record.silent_for >= record.visibility + crashes.renewal_period(record) then
    return record.restarted_at == record.seen and 0 or record.visibility
  end
  local unconfirmed = now - record.seen - record.silent_for
  return record.visibility + math.max(0, unconfirmed)
end

return silence
