-- Return Redis's time, the workers' records, for each owner of leases its name, how many it holds
-- and the first `limit` of them, and how long ago the fleet last settled anything.
-- uses: leases

local owners = {}
for owner, count in pairs(describe_group() and pending_counts() or {}) do
  if not IS_HOLDING[owner] then
    owners[#owners + 1] = { owner, count, pending_of(owner, args.limit) }
  end
end
-- Each settlement renews the totals. An ACL for the first release may lack PTTL.
local left = redis.pcall('PTTL', key('totals'))
local quiet_for = type(left) == 'number' and KEEP_TOTALS - math.max(0, left) or 0
return { now, call('HGETALL', key('workers')), owners, quiet_for }
