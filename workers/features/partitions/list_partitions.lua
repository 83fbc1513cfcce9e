local queue, args = ...
local MAX_ENTRIES = require('broker.lib.basics').MAX_ENTRIES
local backlog = require('features.partitions.backlog')

local call = redis.call

if queue:uses('direct') then -- or its partition would count one too few
  queue:allow_when_full()
  require('features.partitions.direct').clear(queue)
end
local key, found = queue:key('backlog:partitions'), {}
local partitions = call('ZRANGEBYLEX', key, '(' .. args.after, '+', 'LIMIT', 0, MAX_ENTRIES)
for at, partition in ipairs(partitions) do
  found[at] = { partition, call('ZLEXCOUNT', backlog.order_of(queue, partition), '[0', '+') }
end
return { found, partitions[MAX_ENTRIES] or false }
