-- Count the jobs of some `statuses`, and list `count` of them from `offset`.
-- Returns the counts, the page's ids, and how many entries of the pending queue nobody has read.
-- uses: leases

local offset, wanted = args.offset, args.count
local counts, ids = {}, {}

for _, status in ipairs(args.statuses) do
  local index = key('jobs:' .. status)
  local count = call('ZCOUNT', index, now, '+inf') -- ended jobs are scored by their expiry
  counts[#counts + 1] = count
  local last = math.min(count, offset + wanted - #ids) - 1
  if last >= offset then
    local range = (status == 'pending' or status == 'processing') and 'ZRANGE' or 'ZREVRANGE'
    for _, id in ipairs(call(range, index, offset, last)) do
      ids[#ids + 1] = id
    end
  end
  offset = math.max(0, offset - count)
end

local unread = call('XLEN', queue.stream)
if unread > 0 and describe_group() then unread = unread - select(2, pending_counts()) end
return { counts, ids, unread }
