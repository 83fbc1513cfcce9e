local queue, args = ...
local leases = require('broker.lib.leases')
local now = require('broker.lib.clock').now

local call = redis.call

local offset, counts, ids = args.offset, {}, {}

for _, status in ipairs(args.statuses) do
  local index = queue:key('jobs:' .. status)
  local count = call('ZCOUNT', index, now, '+inf') -- ended jobs are scored by their expiry
  counts[#counts + 1] = count
  local last = math.min(count, offset + args.count - #ids) - 1
  if last >= offset then
    local range = (status == 'pending' or status == 'processing') and 'ZRANGE' or 'ZREVRANGE'
    for _, id in ipairs(call(range, index, offset, last)) do
      ids[#ids + 1] = id
    end
  end
  offset = math.max(0, offset - count)
end

local unread = call('XLEN', queue.stream)
if unread > 0 and leases.group(queue) then unread = unread - select(2, leases.totals(queue)) end
return { counts, ids, unread }
