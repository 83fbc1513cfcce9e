local queue, args = ...
local leases = require('broker.lib.leases')
local now = require('broker.lib.clock').now

local owners = {}
for owner, count in pairs(leases.group(queue) and leases.totals(queue) or {}) do
  if not leases.is_holding(owner) then
    owners[#owners + 1] = { owner, count, leases.of(queue, owner, args.limit) }
  end
end
return { now, redis.call('HGETALL', queue:key('workers')), owners }
