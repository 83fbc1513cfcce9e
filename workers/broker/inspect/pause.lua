local queue, args = ...
local now = require('broker.lib.clock').now
local waking = require('broker.lib.waking')

local call = redis.call

queue:allow_when_full()
if not args.paused then
  call('DEL', queue:key('paused'))
  return waking.wake_all(queue)
end

call('SET', queue:key('paused'), now)
-- A busy worker's next read brings this along with any messages, which it then gives back.
for _, worker in ipairs(call('HKEYS', queue:key('workers'))) do
  call('XADD', waking.bell_of(queue, worker), 'NOMKSTREAM', 'MAXLEN', 1, '*', 'pause', 1)
end
