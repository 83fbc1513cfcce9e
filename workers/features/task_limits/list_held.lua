local queue, args = ...
local backlog = require('features.partitions.backlog')
local basics = require('broker.lib.basics')

local call = redis.call

local found, lanes_left = {}, 5 * basics.MAX_ENTRIES
for at, key in ipairs(args.keys) do
  local held = queue:key('held:' .. basics.escaped(key))
  local lanes = call('ZRANGE', held, 0, math.floor(lanes_left / (#args.keys - at + 1)) - 1)
  local waiting = 0
  for _, lane in ipairs(lanes) do
    waiting = waiting + backlog.length_of_lane(queue, lane)
  end
  lanes_left = lanes_left - #lanes
  local running = tonumber(call('HGET', queue:key('task_places'), key)) or 0
  found[at] = { running, waiting, call('ZCARD', held) > #lanes and 1 or 0 }
end
return found
