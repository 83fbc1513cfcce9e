local queue, args = ...
local waking = require('broker.lib.waking')

queue:allow_when_full()
redis.call('XADD', waking.bell_of(queue, args.worker), 'NOMKSTREAM', '*', 'nudge', 1)
