-- Return Redis's time, the workers' records, and for each owner of leases its name, how many it
-- holds and the first `limit` of them.
-- uses: leases

local owners = {}
for owner, count in pairs(describe_group() and pending_counts() or {}) do
  if not IS_HOLDING[owner] then
    owners[#owners + 1] = {owner, count, pending_of(owner, args.limit)}
  end
end
return {now, call('HGETALL', key('workers')), owners}
