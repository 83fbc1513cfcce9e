-- What operators see of the backlog.

local MAX_ENTRIES = require('broker.lib.basics').MAX_ENTRIES
local messages = require('broker.lib.messages')
local waking = require('broker.lib.waking')

local call = redis.call

local views = {}

-- All of it is `blocked` if no partition has a turn.
function views.count(queue, stats)
  local length = call('ZCARD', queue:key('backlog'))
  if length == 0 then return end
  stats.ready = stats.ready + length
  stats.oldest = math.min(stats.oldest, waking.earliest(queue, 'backlog') / 1000)
  stats.blocked = call('EXISTS', queue:key('turns')) == 0 and length or 0
end

-- One partition is read by its index, whatever the length of the others.
function views.scanner(queue, args, visit)
  local backlog = require('features.partitions.backlog')
  local order = backlog.order_of(queue, backlog.partition_named(args.partition))
  return function(cursor)
    local from = '(' .. (cursor and cursor[1] or '0')
    for _, item in ipairs(call('ZRANGEBYLEX', order, from, '+', 'LIMIT', 0, MAX_ENTRIES)) do
      local id, arrival = backlog.parts_of(item)
      if visit(tonumber(arrival) <= tonumber(args.last) and messages.find(queue, id)) then
        return { item }
      end
    end
  end
end

return views
