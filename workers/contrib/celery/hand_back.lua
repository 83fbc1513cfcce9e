local queue, args = ...
local ending = require('broker.settle.ending')
local leases = require('broker.lib.leases')
local messages = require('broker.lib.messages')

local call = redis.call

local counts = { returned = 0, left = 0 }

-- On the right, where Celery takes its next. So the newest must go first.
local function hand_back(message)
  local mark = message.entry and call('HGET', queue:key('celery:runs'), message.entry) or ''
  local task = require('broker.lib.fields').task_in(message.map.data)
  local has_outcome = message.entry
    and call('EXISTS', queue:key('celery:run:' .. message.entry)) == 1
  local may_run = mark == ''
    or string.find(mark, '^requeued')
    or (string.find(mark, '^started') and args.acked_late[task])
  local is_call = message.map['wq1.ended'] or not message.map.envelope
  if is_call or has_outcome or not may_run or leases.is_cancelled(queue, message.entry) then
    counts.left = counts.left + 1
    return
  end
  local list = message.map['envelope.list'] or args.list
  require('broker.lib.queues').check_key(list, 'list')
  message.is_heard = true
  ending.check(queue, { message }, 'cancelled')
  call('RPUSH', list, message.map.envelope)
  ending.finish(queue, message, 'cancelled')
  counts.returned = counts.returned + 1
end

queue:allow_when_full()
for _, id in ipairs(args.ids) do
  local message = messages.find(queue, id)
  if message then hand_back(message) end
end
return { counts.returned, counts.left }
