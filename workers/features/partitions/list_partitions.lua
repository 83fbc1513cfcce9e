local queue, args = ...
local MAX_ENTRIES = require('broker.lib.basics').MAX_ENTRIES
local backlog = require('features.partitions.backlog')

local call = redis.call

if queue:uses('direct') then -- or its partition would count one too few
  queue:allow_when_full()
  require('features.partitions.direct').clear(queue)
end
local key, found = queue:key('backlog:partitions'), {}
local lanes = call('ZRANGEBYLEX', key, '(' .. args.after, '+', 'LIMIT', 0, MAX_ENTRIES)

-- A partition is listed once, at the first of its lanes.
for _, lane in ipairs(lanes) do
  local partition = backlog.partition_of(lane)
  local sides = partition ~= '' and backlog.side_lanes(queue, partition) or {}
  if lane == partition or (lane == sides[1] and not call('ZSCORE', key, partition)) then
    found[#found + 1] = { partition, backlog.length_of(queue, partition) }
  end
end
return { found, lanes[MAX_ENTRIES] or false }
