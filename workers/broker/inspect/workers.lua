local queue, args = ...
local leases = require('broker.lib.leases')
local now = require('broker.lib.clock').now
local totals = require('broker.lib.totals')

local owners = {}
for owner, count in pairs(leases.group(queue) and leases.totals(queue) or {}) do
  if not leases.is_holding(owner) then
    owners[#owners + 1] = { owner, count, leases.of(queue, owner, args.limit) }
  end
end
-- Each settlement renews the totals.
local quiet_for = totals.KEEP - math.max(0, redis.call('PTTL', queue:key('totals')))
return { now, redis.call('HGETALL', queue:key('workers')), owners, quiet_for }
